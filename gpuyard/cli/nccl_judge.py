"""gpuyard nccl judge. It has its own module so that `parse` starts fast, without importing clouds and reports."""

import math
from typing import Any, BinaryIO

import click

from gpuyard.cli.nccl import log_argument
from gpuyard.cli.verdicts import report, report_options
from gpuyard.clouds.registry import instance_types
from gpuyard.errors import InputError
from gpuyard.validation.model.spec import Published, Threshold
from gpuyard.validation.nccl.judge import Expectation, judge_log
from gpuyard.validation.nccl.log import read_runs
from gpuyard.validation.nccl.stream import lines_in


@click.command()
@log_argument
@click.option("--nodes", type=click.IntRange(1), required=True, help="How many nodes the run should span.")
@click.option("--min-busbw", type=float, required=True, help="The threshold in GB/s, with no slack.")
@click.option("--gpus-per-node", type=click.IntRange(1), default=8, show_default=True)
@click.option("--transport", type=click.Choice(["efa", "ib", "any"], False), default="efa", show_default=True)
@click.option("--instance-type", type=click.Choice(list(instance_types())), help="Compare with its published figure.")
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
