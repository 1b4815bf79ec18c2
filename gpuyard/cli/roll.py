"""gpuyard roll."""

import sys

import click

from gpuyard.cli.output import format_option, print_json, say, unwind_on_termination
from gpuyard.cli.parameters import stack_option
from gpuyard.cli.pools import progress
from gpuyard.cli.verdicts import ResultConsole
from gpuyard.errors import InputError, some
from gpuyard.kube.node_users import pods_if_allowed
from gpuyard.project.state import Deployment
from gpuyard.roll import updates
from gpuyard.roll.messages import RollRequest
from gpuyard.roll.planning import Move
from gpuyard.roll.progress import RollProgress
from gpuyard.roll.roller import Pace
from gpuyard.roll.whole_stack import Outcome, roll_stack
from gpuyard.validation.health import read_health
from gpuyard.validation.reports.terminal import show_conclusion, show_lines
from gpuyard.validation.reports.text import printable

_NODES_NAMED = 20


@click.command()
@click.argument("named", metavar="[STACK]", required=False)
@stack_option
@click.option("--yes", is_flag=True, help="Act. Without this, the plan is only shown.")
@click.option(
    "--batch", type=click.IntRange(1), default=1, show_default=True, help="How many nodes may be out at once."
)
@click.option("--once", is_flag=True, help="Move the nodes that are idle now, and exit 3 if some remain. For cron.")
@click.option("--evict", is_flag=True, help="Do not wait for jobs, which ends them.")
@click.option("--back", is_flag=True, help="Reverse the last roll, once you have undone its edit.")
@click.option("--allow-unreserved", is_flag=True, help="Also give up nodes that no reservation will replace.")
@format_option("table", "json")
def roll(
    named: str | None,
    stack: str | None,
    yes: bool,
    batch: int,
    evict: bool,
    back: bool,
    output_format: str,
    **how: bool,
) -> None:
    """Bring running nodes to the stack file's settings, each as it falls idle. If it is interrupted, run it again.

    \b
    gpuyard roll --stack eks-b200-training
    gpuyard roll --stack eks-b200-training --yes --once
    """
    stack = named or stack
    if not Deployment.of(stack).specs:
        raise InputError("The stack has no pool yet, so there is nothing to roll. Run `pulumi up`.")
    unwind_on_termination()
    if yes:
        outcome = roll_stack(stack, Pace(batch, evict), progress, back=back, **how)
    else:
        outcome = Outcome(updates.preview(stack, RollRequest(back=back)))

    deployment, documents, console = Deployment.of(stack), {}, ResultConsole()
    pods = pods_if_allowed(deployment.cluster()) if outcome.rolls else None
    for pool, spec in deployment.specs.items():
        health = read_health(deployment.cluster(), spec)
        state = RollProgress.of(pods, health, outcome.rolls[pool]) if pool in outcome.rolls else None
        found = state.as_json() if state else {"changes": [], "moved": [], "waiting": []}
        documents[pool] = {"pool": pool, **found, "validation": health.verdict.model_dump(mode="json")}
        if state and output_format == "table":
            end = outcome.ends.get(pool)
            show_lines(_ending(pool, state, end) if end else _plan(pool, state, batch, evict=evict), console)
            if end and end.kind != "await-people":
                show_conclusion(health.verdict, console)
    if output_format == "json":
        first = max(documents.values(), key=lambda document: (bool(document["waiting"]), bool(document["changes"])))
        print_json({**first, "pools": documents})
    elif not outcome.rolls:
        click.echo("No running node differs from the stack file, so there is nothing to roll.")
    elif not yes:
        click.echo("Nothing was changed. To do this, run the same command with --yes.")

    for pool, move in outcome.ends.items():
        if move.kind == "stop":
            say(printable(f"error: the roll of pool {pool} has stopped. {move.why}"))
    kinds = {move.kind for move in outcome.ends.values()}
    has_failed = any(documents[pool]["validation"]["status"] == "failed" for pool in outcome.ends if pool in documents)
    sys.exit(1 if "stop" in kinds else 3 if "await-people" in kinds else int(has_failed))


def _plan(pool: str, state: RollProgress, batch: int, *, evict: bool) -> list[str]:
    roll, busy = state.roll, {name: pods for name, pods in state.old.items() if pods}
    idle = [name for name in state.old if name not in busy]
    lines = [f"Pool {pool} moves from the node group {roll.source} to {roll.target}, for {', '.join(roll.changes)}."]
    if "cluster.version" in roll.changes:
        lines.append("The control plane, its add-ons and the CPU nodes are upgraded first. That cannot be undone.")
    if roll.fills_at_once:
        lines.append("The new reservation fills at once. The old nodes serve until the new ones have passed.")
    else:
        lines.append(f"One node goes first. Once its replacement has passed, the others go {batch} at a time.")
    if roll.is_apart:
        lines.append("A job cannot span the two groups, so only the larger group takes new jobs.")
    if not roll.is_reserved:
        lines.append("No reservation guarantees the new nodes, so this needs --allow-unreserved.")
    lines += [f"  Moved already: {some(state.moved, _NODES_NAMED)}"] if state.moved else []
    lines += [f"  Idle now: {some(idle, _NODES_NAMED) or 'none'}"]
    verb = "Would end" if evict else "Would wait for"
    lines += [f"  {verb} {some(pods)}, on {name}" for name, pods in list(busy.items())[:_NODES_NAMED]]
    return [*lines, *([f"  and {len(busy) - _NODES_NAMED} more busy nodes"] if len(busy) > _NODES_NAMED else [])]


def _ending(pool: str, state: RollProgress, end: Move) -> list[str]:
    if end.kind == "close":
        return [f"Pool {pool} has moved to the node group {state.roll.target}."]
    said = f"Pool {pool} is halfway: {state.summary}."
    if end.kind != "stop":
        return [f"{said} It is {end.why.rstrip('.')}. Run this again to go on."]
    back = "" if "cluster.version" in state.roll.changes else " If the edit is at fault, undo it and give --back."
    return [f"{said} If the node is at fault, `gpuyard repair` replaces it, and the roll can then go on.{back}"]
