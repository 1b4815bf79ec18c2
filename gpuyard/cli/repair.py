"""gpuyard repair."""

import shlex
import sys
import textwrap
from functools import partial
from typing import Any

import click

from gpuyard.cli.output import format_option, options, print_json, say, unwind_on_termination
from gpuyard.cli.pools import ClusterFlags, cluster_options, connect, progress
from gpuyard.cli.verdicts import ResultConsole
from gpuyard.kube.lease import LeaseTaken
from gpuyard.repair.planning import Limits, RepairStep
from gpuyard.repair.repairer import Repairer, RepairResult, turn_to_repair
from gpuyard.validation.model.verdict import across_pools, worst
from gpuyard.validation.reports.terminal import show_conclusion, show_headline, show_lines
from gpuyard.validation.reports.text import Unbroken, printable

limit_options = options(
    click.option(
        "--max",
        "max_nodes",
        type=click.IntRange(0),
        default=1,
        show_default=True,
        help="How many nodes of a pool to reboot or replace.",
    ),
    click.option("--evict", is_flag=True, help="Also repair a node whose GPUs are in use, which ends that job."),
    click.option("--allow-unreserved", is_flag=True, help="Also give up a node that no reservation will replace."),
    click.option("--in-last-hour", is_flag=True, help="Also act in a reservation's last hour."),
)
_DONE = {"reboot": "Rebooted", "replace": "Replaced", "quarantine": "Only quarantined"}
_MEANS = {
    "reboot": "It is tested again. If the fault shows, it is drained and rebooted, and then measured again.",
    "replace": "It is tested again. If the fault shows, it is drained and terminated, and its local disks are lost. "
    "Its replacement is then measured.",
}


@click.command()
@cluster_options
@click.option("--yes", is_flag=True, help="Act. Without this, the plan is only shown.")
@limit_options
@format_option("table", "json")
def repair(cluster: ClusterFlags, pool: str | None, yes: bool, output_format: str, **limits: Any) -> None:
    """Reboot or replace the nodes that the verdict names, and measure again. If it is interrupted, run it again.

    \b
    gpuyard repair --stack eks-b200-training
    gpuyard repair --stack eks-b200-training --yes --max 2
    """
    target, outcomes = connect(*cluster), dict[str, RepairResult]()
    unwind_on_termination()
    for spec in target.pools(pool):
        tell = partial(progress, spec.pool)
        repairer = Repairer(target.kube, spec, Limits(**limits), tell)
        if not (yes and spec.nodes):
            outcomes[spec.pool] = repairer.preview()
            continue
        try:
            with turn_to_repair(target.kube, spec, tell) as turn:
                outcomes[spec.pool] = repairer.run(turn)
        except LeaseTaken as error:
            say(f"error: {error}")
            sys.exit(3)
    verdicts = {name: outcome.verdict for name, outcome in outcomes.items()}
    errors = [outcome.error for outcome in outcomes.values() if outcome.error]
    if output_format == "json":
        actions = [_as_json(name, step) for name, outcome in outcomes.items() for step in outcome.steps]
        print_json({"actions": actions, "errors": errors, "validation": across_pools(verdicts)})
    else:
        for outcome in outcomes.values():
            _show(outcome, yes)
        failed = {name for name, verdict in target.deployment.verdicts.items() if verdict.status == "failed"}
        if failed and failed <= {name for name, verdict in verdicts.items() if verdict.status == "passed"}:
            up = shlex.join(["pulumi", "up", *target.flags])
            show_lines(
                ["The stack's last update failed, and its outputs still say so.", Unbroken(f"Next: {up}")],
                ResultConsole(),
            )
    for error in errors:
        say(printable(f"error: {error}"))
    sys.exit(1 if errors else worst(list(verdicts.values())).exit_code)


def _as_json(pool: str, step: RepairStep) -> dict[str, Any]:
    where = {"pool": pool, "node": step.suspect.node, "instance_id": step.suspect.instance_id}
    return {**where, "action": step.action, "done": step.done, "why": step.why}


def _show(outcome: RepairResult, has_acted: bool) -> None:
    """If suspects remain, end with the reasons, and omit the verdict's suggested commands, which would conflict."""
    console = ResultConsole()
    if outcome.verdict.suspects:
        show_headline(outcome.verdict, console)
    for step in outcome.steps:
        would = "Would only quarantine" if step.action == "quarantine" else f"Would {step.action}"
        verb = _DONE[step.action] if step.done else f"Did not {step.action}" if has_acted else would
        lines = [f"{verb} {step.suspect.node} ({step.suspect.instance_id})"]
        if step.action == "quarantine":
            # The reason may contain a command, or a summary for the cloud's support.
            lines.append(Unbroken(textwrap.indent(step.why, "  ")))
        else:
            lines += [f"  Cause: {step.why}", *([] if has_acted else [f"  {_MEANS[step.action]}"])]
        show_lines(lines, console)
    if not outcome.steps and not outcome.error:
        click.echo("No node is a suspect, so there is nothing to repair.")
        if not has_acted:
            click.echo("That is by the last tests. With --yes, a repair first looks for new faults.")
    if not outcome.verdict.suspects:
        show_conclusion(outcome.verdict, console)
    if outcome.steps and not has_acted:
        click.echo("Nothing was changed. To do this, run the same command with --yes.")
