"""Carry out a pool's repairs, one node at a time. Each fault is seen again just before its node is touched."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from gpuyard.errors import GpuyardError
from gpuyard.kube import lease
from gpuyard.kube.client import Kube, Object, name_of
from gpuyard.kube.node_users import current_pods
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.repair.drain import drain
from gpuyard.repair.journal import Journal, Repair, read_journal, write_journal
from gpuyard.repair.leaving import jobs_after_cordon, work_on
from gpuyard.repair.node_actions import NodeActions, node_actions_for, old_nodes_capacity
from gpuyard.repair.observing import observe
from gpuyard.repair.planning import Limits, RepairStep, Situation, plan, untouchable_nodes
from gpuyard.repair.retesting import idle_nodes, retest, run_on_nodes
from gpuyard.repair.waiting import await_replacement, outlives_reboot, watch_nodes
from gpuyard.support import clock
from gpuyard.validation import gate
from gpuyard.validation.health import PoolHealth, read_health
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Suspect, Verdict
from gpuyard.validation.nodes.quarantine import set_mark
from gpuyard.validation.nodes.status import identity, instance_of, pool_nodes
from gpuyard.validation.reconcile import reconcile
from gpuyard.validation.records.config_maps import ensure_namespace, read_records, record_key, recorded_spec
from gpuyard.validation.records.kept_logs import keep_logs
from gpuyard.validation.reports.text import explain
from gpuyard.validation.stages.context import Progress
from gpuyard.validation.stages.run_stages import new_run
from gpuyard.validation.test_pods.log_files import LOG_FOLDER, save_logs


@dataclass
class RepairResult:
    verdict: Verdict
    steps: list[RepairStep] = field(default_factory=list)
    error: str | None = None
    """The error that interrupted the repair. The next run resumes from that point."""


@contextmanager
def turn_to_repair(kube: Kube, spec: GateSpec, say: Progress) -> Iterator[lease.Lease]:
    """Take the pool's repair lease. Raises LeaseTaken if a live process has it, and waits for a dead one's to end."""
    ensure_namespace(kube)
    name = f"repair-{record_key(read_records(kube), spec)}"
    with lease.Lease(kube, GATE_NAMESPACE, name).locked(lease.LEASE_SECONDS + 2, say) as turn:
        yield turn


def with_quarantine(spec: GateSpec) -> GateSpec:
    """The gate by itself taints no attached node, but a repair or a watch was asked to."""
    return spec.model_copy(update={"quarantines": True})


class Repairer:
    def __init__(
        self, kube: Kube, spec: GateSpec, limits: Limits, say: Progress = lambda _: None, log_folder: Path = LOG_FOLDER
    ) -> None:
        self._kube, self._spec, self._limits, self._say, self._folder = kube, spec, limits, say, log_folder
        self._cloud, self._key = node_actions_for(kube, spec), record_key(read_records(kube), spec)
        self._recorded = recorded_spec(kube, spec)
        self._done: list[RepairStep] = []
        self._unconfirmed: dict[str, str] = {}
        """By node, why a test in this run did not show the node's fault again."""
        self.counts_since = clock.now()
        """Repairs that began after this count against the limit."""

    def preview(self) -> RepairResult:
        """What `run` would start with. It changes nothing."""
        health = read_health(self._kube, self._spec)
        underway = [_resumed(repair) for repair in self._journal().repairs if self._is_underway(repair)]
        return RepairResult(
            health.verdict, [*underway, *self._plan(health, [step.suspect.instance_id for step in underway])]
        )

    def run(self, turn: lease.Lease, *, is_unattended: bool = False) -> RepairResult:
        """A watch is unattended: it has just tested the nodes that were due, and it will be back soon."""
        try:
            has_resumed, health = self.resume(), self._reconcile()
            if is_unattended:
                tried = (name for name, own in health.nodes.items() if own.was_just_tried)
                self._unconfirmed = dict.fromkeys(
                    tried, "The last test did not show its fault again. It will be tried later."
                )
            else:
                observe(self._kube, self._spec, self._say)
            if has_resumed or not is_unattended:
                self._retest()
            while True:
                steps = self._plan(self._reconcile())
                if (step := next((step for step in steps if step.action != "quarantine"), None)) is None:
                    left = [RepairStep(step.suspect, step.action, step.why, done=True) for step in steps]
                    return RepairResult(read_health(self._kube, self._spec).verdict, [*self._done, *left])
                self._repair(step.suspect, turn)
                self._retest()
        except GpuyardError as error:
            return RepairResult(self._reconcile().verdict, self._done, str(error))

    def resume(self) -> bool:
        """Finish a repair that an earlier run began. If the cloud never got the request, forget that repair."""
        journal = self._journal()
        if (repair := journal.unfinished) is None:
            return False
        if not self._is_underway(repair):
            journal.repairs.remove(repair)
            write_journal(self._kube, self._key, journal)
            return False
        self._done.append(step := _resumed(repair))
        self._say(f"going on with the unfinished repair of {repair.node}")
        self._finish(step, repair, journal)
        return True

    @property
    def _actions(self) -> NodeActions:
        if self._cloud is None:
            raise GpuyardError("This pool's cloud can no longer be reached for the repair that was begun.")
        return self._cloud

    def _journal(self) -> Journal:
        return read_journal(self._kube, self._key)

    def _reconcile(self) -> PoolHealth:
        # A repair can take an hour, and an update may have changed the pool's settings meanwhile.
        if (recorded := recorded_spec(self._kube, self._spec)) and self._recorded not in (None, recorded):
            self._spec = self._recorded = recorded
        return reconcile(self._kube, with_quarantine(self._spec))

    def _retest(self) -> None:
        self._reconcile()
        retest(self._kube, self._spec, self._say, self._folder)

    def _is_underway(self, repair: Repair) -> bool:
        if repair.step != "asking":
            return repair.step == "asked"
        node = pool_nodes(self._kube, self._spec).get(repair.node)
        has_rebooted = repair.action == "reboot" and node is not None and identity(node)["boot"] != repair.boot
        return has_rebooted or self._actions.is_leaving(repair.instance_id)

    def _plan(self, health: PoolHealth, underway: list[str] | None = None) -> list[RepairStep]:
        if not health.verdict.suspects:
            return []
        history = [repair for repair in self._journal().repairs if repair.step == "done"]
        spent = {repair.instance_id for repair in history if repair.started_at >= self.counts_since}
        work = work_on(current_pods(self._kube), health.objects, self._spec.operator_namespace)
        situation = Situation(
            health.verdict,
            self._spec.nodes,
            health.now,
            self._cloud.capacity() if self._cloud else None,
            history,
            {*spent, *(underway or ()), *(step.suspect.instance_id for step in self._done)},
            work,
            self._unconfirmed | untouchable_nodes(health, work),
            old_nodes_capacity(self._kube, self._spec, health.objects),
        )
        return [step for step in plan(situation, self._limits) if step.suspect.instance_id not in (underway or ())]

    def _repair(self, suspect: Suspect, turn: lease.Lease) -> None:
        group, fresh = self._actions.group_of(suspect.instance_id), self._test_again(suspect.node)
        if not any(
            (item.node, item.instance_id) == (suspect.node, suspect.instance_id) for item in fresh.suspect_details
        ):
            said = " ".join(map(explain, fresh.reasons))
            self._unconfirmed[suspect.node] = f"A test just now did not show its fault again. {said}".strip()
            self._say(f"{suspect.node} did not show its fault again, so it is left running")
            return
        # The test may have found another fault, or the same fault on other nodes too.
        # With the gate's turn, nobody's test can release the node to a job while it is being drained.
        with gate.turn_at(self._kube, new_run(self._spec), self._say, self._spec.timeout_seconds):
            health = self._reconcile()
            step = next((step for step in self._plan(health) if step.suspect.node == suspect.node), None)
            if step is None or step.action == "quarantine":
                self._unconfirmed[suspect.node] = step.why if step else "It changed during its test."
                return
            self._done.append(step)
            journal = self._journal()
            repair = self._begin(step, health, fresh, group, journal, turn)
        self._finish(step, repair, journal)

    def _test_again(self, name: str) -> Verdict:
        self._say(f"testing {name} again before anything is done to it")
        health = read_health(self._kube, self._spec)
        fresh = run_on_nodes(
            self._kube, health, [name], idle_nodes(self._kube, health, [name]), self._say, self._folder
        )
        # A fault in the node's status shows even under a job. Any other fault takes the node's GPUs to see.
        health = read_health(self._kube, self._spec)
        own = health.nodes.get(name)
        is_busy = fresh.status == "busy" and name not in idle_nodes(self._kube, health)
        if is_busy and own and own.suspect and not (own.set_aside or own.seems_recovered):
            self._empty(own.node)
            fresh = run_on_nodes(self._kube, health, [name], idle_nodes(self._kube, health), self._say, self._folder)
        return fresh

    def _empty(self, node: Object) -> None:
        set_mark(self._kube, node, "quarantine")
        if not self._limits.evict and jobs_after_cordon(
            self._kube, {name_of(node): node}, self._spec.operator_namespace
        ):
            raise GpuyardError(f"A job has just started on {name_of(node)}. Wait for it, or give --evict.")
        self._say(f"draining {name_of(node)}")
        drain(self._kube, node)

    def _begin(
        self, step: RepairStep, health: PoolHealth, fresh: Verdict, group: str, journal: Journal, turn: lease.Lease
    ) -> Repair:
        kube, suspect, node = self._kube, step.suspect, health.nodes[step.suspect.node].node
        self._empty(node)
        now = read_health(kube, self._spec).nodes.get(suspect.node)
        if now and (now.set_aside or now.seems_recovered or identity(now.node)["boot"] != identity(node)["boot"]):
            raise GpuyardError(f"{suspect.node} changed while it was being drained, and was left running.")
        self._say(f"saved the evidence against {suspect.node} in {self._save_evidence(suspect, health, fresh)}")
        if not turn.is_ours():
            raise GpuyardError("Another process has taken over this pool's repairs.")
        repair = Repair(
            node=suspect.node,
            instance_id=suspect.instance_id,
            action="reboot" if step.action == "reboot" else "replace",
            started_at=clock.now(),
            evidence=suspect.evidence,
            codes=suspect.codes,
            gpu_uuids=suspect.gpu_uuids,
            boot=identity(node)["boot"],
            group=group,
            others=[instance_of(other) for other in health.objects.values() if other is not node],
        )
        journal.repairs.append(repair)
        write_journal(kube, self._key, journal)
        self._say(f"{'rebooting' if repair.action == 'reboot' else 'terminating'} {suspect.instance_id}")
        if not self._actions.is_leaving(repair.instance_id):
            (self._actions.reboot if repair.action == "reboot" else self._actions.terminate)(repair.instance_id)
        repair.step = "asked"
        write_journal(kube, self._key, journal)
        return repair

    def _save_evidence(self, suspect: Suspect, health: PoolHealth, fresh: Verdict) -> Path:
        """Save the verdicts and logs: a replaced node loses its disks, and the next run overwrites the record."""
        folder = self._folder / f"repair-{suspect.instance_id}-{health.now:%Y%m%dT%H%M%SZ}"
        files = {
            **(health.evidence.run.logs if health.evidence.run else {}),
            "verdict.json": health.verdict.model_dump_json(indent=2),
            "last-test.json": fresh.model_dump_json(indent=2),
            "node.json": json.dumps(health.nodes[suspect.node].node, indent=2),
        }
        try:
            save_logs(files, folder)
            if fresh.logs:
                shutil.copytree(fresh.logs, folder, dirs_exist_ok=True)
        except OSError as error:
            raise GpuyardError(
                f"The evidence cannot be saved in {folder}: {error}. The node was left running."
            ) from None
        own = {name: text for name, text in files.items() if name.endswith(".json")}
        keep_logs(self._kube, self._key, f"the repair of {suspect.node} ({suspect.instance_id})", own)
        return folder

    def _finish(self, step: RepairStep, repair: Repair, journal: Journal) -> None:
        wait = partial(watch_nodes, self._kube, self._spec, self._say)
        if repair.action == "reboot" and not outlives_reboot(wait, self._actions, repair):
            self._say(f"the cloud has terminated {repair.instance_id} during its reboot, and replaces it")
            step.action = repair.action = "replace"
            step.why += " The cloud terminated it during its reboot."
            write_journal(self._kube, self._key, journal)
        if repair.action == "replace":
            repair.replacement = await_replacement(wait, self._actions, repair, self._spec.nodes)
        repair.step, repair.others = "done", []
        write_journal(self._kube, self._key, journal)
        step.done = True


def _resumed(repair: Repair) -> RepairStep:
    suspect = Suspect(node=repair.node, instance_id=repair.instance_id, evidence=repair.evidence, replace_command="")
    return RepairStep(suspect, repair.action, f"An earlier run began this: {repair.evidence}")
