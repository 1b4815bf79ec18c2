"""gpuyard doctor."""

import sys
from dataclasses import asdict
from pathlib import Path

import click

from gpuyard.cli.output import format_option, print_json
from gpuyard.cli.parameters import stack_option
from gpuyard.doctor.diagnosis import diagnose, with_state
from gpuyard.errors import InputError
from gpuyard.project.files import Project
from gpuyard.project.state import pulumi_command
from gpuyard.stacks.config.stack_file import load_file
from gpuyard.stacks.conventions import is_simulated
from gpuyard.validation.reports.text import printable

_COLOURS = {"ok": "green", "problem": "red"}


@click.command()
@click.argument("named", metavar="[STACK]", required=False)
@stack_option
@format_option("table", "json")
def doctor(named: str | None, stack: str | None, output_format: str) -> None:
    """Check, read-only, that the account can run a stack, and print its hourly cost.

    Exits 1 if anything is a problem, or could not be checked.

    \b
    gpuyard doctor eks-b200-training
    """
    project = Project.require(Path())
    name = named or stack or _selected_stack()
    findings, cost = diagnose(with_state(load_file(project, name)))
    ok = all(finding.status in ("ok", "warning") for finding in findings)
    if output_format == "json":
        print_json(
            {"ok": ok, "simulated": is_simulated(), "cost_per_hour": cost, "findings": list(map(asdict, findings))}
        )
    else:
        for finding in findings:
            status = click.style(f"{finding.status:<8}", fg=_COLOURS.get(finding.status, "yellow"))
            click.echo(f"{status} {finding.check}: {printable(finding.message)}")
            if finding.remedy:
                click.echo(f"{'':8} {finding.remedy}")
        if cost is not None:
            click.echo(f"\nAbout ${cost:,.2f} an hour, ${cost * 24:,.0f} a day, at on-demand list prices.")
        if is_simulated():
            click.echo("SIMULATED: this is the rehearsal's account.")
    sys.exit(0 if ok else 1)


def _selected_stack() -> str:
    try:
        return pulumi_command("stack", "--show-name").strip()
    except InputError as error:
        raise InputError(f"Name a stack, as in `gpuyard doctor eks-b200-training`. ({error})") from None
