"""gpuyard nccl, and its command parse."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import click
import webencodings

from gpuyard.cli.lazy import LazyGroup
from gpuyard.cli.output import format_option
from gpuyard.errors import InputError
from gpuyard.validation.nccl_log import read_batches
from gpuyard.validation.nccl_run import Run

_LONGEST_LINE = 8192
# A longer line comes in pieces. A whole run in JSON is one line.
_LINE = re.compile(rf'\{{".{{1,4000000}}\n?|.{{1,{_LONGEST_LINE}}}\n?|\n')
log_argument = click.argument("file", type=click.File("rb"), default="-")


@click.group(cls=LazyGroup, modules={"judge": "nccl_judge", "parse": "nccl"})
def nccl() -> None:
    """Read and judge nccl-tests logs, from a file or stdin."""


@click.command()
@log_argument
@format_option("json", "table")
def parse(file: BinaryIO, output_format: str) -> None:
    """Print what each run in a log measured.

    \b
    kubectl logs my-launcher | gpuyard nccl parse -
    """
    # Printed as they come, so that memory does not grow with the log.
    runs = (run.summary() for run in runs_in(file))
    (_print_json if output_format == "json" else _print_table)(runs)


def _print_json(runs: Iterator[dict[str, Any]]) -> None:
    number = 0
    for number, run in enumerate(runs, 1):
        # A run is flat, so these separators indent it. Python's own `indent` is several times slower.
        fields = json.dumps(run, separators=(",\n    ", ": "))[1:-1]
        click.echo(('{"runs": [\n' if number == 1 else ",\n") + f"  {{\n    {fields}\n  }}", nl=False)
    click.echo("\n]}" if number else '{"runs": []}')


def _print_table(runs: Iterator[dict[str, Any]]) -> None:
    from gpuyard.validation.reports.text import printable  # JSON needs no pydantic.

    number = 0
    for number, run in enumerate(runs, 1):
        click.secho(f"run {number}", bold=True)
        for name, value in run.items():
            click.echo(printable(f"  {name:<24} {'-' if value is None else value}"))
    if not number:
        click.echo("The log holds no nccl-tests run.")


def runs_in(file: BinaryIO) -> Iterator[Run]:
    return read_batches(_batches(file))


def _batches(file: Any) -> Iterator[list[str]]:
    """The whole lines of each read."""
    chunks: Iterator[Any] = webencodings.iter_decode(iter(lambda: file.read1(2**16), b""), "utf-8")[0]
    newlines, unfinished = io.IncrementalNewlineDecoder(None, translate=True), ""
    for number, chunk in enumerate(chunks):
        if number == 0 and chunk.startswith("\x1f\N{REPLACEMENT CHARACTER}"):
            raise InputError("The log is compressed with gzip. Pipe it through zcat.")
        text = unfinished + newlines.decode(chunk)
        lines = io.StringIO(text).readlines()
        if max(map(len, lines), default=0) > _LONGEST_LINE:
            lines = _LINE.findall(text)
        unfinished = lines.pop() if lines and not lines[-1].endswith("\n") else ""
        yield lines
    if last := unfinished + newlines.decode("", final=True):
        yield [last]
