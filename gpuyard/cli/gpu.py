"""gpuyard gpu judge."""

import sys
from typing import BinaryIO

import click
import webencodings

from gpuyard.cli.output import format_option, print_json
from gpuyard.errors import InputError
from gpuyard.support.files import read_limited
from gpuyard.validation.model.findings import strongest
from gpuyard.validation.model.reasons import CODES
from gpuyard.validation.nodes.gpu_health import gpu_findings, own_errors, read_report
from gpuyard.validation.reports.text import explain


@click.group()
def gpu() -> None:
    """Judge a node's GPUs, with the reader that the gate uses."""


@gpu.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--gpus", type=click.IntRange(1), help="How many GPUs the node should have.")
@format_option("table", "json")
def judge(file: BinaryIO, gpus: int | None, output_format: str) -> None:
    """Judge the output of `nvidia-smi -q -x`, from a file or stdin.

    \b
    gpuyard gpu judge node-7.xml --gpus 8
    """
    name = getattr(file, "name", "stdin")
    text = webencodings.decode(read_limited(file, name), "utf-8")[0]
    report, findings = read_report(text), own_errors(text)
    if not (report or findings):
        raise InputError(f"{name}: it contains no whole report in XML. Save the output of `nvidia-smi -q -x`.")
    findings += gpu_findings(report, expected=gpus or 0) if report else []
    count = len(report.gpus) if report else 0
    faults, warnings = ([found.reason for found in findings if found.is_warning == kind] for kind in (False, True))
    status, action = "failed" if faults else "passed", strongest(CODES[item.code].action or "none" for item in faults)
    if output_format == "json":
        listed = {
            "reasons": [item.model_dump() for item in faults],
            "warnings": [item.model_dump() for item in warnings],
        }
        print_json({"status": status, "action": action, "gpus": count, **listed})
    else:
        click.secho(f"{count} GPUs {status}. Action: {action}.", bold=True, fg="red" if faults else "green")
        for item in [*faults, *warnings]:
            click.echo(f"  {item.code if item in faults else 'Warning'}: {explain(item)}")
    sys.exit(1 if faults else 0)
