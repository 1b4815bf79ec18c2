"""gpuyard nccl, and its command parse."""

import json
from collections.abc import Iterator
from textwrap import indent
from typing import Any, BinaryIO

import click

from gpuyard.cli.lazy import LazyGroup
from gpuyard.cli.output import format_option
from gpuyard.validation.nccl.log import read_runs
from gpuyard.validation.nccl.stream import lines_in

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
    runs = (run.summary() for run in read_runs(lines_in(file)))
    (_print_json if output_format == "json" else _print_table)(runs)


def _print_json(runs: Iterator[dict[str, Any]]) -> None:
    number = 0
    for number, run in enumerate(runs, 1):
        click.echo(('{"runs": [\n' if number == 1 else ",\n") + indent(json.dumps(run, indent=2), "  "), nl=False)
    click.echo("\n]}" if number else '{"runs": []}')


def _print_table(runs: Iterator[dict[str, Any]]) -> None:
    from gpuyard.validation.reports.text import printable  # JSON needs no pydantic.

    number = 0
    for number, run in enumerate(runs, 1):
        click.secho(f"run {number}", bold=True)
        for name, value in run.items():
            click.echo(printable(f"  {name:<24} {'-' if value is None else value}"))
    if not number:
        click.echo("The log contains no nccl-tests run.")
