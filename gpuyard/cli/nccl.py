"""gpuyard nccl parse and gpuyard nccl judge."""

import json
import math
from collections.abc import Iterator
from textwrap import indent
from typing import Any, BinaryIO

import click

from gpuyard.cli.output import format_option
from gpuyard.cli.verdicts import report, report_options
from gpuyard.clouds.registry import instance_types
from gpuyard.errors import InputError
from gpuyard.validation.model.spec import Published, Threshold
from gpuyard.validation.nccl.judge import Expectation, judge_log
from gpuyard.validation.nccl.log import read_runs
from gpuyard.validation.nccl.stream import lines_in
from gpuyard.validation.reports.text import printable

log_argument = click.argument("file", type=click.File("rb"), default="-")


@click.group()
def nccl() -> None:
    """Read and judge nccl-tests logs, from a file or stdin."""


@nccl.command()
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
    number = 0
    for number, run in enumerate(runs, 1):
        click.secho(f"run {number}", bold=True)
        for name, value in run.items():
            click.echo(printable(f"  {name:<24} {'-' if value is None else value}"))
    if not number:
        click.echo("The log contains no nccl-tests run.")


@nccl.command()
@log_argument
@click.option("--nodes", type=click.IntRange(1), required=True, help="How many nodes the run should span.")
@click.option("--min-busbw", type=float, required=True, help="The threshold in GB/s, with no slack.")
@click.option("--gpus-per-node", type=click.IntRange(1), default=8, show_default=True)
@click.option("--transport", type=click.Choice(["efa", "ib", "any"], False), default="efa", show_default=True)
@click.option(
    "--instance-type",
    type=click.Choice(list(instance_types())),
    metavar="TYPE",
    help="Compare with its published figure.",
)
@report_options
def judge(
    file: BinaryIO, nodes: int, min_busbw: float, gpus_per_node: int, transport: str, instance_type: str, **output: Any
) -> None:
    """Give a verdict on a log's all-reduce run.

    \b
    gpuyard nccl judge run.log --nodes 4 --min-busbw 350 --html report.html
    """
    if not 0 <= min_busbw < math.inf:
        raise InputError(f"--min-busbw: {min_busbw} is no bandwidth. Give GB/s, such as 350.")
    hardware = instance_types().get(instance_type)
    published = Published.of(hardware)
    expected = Expectation(nodes, gpus_per_node, Threshold(busbw=min_busbw, source="--min-busbw"), transport)
    verdict = judge_log(read_runs(lines_in(file)), expected, published)
    report([verdict], verdict.model_dump(mode="json"), **output)
