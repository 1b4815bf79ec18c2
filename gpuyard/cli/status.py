"""gpuyard status: one screen for each pool."""

import sys
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import click
from rich.table import Table
from rich.text import Text

from gpuyard.cli.pools import ClusterFlags, cluster_options, connect
from gpuyard.cli.verdicts import ResultConsole, report, report_options, write_files
from gpuyard.errors import some
from gpuyard.kube.client import Kube
from gpuyard.kube.node_users import pods_if_allowed
from gpuyard.project.state import Deployment
from gpuyard.repair.overview import Overview, overview
from gpuyard.roll.progress import RollProgress
from gpuyard.support.timestamps import instant, rfc3339, span
from gpuyard.validation.model.verdict import across_pools, worst
from gpuyard.validation.reports.terminal import show_headline, show_lines
from gpuyard.validation.reports.text import Unbroken, details, printable, repair_lines
from gpuyard.watch.heartbeat import read_heartbeat

_COLOURS = {"healthy": "green", "suspect": "bold red", "unhealthy": "red"}
_MAX_ROWS = 32
_OTHER_COLUMNS = 38


@click.command()
@cluster_options
@report_options
def status(cluster: ClusterFlags, pool: str | None, output_format: str, **files: Any) -> None:
    """Show each pool's verdict, nodes, cost, time left and recent repairs. A pass that is out of date reads as pending.

    \b
    gpuyard status --stack eks-b200-training
    """
    target = connect(*cluster)
    specs, pods = target.pools(pool), pods_if_allowed(target.kube)
    views = {spec.pool: overview(target.kube, spec, pods) for spec in specs}
    verdicts = {name: view.verdict for name, view in views.items()}
    rolls = {
        name: RollProgress.of(pods, view.health, roll)
        for name, view in views.items()
        if (roll := view.health.spec.roll)
    }
    facts = {
        name: _facts(name, view, target.deployment, rolls.get(name)) | _watch(target.kube, view)
        for name, view in views.items()
    }
    repairs = target.repairs(pool)
    if output_format != "table":
        document: Any = across_pools(verdicts)
        for part in (document, *document["pools"].values()):
            part |= facts.get(part["pool"], {})
        report(list(verdicts.values()), document, repairs, output_format=output_format, **files)
    console = ResultConsole()
    for number, (name, view) in enumerate(views.items()):
        console.print(end="\n" if number else "")
        _show(view, facts[name], repairs.get(name, ""), console)
    write_files(list(verdicts.values()), repairs, **files)
    sys.exit(worst(list(verdicts.values())).exit_code)


def _facts(pool: str, view: Overview, deployment: Deployment, roll: RollProgress | None) -> dict[str, Any]:
    """Cost and time are known only through a stack."""
    outputs = deployment.outputs.get("pools", {}).get(pool, {})
    reserved_until = view.cloud.usable_until or outputs.get("usable_until")
    ends = [instant(end) for end in (reserved_until, deployment.deadline) if end]
    return {
        "node_status": list(map(asdict, view.nodes)),
        "repairs": [repair.model_dump(mode="json", exclude={"others", "boot"}) for repair in view.repairs],
        "history": [past.model_dump() for past in view.verdict.history],
        "roll": roll and {**roll.as_json(), "summary": roll.summary},
        "cost_per_hour": outputs.get("cost_per_hour"),
        "cloud_notes": list(view.cloud.notes),
        "capacity": outputs.get("capacity"),
        "usable_until": rfc3339(min(ends)) if ends else None,
    }


def _watch(kube: Kube, view: Overview) -> dict[str, Any]:
    beat = read_heartbeat(kube, view.health.evidence.key)
    looked_at = beat.looked_at and rfc3339(beat.looked_at)
    return {"watch": {"running": beat.is_fresh(view.health.now), "looked_at": looked_at}}


def _show(view: Overview, facts: dict[str, Any], repair_command: str, console: ResultConsole) -> None:
    show_headline(view.verdict, console)
    table = Table(
        "Node", "Health", "Tested", "GPUs used", box=None, pad_edge=False, padding=(0, 2, 0, 0), header_style="dim"
    )
    table.columns[0].overflow = table.columns[1].overflow = "fold"
    # A name that is broken in two cannot be pasted, so the health column gives way first.
    table.columns[0].no_wrap = all(len(row.node) + _OTHER_COLUMNS <= console.width for row in view.nodes)
    table.columns[2].no_wrap = table.columns[3].no_wrap = True
    rows = sorted(view.nodes, key=lambda row: (row.health == "healthy", row.health == "untested"))
    for row in rows[:_MAX_ROWS]:
        health = Text(
            printable(f"{row.health}: {row.detail}" if row.detail else row.health), _COLOURS.get(row.health, "yellow")
        )
        tested = f"{span(datetime.now(UTC), instant(row.tested_at))} ago" if row.tested_at else "-"
        table.add_row(
            Text(printable(row.node)),
            health,
            tested,
            f"{'?' if row.gpus_in_use is None else row.gpus_in_use} of {row.gpus}",
        )
    if rows:
        console.print("", table)
    lines = [f"and {len(rows) - _MAX_ROWS} more, in --format json"] if rows[_MAX_ROWS:] else []
    if any(row.health == "untested" for row in rows):
        lines.append("An untested node has neither passed nor been blamed since it booted.")
    # A busy pool cannot be measured as a whole, so its headline alone would read as trouble.
    healthy, wanted = sum(row.health == "healthy" for row in rows), max(len(rows), view.health.spec.nodes)
    lines += ["", f"Nodes: {healthy} of {wanted} are healthy."]
    if looked_at := facts["watch"]["looked_at"]:
        state = "running" if facts["watch"]["running"] else "NOT running"
        lines.append(f"Watch: {state}. It last looked {span(datetime.now(UTC), instant(looked_at))} ago.")
    else:
        lines.append("Watch: none. Set watch.enabled to have new nodes tested, and bad ones quarantined.")
    if roll := facts["roll"]:
        awaited = sorted({pod for node in roll["waiting"] for pod in node["for"]})
        waits = f" It waits for {some(awaited)}." if awaited else ""
        lines.append(f"Roll, for {', '.join(roll['changes'])}: {roll['summary']}.{waits}")
    if facts["capacity"] == "capacity-block":
        lines.append("Cost: the Capacity Block is prepaid, whether or not its nodes run.")
    if facts["cost_per_hour"] is not None:
        note = {
            "capacity-block": " would be the on-demand price",
            "reservation": ", for as long as the reservation lasts",
        }
        price = f"${facts['cost_per_hour']:,.2f} an hour{note.get(facts['capacity'], ' at on-demand list prices')}."
        lines.append(f"      {price}" if facts["capacity"] == "capacity-block" else f"Cost: {price}")
    if until := facts["usable_until"]:
        lines.append(f"Time left: {span(instant(until), datetime.now(UTC))}; usable until {until}.")
    for note in view.cloud.notes:
        words, *commands = note.splitlines()
        lines += [words, *map(Unbroken, commands)]
    for repair in view.repairs:
        state = "" if repair.step == "done" else " (unfinished: `gpuyard repair --yes` goes on)"
        lines.append(
            f"Repair at {rfc3339(repair.started_at)}: {repair.action} {repair.instance_id}{state}, which had shown: "
            f"{repair.evidence}"
        )
    if found := details(view.verdict, repair_command):
        lines += [*([""] if lines[-1] else []), "Findings:" if view.verdict.reasons else "Notes:", *found]
    show_lines([*lines, *repair_lines(view.verdict, repair_command)] if any(lines) else [], console)
