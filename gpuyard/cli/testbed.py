"""gpuyard testbed up, extend, list, down and sweep."""

import re
import shutil
import sys
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import click

from gpuyard.cli.output import config_settings, format_option, print_json, say, unwind_on_termination, warn
from gpuyard.cli.parameters import SECONDS, SHORT_NAME, Checked
from gpuyard.cli.verdicts import file_options, write_files
from gpuyard.errors import InputError
from gpuyard.labels import OWNER
from gpuyard.project.files import Project
from gpuyard.stacks.contract.sweep import SweepScope, sweeper_for
from gpuyard.support.timestamps import rfc3339
from gpuyard.testbed.lifecycle import Testbed, deployed_testbeds
from gpuyard.testbed.run import describe, run_testbed, service_and_region, tear_down
from gpuyard.validation.model.verdict import worst
from gpuyard.validation.reports.text import printable

_TIME_TO_BUILD = 45 * 60


def _region(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9-]*[0-9]", text):
        raise ValueError("Give a region, such as us-east-2.")
    return text


_REGION = Checked("region", _region)
_id_option = click.option("--id", "id", required=True, type=SHORT_NAME, help="Such as pr-123.")
_service_option = click.option("--service", metavar="NAME", help="The cloud, if it is one that a package adds.")
_owner_option = click.option(
    "--owner", default=OWNER, envvar="GPUYARD_OWNER", show_default=True, help="Keeps teams in one account apart."
)


def _own_testbed(project: Project, id: str, service: str | None, region: str | None) -> Testbed:
    bed = Testbed(project, id, _relay)
    if region and click.get_current_context().get_parameter_source("owner") is click.core.ParameterSource.DEFAULT:
        bed.refuse_a_namesake(service, region)
    return bed


@click.group()
def testbed() -> None:
    """Short-lived stacks that expire by themselves."""


@testbed.command()
@click.argument("stack")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@_id_option
@click.option("--ttl", type=SECONDS, default="4h", show_default=True, help="A repeated `up` keeps the first deadline.")
@click.option("--wait", type=SECONDS, help="How long to wait for free slots in a reservation. The TTL starts after it.")
@click.option("--set", "settings", multiple=True, metavar="PATH=VALUE", help="As `pulumi config set --path`.")
@_owner_option
@format_option("json")
@file_options
def up(
    stack: str,
    command: tuple[str, ...],
    id: str,
    ttl: int,
    wait: int | None,
    settings: tuple[str, ...],
    owner: str,
    **output: Any,
) -> None:
    """Create or update a testbed from STACK's config, and print JSON.

    After `--`, COMMAND runs with KUBECONFIG set, if every pool passed or has no nodes. The testbed is then torn
    down, unless it is an earlier run's and this one was refused.

    \b
    gpuyard testbed up eks-b200-training --id pr-123 --ttl 4h -- make gpu-tests
    """
    project = Project.require(Path())
    assigned = config_settings(settings)
    service, region = service_and_region(project.stack_config(stack), assigned)
    if command and not shutil.which(command[0]):
        raise InputError(f"COMMAND: {command[0]} is not an executable on PATH, so nothing was built.")
    if ttl < _TIME_TO_BUILD:
        warn("A cluster and its GPU nodes take about half an hour to come up, and the TTL includes that time.")
    bed = _own_testbed(project, id, service, region)
    unwind_on_termination()
    document, status = run_testbed(
        bed,
        lambda: bed.up(stack, datetime.now(UTC) + timedelta(seconds=ttl), owner, assigned, wait or 0),
        command,
        save_reports=partial(write_files, junit=output["junit"], html=output["html"]),
        clean_up=lambda: tear_down(bed, service, region, owner, force=False),
    )
    print_json(document)
    sys.exit(status)


@testbed.command()
@click.argument("stack", required=False, expose_value=False)
@_id_option
@click.option("--ttl", type=SECONDS, help="The new deadline, counted from now.")
@click.option("--by", type=SECONDS, help="Add this to the deadline, or to now if that has passed.")
@format_option("json")
def extend(id: str, ttl: int | None, by: int | None, output_format: str) -> None:
    """Move a testbed's deadline. No node restarts; if the pools have expired, they come back.

    \b
    gpuyard testbed extend --id pr-123 --by 2h
    """
    if bool(ttl) == bool(by):
        raise InputError("Give one of --ttl and --by.")
    now, bed = datetime.now(UTC), Testbed(Project.require(Path()), id, _relay)
    unwind_on_termination()
    update = bed.extend(lambda current: (max(now, current) if by else now) + timedelta(seconds=by or ttl or 0))
    print_json(describe(bed, update))
    sys.exit(update.exit_code)


