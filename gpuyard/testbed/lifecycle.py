"""Bring a testbed up, extend it and take it down, through Pulumi's Automation API."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from pulumi import automation as auto

from gpuyard.aws_clients import Clients
from gpuyard.deployment import Deployment, pulumi_command
from gpuyard.errors import GpuyardError, InputError
from gpuyard.processes import adopt_orphans, kill_children
from gpuyard.project import Project
from gpuyard.stacks.conventions import Diagnostics, lacked_capacity, was_refused
from gpuyard.stacks.fields import rfc3339
from gpuyard.testbed.sweep import Sweep
from gpuyard.validation.kube import Kube
from gpuyard.validation.log_files import LOG_FOLDER, save_logs
from gpuyard.validation.record import read_records
from gpuyard.validation.verdict import Verdict, worst

_PREFIX = "testbed-"

Outcome = Literal["ready", "not-validated", "gate-failed", "no-capacity", "bad-config", "locked", "error"]


@dataclass
class Update:
    outcome: Outcome
    deployment: Deployment
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """Only if this update reached the gate."""
    errors: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return {"ready": 0, "bad-config": 2, "not-validated": 3}.get(self.outcome, 1)


@dataclass
class Teardown:
    logs: str | None = None
    swept: list[str] = field(default_factory=list)
    """What Pulumi did not know of, or could not delete."""
    left_behind: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not (self.left_behind or self.errors)


def deployed_testbeds(project: Project) -> dict[str, Deployment]:
    with _as_gpuyard_errors():
        workspace = _workspace(project)
        names = [summary.name for summary in workspace.list_stacks()]
        return {
            short.removeprefix(_PREFIX): Deployment(dict(workspace.export_stack(name).deployment or {}))
            for name in sorted(names)
            if (short := name.rpartition("/")[2]).startswith(_PREFIX)
        }


class Testbed:
    """Its stack is `testbed-<id>`. All that a later runner needs is in that stack's state."""

    __test__ = False  # pytest goes by the name.

    def __init__(self, project: Project, id: str, say: Callable[[str], None]) -> None:
        self.id, self.stack_name, self._project, self._say = id, f"{_PREFIX}{id}", project, say
        self._file = project.stack_folder / f"Pulumi.{self.stack_name}.yaml"
        self._workspace = _workspace(project)

    def up(self, template: str, deadline: datetime, owner: str, settings: Mapping[str, str]) -> Update:
        """`deadline` applies only if the testbed has none yet."""
        with _as_gpuyard_errors():
            self._file.write_bytes(self._project.stack_file(template).read_bytes())
            with self._keeping_selection():
                stack = auto.Stack.create_or_select(self.stack_name, self._workspace)
            own = {
                "gpuyard:expiry.at": rfc3339(self._deployment(stack).deadline or deadline),
                "gpuyard:testbed.id": self.id,
                "gpuyard:testbed.owner": owner,
            }
            stack.set_all_config(
                {path: auto.ConfigValue(value) for path, value in {**settings, **own}.items()}, path=True
            )
            update = self._update(stack)
            if update.outcome == "bad-config" and len(update.deployment.resources) <= 1:
                self._remove()
            return update

    def extend(self, new_deadline: Callable[[datetime], datetime]) -> Update:
        with _as_gpuyard_errors():
            stack = self._select()
            current = self._deployment(stack).deadline if stack else None
            if stack is None or current is None:
                raise InputError(f"There is no testbed {self.id!r}. `gpuyard testbed list` shows those there are.")
            deadline = new_deadline(current)
            if deadline < current:
                raise InputError(f"--ttl: that would end it before its deadline of {rfc3339(current)}. Use --by.")
            self._file.unlink(missing_ok=True)
            expiry = auto.ConfigValue(json.dumps({"at": rfc3339(deadline)}))
            stack.set_all_config({**_deployed_config(stack), "gpuyard:expiry": expiry})
            # If the timer has fired, state still lists the pools that it deleted.
            stack.refresh(on_output=self._say, suppress_outputs=True)
            return self._update(stack)

    def down(self, region: str | None, owner: str) -> Teardown:
        """`region` and `owner` serve when the state no longer says."""
        result = Teardown()
        with _as_gpuyard_errors():
            # A destroy needs no config, and a broken one must not stop it.
            self._file.unlink(missing_ok=True)
            try:
                stack = self._select()
                deployment = self._deployment(stack) if stack else Deployment({})
            except auto.CommandError as error:
                stack, deployment = None, Deployment({})
                remedy = "The sweep ran without it." if region else "Name its STACK or --region to sweep without it."
                result.errors.append(f"The testbed's state cannot be read ({_last_error(error)}). {remedy}")
            region, owner = deployment.region or region, deployment.owner or owner
            if region is None and not stack and result.ok:
                raise InputError(f"There is no testbed {self.id!r}. To look for leftovers, name its STACK or --region.")
            result.logs = self._save_logs(deployment)
            if stack:
                self._recover(stack, deployment)
            # What a killed run made but never recorded would hold a destroy up, so then the sweep goes first.
            failure = self._destroy(stack) if stack and not deployment.was_interrupted else None
            if region:
                report = Sweep(_clients(region, deployment.aws_settings), owner, self._say).testbed(self.id)
                result.swept, result.left_behind = report.deleted, report.left_behind
                result.errors += report.errors
            if stack and (failure or deployment.was_interrupted) and (failure := self._destroy(stack)):
                result.errors.append(failure)
            if stack and result.ok:
                self._remove()
        return result

    @contextmanager
    def _keeping_selection(self) -> Iterator[None]:
        """Otherwise the user's next plain `pulumi destroy` would hit the testbed, and leave their cluster running."""
        selected = None
        with suppress(InputError):
            selected = pulumi_command("stack", "--show-name", f"--cwd={self._project.root}", "-Q").strip()
        yield
        if selected and selected.rpartition("/")[2] != self.stack_name:
            with suppress(auto.CommandError):
                self._workspace.select_stack(selected)

    def _select(self) -> auto.Stack | None:
        with suppress(auto.StackNotFoundError), self._keeping_selection():
            return auto.Stack.select(self.stack_name, self._workspace)
        return None

    def _deployment(self, stack: auto.Stack) -> Deployment:
        return Deployment(dict(stack.export_stack().deployment or {}))

    def _update(self, stack: auto.Stack) -> Update:
        errors: list[str] = []
        diagnostics = Diagnostics(errors)

        def on_event(event: auto.EngineEvent) -> None:
            if said := event.diagnostic_event:
                diagnostics.add(said.urn, said.severity, said.message)

        output = None
        try:
            stack.up(on_output=self._say, on_event=on_event, suppress_outputs=True, color="never")
        except auto.ConcurrentUpdateError:
            remedy = f"If that run is dead, `gpuyard testbed down --id {self.id}` clears it."
            return Update("locked", self._deployment(stack), errors=[f"Another run holds this testbed. {remedy}"])
        except auto.CommandError as error:
            output = str(error)
        deployment = self._deployment(stack)
        verdicts = deployment.verdicts
        # State may hold an earlier update's verdict. This update's is the one that its error quotes.
        if output is None or any(error.startswith("Pool ") for error in errors):
            status = worst(list(verdicts.values())).status
            outcome: Outcome = (
                "ready" if status == "passed" else "gate-failed" if status == "failed" else "not-validated"
            )
            return Update(outcome, deployment, verdicts, errors)
        outcome = "bad-config" if was_refused(output) else "no-capacity" if lacked_capacity(output) else "error"
        return Update(outcome, deployment, errors=errors or [output.strip()[-2000:]])

    def _save_logs(self, deployment: Deployment) -> str | None:
        files = {f"verdict-{pool}.json": item.model_dump_json(indent=2) for pool, item in deployment.verdicts.items()}
        if deployment.kubeconfig:
            try:
                for pool, record in read_records(Kube(deployment.kubeconfig, patient=False)).items():
                    files |= {**record.logs, f"verdict-{pool}.json": record.verdict.model_dump_json(indent=2)}
            except GpuyardError as error:
                self._say(f"The cluster's logs were not saved: {error}")
        folder: Path = self._project.root / LOG_FOLDER / self.stack_name
        try:
            if files:
                save_logs(files, folder)
        except OSError as error:
            self._say(f"The logs were not saved: {error}")
            return None
        return str(folder) if files else None

    def _recover(self, stack: auto.Stack, deployment: Deployment) -> None:
        with suppress(auto.CommandError):  # Pulumi Cloud objects when there is nothing to cancel.
            stack.cancel()
        if deployment.was_interrupted:
            state = {key: value for key, value in deployment.state.items() if key != "pending_operations"}
            stack.import_stack(auto.Deployment(version=3, deployment=state))

    def _destroy(self, stack: auto.Stack) -> str | None:
        """The error, if it fails."""
        try:
            stack.destroy(on_output=self._say, suppress_outputs=True, color="never")
        except auto.CommandError as error:
            return f"pulumi destroy failed: {_last_error(error)}"
        return None

    def _remove(self) -> None:
        with self._keeping_selection():
            self._workspace.remove_stack(self.stack_name, force=True)
        self._file.unlink(missing_ok=True)


