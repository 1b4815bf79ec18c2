"""One CI run on a testbed: bring the testbed up, run a command on it, tear it down, and report in JSON."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from gpuyard.clouds.registry import find_definition
from gpuyard.errors import GpuyardError, InputError
from gpuyard.project.state import Deployment
from gpuyard.support import processes
from gpuyard.support.timestamps import rfc3339
from gpuyard.support.trees import lookup
from gpuyard.testbed.lifecycle import Testbed
from gpuyard.testbed.results import Update
from gpuyard.validation.model.verdict import Reason, Verdict, across_pools
from gpuyard.validation.reports.text import as_text, printable


def run_testbed(
    bed: Testbed,
    bring_up: Callable[[], Update],
    command: tuple[str, ...],
    *,
    save_reports: Callable[[list[Verdict]], None],
    clean_up: Callable[[], dict[str, Any]],
) -> tuple[dict[str, Any], int]:
    """The report and the exit status. Without a command, the testbed stays up."""
    update, status = None, 1
    document: dict[str, Any] = {"id": bed.id, "summary": ""}
    with bed.one_run():
        try:
            update = bring_up()
            if command and update.outcome == "ready" and not bed.begin_command():
                update = Update("locked", update.deployment, errors=["Another run has taken this testbed."])
            document, status = describe(bed, update), update.exit_code
            save_reports(list(update.verdicts.values()) or [_unreached(update)])
            if command and update.outcome == "ready":
                document["command_status"] = status = _run(command, bed, update.deployment)
                document["summary"] += f"\nThe command exited with status {status}."
        except KeyboardInterrupt:
            document, status = document | {"outcome": "interrupted", "summary": "The run was interrupted."}, 130
        finally:
            # A locked testbed may belong to another run.
            if command and bed.is_this_runs and not (update and (update.outcome == "locked" or update.made_nothing)):
                document["teardown"] = clean_up()
                if not document["teardown"]["ok"]:
                    document["summary"] += "\nThe teardown failed, and resources may still be billing."
                    status = status or 1
    return document, status


def service_and_region(config: dict[str, Any], assigned: dict[str, str]) -> tuple[str | None, str | None]:
    """A stack's service and region, if it is on a cloud that has testbeds."""
    service = str(assigned.get("gpuyard:recipe.service") or lookup(config, "gpuyard:recipe.service")).lower()
    cloud = find_definition(service)
    if not (cloud and cloud.sweep and cloud.region_key):
        return None, None
    return service, assigned.get(cloud.region_key, config.get(cloud.region_key))


def describe(bed: Testbed, update: Update) -> dict[str, Any]:
    deployment = update.deployment
    for error in [] if update.reached_pulumi else update.errors:
        bed.say(f"error: {error}")
    return {
        "id": bed.id,
        "stack": bed.stack_name,
        "outcome": update.outcome,
        "expires_at": deployment.deadline and rfc3339(deployment.deadline),
        "cluster": deployment.outputs.get("cluster"),
        "pools": deployment.outputs.get("pools"),
        "validation": across_pools(update.verdicts) if update.verdicts else None,
        "errors": update.errors,
        "summary": "\n".join(list(map(as_text, update.verdicts.values())) or update.errors),
    }


def _unreached(update: Update) -> Verdict:
    """A failed verdict for an update that never reached the gate, so that CI's report gives the cause."""
    return Verdict(status="failed", reasons=[Reason(code=update.outcome, message=next(iter(update.errors), ""))])


def _run(command: tuple[str, ...], bed: Testbed, deployment: Deployment) -> int:
    with tempfile.NamedTemporaryFile("w", prefix="kubeconfig-") as kubeconfig:
        print(deployment.kubeconfig, file=kubeconfig, flush=True)
        environment = {**os.environ, "KUBECONFIG": kubeconfig.name, "GPUYARD_STACK": bed.stack_name}
        try:
            # stdout is kept for the JSON.
            with processes.command(command, env=environment, stdout=sys.stderr) as process:
                return processes.shell_status(process.wait())
        except (OSError, subprocess.SubprocessError) as error:
            bed.say(f"error: {command[0]} cannot be run: {error}")
            return 127


def tear_down(bed: Testbed, service: str | None, region: str | None, owner: str, *, force: bool) -> dict[str, Any]:
    try:
        result = bed.down(region, owner, force=force, service=service)
    except InputError:
        raise
    except GpuyardError as error:
        bed.say(f"error: {error}")
        return {"ok": False, "errors": [str(error)]}
    for problem in [*result.errors, *(f"left behind: {name}" for name in result.left_behind)]:
        bed.say(printable(f"error: {problem}"))
    return {"ok": result.ok, **asdict(result)}