@testbed.command(name="list")
@format_option("table", "json")
def list_testbeds(output_format: str) -> None:
    """List the testbeds in the state backend. `sweep` finds those that it has lost.

    \b
    gpuyard testbed list --format json
    """
    rows = [
        {
            "id": id,
            "region": deployment.region,
            "expires_at": deployment.deadline and rfc3339(deployment.deadline),
            "expired": bool(deployment.deadline and deployment.deadline <= datetime.now(UTC)),
            "nodes": sum(spec.nodes for spec in deployment.specs.values()),
            "last_verdict": worst(list(deployment.verdicts.values())).status if deployment.verdicts else None,
        }
        for id, deployment in deployed_testbeds(Project.require(Path())).items()
    ]
    if output_format == "json":
        print_json({"testbeds": rows})
        return
    for row in rows:
        ends = f"{'expired' if row['expired'] else 'expires'} {row['expires_at'] or '-'}"
        size = f"{row['nodes']} nodes, last verdict {row['last_verdict'] or '-'}"
        click.echo(f"{row['id']:<20} {row['region'] or '-':<14} {ends:<29} {size}")
    if not rows:
        click.echo("No testbeds.")


@testbed.command()
@click.argument("stack", required=False)
@_id_option
@_service_option
@click.option("--region", type=_REGION, help="Where to look if the state is lost. By default, STACK's.")
@_owner_option
@format_option("json")
def down(stack: str | None, id: str, service: str | None, region: str | None, owner: str, output_format: str) -> None:
    """Save the logs, destroy a testbed whatever state it is in, and check that nothing is left.

    \b
    gpuyard testbed down --id pr-123
    """
    project = Project.require(Path())
    try:
        its_service, its_region = service_and_region(project.stack_config(stack) if stack else {}, {})
        service, region = service or its_service, region or its_region
    except InputError as error:
        warn(*error.problems)
    unwind_on_termination()
    document = tear_down(_own_testbed(project, id, service, region), service, region, owner, force=True)
    print_json({"id": id, **document})
    sys.exit(0 if document["ok"] else 1)


@testbed.command()
@click.option(
    "--region",
    "regions",
    type=_REGION,
    multiple=True,
    envvar=["AWS_REGION", "AWS_DEFAULT_REGION"],
    required=True,
    help="May be repeated.",
)
@_service_option
@_owner_option
@click.option("--delete", is_flag=True, help="Without this, it is a dry run.")
@format_option("table", "json")
def sweep(regions: tuple[str, ...], service: str | None, owner: str, delete: bool, output_format: str) -> None:
    """Find expired testbeds by tag, with no state, and delete them.

    \b
    gpuyard testbed sweep --region us-east-2 --delete
    """
    reports = {
        region: sweeper_for(service, SweepScope(region, owner, say)).expired(datetime.now(UTC), delete=delete)
        for region in regions
    }
    for report in reports.values():
        for error in report.errors:
            say(printable(f"error: {error}"))
    if output_format == "json":
        print_json({"dry_run": not delete, "regions": {region: asdict(report) for region, report in reports.items()}})
    else:
        for region, report in reports.items():
            lines = [f"{region}: {len(report.expired)} expired, {len(report.kept)} kept"]
            lines += [f"  kept {testbed}: {why}" for testbed, why in report.kept.items()]
            planned = [
                f"  would delete {name} ({testbed})" for testbed, names in report.expired.items() for name in names
            ]
            lines += [f"  deleted {name}" for name in report.deleted] if delete else planned
            click.echo(printable("\n".join(lines + [f"  left behind: {name}" for name in report.left_behind])))
    sys.exit(0 if all(report.ok for report in reports.values()) else 1)


def _relay(line: str) -> None:
    if line.strip():
        say(line.rstrip())