def _workspace(project: Project) -> auto.LocalWorkspace:
    if not shutil.which("pulumi"):
        raise InputError("The pulumi command is not on PATH. Install the Pulumi CLI.")
    return auto.LocalWorkspace(work_dir=str(project.root))


def _deployed_config(stack: auto.Stack) -> auto.ConfigMap:
    """That of the last update that took effect, whatever this checkout holds. A refused one changes nothing."""
    for update in stack.history(show_secrets=True):
        changed = any(count for kind, count in (update.resource_changes or {}).items() if kind != "same")
        if update.kind == "update" and (update.result == "succeeded" or changed):
            return update.config
    raise InputError("No update of this testbed has finished. Take it down, and bring it up again.")


def _clients(region: str, provider: Mapping[str, Any]) -> Clients:
    roles = provider.get("assumeRoles") or []
    roles = json.loads(roles) if isinstance(roles, str) else roles
    return Clients(region, provider.get("profile"), assume_role=roles[-1] if roles else None)


def _last_error(error: auto.CommandError) -> str:
    lines = [line.strip() for line in str(error).splitlines() if "error:" in line]
    return " ".join(dict.fromkeys(lines))[-2000:] or str(error).strip()[-2000:]


@contextmanager
def _as_gpuyard_errors() -> Iterator[None]:
    adopt_orphans()
    try:
        yield
    except auto.CommandError as error:
        raise GpuyardError(f"pulumi failed: {_last_error(error)}") from None
    except KeyboardInterrupt:
        # The Automation API leaves its child running, which would go on creating what a teardown deletes.
        kill_children(os.getpid())
        raise
