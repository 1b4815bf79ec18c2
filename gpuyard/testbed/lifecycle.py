"""Bring a testbed up, extend it and take it down, through Pulumi's Automation API."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pulumi import automation as auto

from gpuyard.errors import GpuyardError, InputError
from gpuyard.kube.client import Kube
from gpuyard.labels import OWNER, TESTBED_PREFIX
from gpuyard.project.files import Project
from gpuyard.project.state import Deployment
from gpuyard.stacks.config.loading import RawConfig, load
from gpuyard.stacks.config.unquoted_values import refuse_retyped
from gpuyard.stacks.contract.sweep import SweepScope, sweeper_for
from gpuyard.stacks.conventions import STOP_VARIABLE, Diagnostics, lacked_capacity, take_stop
from gpuyard.support.processes import adopt_orphans, kill_children
from gpuyard.support.timestamps import rfc3339
from gpuyard.testbed.capacity import wait_for_slots
from gpuyard.testbed.lock import RunLock
from gpuyard.testbed.results import Teardown, Update, UpdateOutcome, is_empty
from gpuyard.testbed.workspace import private_workspace
from gpuyard.validation.model.verdict import worst
from gpuyard.validation.records.config_maps import read_records
from gpuyard.validation.test_pods.log_files import LOG_FOLDER, save_logs


def deployed_testbeds(project: Project) -> dict[str, Deployment]:
    with private_workspace(project) as workspace, _as_gpuyard_errors():
        names = [summary.name for summary in workspace.list_stacks()]
        return {
            short.removeprefix(TESTBED_PREFIX): Deployment(dict(workspace.export_stack(name).deployment or {}))
            for name in sorted(names)
            if (short := name.rpartition("/")[2]).startswith(TESTBED_PREFIX)
        }


class Testbed:
    """A short-lived stack named `testbed-<id>`. All that a later CI runner needs is in that stack's state."""

    __test__ = False  # Otherwise pytest collects the class, because of its name.

    _workspace: auto.LocalWorkspace
    _lock: RunLock

    def __init__(self, project: Project, id: str, say: Callable[[str], None]) -> None:
        self.id, self.stack_name, self._project, self.say = id, f"{TESTBED_PREFIX}{id}", project, say
        self._is_open = False
        self.is_this_runs = False
        """Whether `up` made or changed the testbed. A refused run must not tear down an earlier run's testbed."""

    @contextmanager
    def one_run(self) -> Iterator[None]:
        """Calls inside the block share one workspace, and a lock that a call takes lasts until the block ends."""
        if self._is_open:
            yield
            return
        with private_workspace(self._project) as self._workspace:
            self._lock = RunLock(self._workspace, self._project.settings.get("name", ""), self.id)
            self._is_open = True
            try:
                yield
            finally:
                self._is_open = False
                try:
                    self._lock.release()
                except auto.CommandError as error:
                    self.say(f"warning: the testbed may stay locked until `testbed down`: {_last_error(error)}")

    def up(self, template: str, deadline: datetime, owner: str, settings: Mapping[str, str], wait: int = 0) -> Update:
        """`deadline` applies only if the testbed has none yet. Seconds spent on a `wait` for slots are added to it."""
        began = time.monotonic()
        refuse_retyped(self._project, template)
        with self.one_run(), _as_gpuyard_errors():
            self._lock.owner = owner
            if not self._lock.take("updating"):
                return self._locked()
            self._file.write_bytes(self._project.stack_file(template).read_bytes())
            stack = auto.Stack.create_or_select(self.stack_name, self._workspace)
            deployed = self._deployment(stack)
            if deployed.owner not in (None, owner):
                return Update("bad-config", Deployment({}), errors=[self._not_yours(deployed.owner, owner)])
            self.is_this_runs = is_new = is_empty(deployed)
            own = {
                "gpuyard:expiry.at": rfc3339(deployed.deadline or deadline),
                "gpuyard:testbed.id": self.id,
                "gpuyard:testbed.owner": owner,
            }
            stack.set_all_config(
                {path: auto.ConfigValue(value) for path, value in {**settings, **own}.items()}, path=True
            )
            if lacking := self._wait_for_slots(stack, wait):
                update = Update("no-capacity", deployed, errors=[*lacking, "Free them, or give a longer --wait."])
            # A `down` may have ended this run while it waited.
            elif wait and not self._lock.is_ours():
                return Update("locked", Deployment({}), errors=["The testbed was taken down while this run waited."])
            else:
                if wait and not deployed.deadline:
                    deadline += timedelta(seconds=time.monotonic() - began)
                    stack.set_config("gpuyard:expiry.at", auto.ConfigValue(rfc3339(deadline)), path=True)
                self.is_this_runs = True
                update = self._update(stack)
                self.is_this_runs = update.outcome != "locked" and (is_new or update.outcome != "bad-config")
            if update.outcome in ("bad-config", "no-capacity") and update.made_nothing:
                self._remove()
            return update

    def refuse_a_namesake(self, service: str | None, region: str) -> None:
        """With the default owner, tags cannot tell this testbed from one of the same id on another state backend."""
        found = sweeper_for(service, SweepScope(region, OWNER, self.say)).expired(datetime.now(UTC), delete=False)
        if self.id not in found.kept or any(error.startswith(f"{self.id}:") for error in found.errors):
            return
        with self.one_run(), suppress(auto.CommandError):
            if not (self._select() or self._lock.signed()):
                raise InputError(
                    f"--owner: the account has a live testbed {self.id} that this state backend does not know, so it "
                    f"may be somebody else's. Choose another --id or --owner. If it is yours, give --owner {OWNER}."
                )

    def begin_command(self) -> bool:
        """Keep the lock, but allow `extend` while the command runs. False if another run has taken the testbed."""
        with self.one_run(), _as_gpuyard_errors():
            return self._lock.take("running its command")

    def extend(self, new_deadline: Callable[[datetime], datetime]) -> Update:
        with self.one_run(), _as_gpuyard_errors():
            # A command that is running long is the usual reason to extend.
            if not self._lock.take("updating") and (self._lock.signed() or {}).get("activity") != "running its command":
                return self._locked()
            stack = self._select()
            current = self._deployment(stack).deadline if stack else None
            if stack is None or current is None:
                raise InputError(f"There is no testbed {self.id!r}. `gpuyard testbed list` shows those there are.")
            deadline = new_deadline(current)
            if deadline < current:
                raise InputError(f"--ttl: that would end it before its deadline of {rfc3339(current)}. Use --by.")
            expiry = auto.ConfigValue(json.dumps({"at": rfc3339(deadline)}))
            stack.set_all_config({**_deployed_config(stack), "gpuyard:expiry": expiry})
            # If the timer has fired, state still lists the pools that it deleted.
            stack.refresh(on_output=self.say, suppress_outputs=True)
            return self._update(stack)

    def down(self, region: str | None, owner: str, *, force: bool = True, service: str | None = None) -> Teardown:
        """Destroy and sweep. `force` overrides another run's lock. `region` and `service` apply if state lacks them."""
        result = Teardown()
        with self.one_run(), _as_gpuyard_errors():
            # A destroy needs no config, and a broken one must not stop it.
            self._file.unlink(missing_ok=True)
            self._require_owner(owner)
            lock_errors = []
            try:
                if force:
                    self._lock.seize("tearing down")
                elif not self._lock.take("tearing down"):
                    return Teardown(errors=["Another run has taken this testbed, so it was not torn down."])
            except auto.CommandError as error:
                # GPUs must go even when the backend does not answer.
                lock_errors.append(f"The testbed's hold cannot be taken ({_last_error(error)}).")
            try:
                stack = self._select()
                deployment = self._deployment(stack) if stack else Deployment({})
            except auto.CommandError as error:
                stack, deployment = None, Deployment({})
                remedy = "The sweep ran without it." if region else "Name its STACK or --region to sweep without it."
                result.errors.append(f"The testbed's state cannot be read ({_last_error(error)}). {remedy}")
            region = deployment.region or region
            if region is None and not stack and result.ok:
                raise InputError(f"There is no testbed {self.id!r}. To look for leftovers, name its STACK or --region.")
            result.logs = self._save_logs(deployment)
            if stack:
                self._recover(stack, deployment)
            # Resources that a killed run never recorded would block a destroy, so after a kill the sweep goes first.
            failure = self._destroy(stack) if stack and not deployment.was_interrupted else None
            if region:
                scope = SweepScope(region, owner, self.say, deployment)
                report = sweeper_for(deployment.service or service, scope).testbed(self.id)
                result.swept, result.left_behind = report.deleted, report.left_behind
                result.errors += report.errors
            if stack and (failure or deployment.was_interrupted) and (failure := self._destroy(stack)):
                result.errors.append(failure)
            if stack and result.ok:
                self._remove()
        result.errors += lock_errors
        return result

    @property
    def _file(self) -> Path:
        return Path(self._workspace.work_dir, f"Pulumi.{self.stack_name}.yaml")

    def _require_owner(self, owner: str) -> None:
        """Call this before seizing the lock, since seizing it would interrupt the owner's run."""
        self._lock.owner, theirs = owner, None
        with suppress(auto.CommandError):  # Without state only the sweep runs, and it goes by the owner's tag.
            stack = self._select()
            theirs = self._deployment(stack).owner if stack else None
        with suppress(auto.CommandError):  # The hold can be read without the owner's passphrase.
            theirs = theirs or (self._lock.signed() or {}).get("owner")
        if theirs and theirs != owner:
            raise InputError(self._not_yours(theirs, owner))

    def _not_yours(self, theirs: str | None, owner: str) -> str:
        return (
            f"--owner: the testbed {self.id} belongs to {theirs}, not to {owner}. Nothing was touched. "
            "Choose another --id, or give its owner in --owner or GPUYARD_OWNER if it is yours."
        )

    def _locked(self) -> Update:
        signed, stack = self._lock.signed(), self._select()
        who = " On {host}, it has been {activity} since {since}.".format_map(signed) if signed else ""
        return self._locked_by_another(self._deployment(stack) if stack else Deployment({}), who)

    def _locked_by_another(self, deployment: Deployment, who: str = "") -> Update:
        remedy = f"If that run is dead, `gpuyard testbed down --id {self.id}` clears it."
        return Update("locked", deployment, errors=[f"Another run holds this testbed.{who} {remedy}"])

    def _wait_for_slots(self, stack: auto.Stack, seconds: int) -> list[str]:
        config = stack.get_all_config()
        raw = RawConfig({key: item.value for key, item in config.items()})
        with suppress(InputError):  # The program will refuse the config, and list every problem at once.
            return wait_for_slots(load(self.stack_name, raw, self._project.root, datetime.now(UTC)), seconds, self.say)
        return []

    def _select(self) -> auto.Stack | None:
        with suppress(auto.StackNotFoundError):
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

        output, stop_file = None, Path(self._workspace.work_dir, "stop")
        self._workspace.env_vars = {**self._workspace.env_vars, STOP_VARIABLE: str(stop_file)}
        try:
            stack.up(on_output=self.say, on_event=on_event, suppress_outputs=True, color="never")
        except auto.ConcurrentUpdateError:
            return self._locked_by_another(self._deployment(stack))
        except auto.CommandError as error:
            output = str(error)
        deployment = self._deployment(stack)
        verdicts, stop = deployment.verdicts, take_stop(stop_file)
        # Otherwise the verdict in state is an earlier update's.
        if output is None or stop == "gate":
            # A pool of no nodes was asked for, and leaves nothing to validate.
            sized = [verdict for pool, verdict in verdicts.items() if deployment.specs[pool].nodes]
            status = worst(sized).status if sized else "passed" if output is None else "skipped"
            outcome: UpdateOutcome = (
                "ready" if status == "passed" else "gate-failed" if status == "failed" else "not-validated"
            )
            return Update(outcome, deployment, verdicts, errors, reached_pulumi=True)
        outcome = "bad-config" if stop == "refused" else "no-capacity" if lacked_capacity(output) else "error"
        return Update(outcome, deployment, errors=errors or [output.strip()[-2000:]], reached_pulumi=True)

    def _save_logs(self, deployment: Deployment) -> str | None:
        files = {f"verdict-{pool}.json": item.model_dump_json(indent=2) for pool, item in deployment.verdicts.items()}
        if deployment.kubeconfig:
            try:
                for pool, record in read_records(Kube(deployment.kubeconfig, patient=False)).items():
                    files |= {**record.logs, f"verdict-{pool}.json": record.verdict.model_dump_json(indent=2)}
            except GpuyardError as error:
                self.say(f"The cluster's logs were not saved: {error}")
        folder: Path = self._project.root / LOG_FOLDER / self.stack_name
        try:
            if files:
                save_logs(files, folder)
        except OSError as error:
            self.say(f"The logs were not saved: {error}")
            return None
        return str(folder) if files else None

    def _recover(self, stack: auto.Stack, deployment: Deployment) -> None:
        with suppress(auto.CommandError):  # Pulumi Cloud objects when there is nothing to cancel.
            stack.cancel()
        if deployment.was_interrupted:
            state = {key: value for key, value in deployment.state.items() if key != "pending_operations"}
            stack.import_stack(auto.Deployment(version=3, deployment=state))

    def _destroy(self, stack: auto.Stack) -> str | None:
        """Returns the error message if the destroy fails."""
        try:
            stack.destroy(on_output=self.say, suppress_outputs=True, color="never")
        except auto.CommandError as error:
            return f"pulumi destroy failed: {_last_error(error)}"
        return None

    def _remove(self) -> None:
        self._workspace.remove_stack(self.stack_name, force=True)


def _deployed_config(stack: auto.Stack) -> auto.ConfigMap:
    """The config of the last update that took effect, and not this checkout's. A refused update does not count."""
    for update in stack.history(show_secrets=True):
        changed = any(count for kind, count in (update.resource_changes or {}).items() if kind != "same")
        if update.kind == "update" and (update.result == "succeeded" or changed):
            return update.config
    raise InputError("No update of this testbed has finished. Take it down, and bring it up again.")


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
