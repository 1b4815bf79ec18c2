"""Carry out a pool's repairs, one node at a time, and measure the pool after each repair."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from gpuyard.errors import GpuyardError
from gpuyard.kube import lease
from gpuyard.kube.client import Kube, Object, is_ready
from gpuyard.kube.node_users import jobs_by_node, node_users
from gpuyard.kube.watching import Watcher
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.repair.drain import drain
from gpuyard.repair.journal import Journal, Repair, read_journal, write_journal
from gpuyard.repair.leaving import jobs_after_cordon
from gpuyard.repair.node_actions import NodeActions, node_actions_for
from gpuyard.repair.planning import Limits, RepairStep, Situation, plan
from gpuyard.repair.retesting import retest, untested_nodes
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Suspect, Verdict
from gpuyard.validation.nodes import quarantine
from gpuyard.validation.nodes.status import agent_findings, identity, instance_of, pool_nodes
from gpuyard.validation.records.config_maps import ensure_namespace, read_records
from gpuyard.validation.records.current_verdict import standing_verdict
from gpuyard.validation.records.node_tests import last_tests
from gpuyard.validation.stages.context import Progress
from gpuyard.validation.test_pods.log_files import LOG_FOLDER, save_logs

REBOOT_SECONDS, REPLACE_SECONDS = 20 * 60, 45 * 60
# Time for a health agent to restart, and clear the node conditions that it set before the reboot.
_AGENT_SECONDS = 300


@dataclass
class RepairResult:
    verdict: Verdict
    steps: list[RepairStep] = field(default_factory=list)
    error: str | None = None
    """The error that interrupted the repair. The next run resumes from that point."""


@contextmanager
def turn_to_repair(kube: Kube, pool: str, say: Progress) -> Iterator[lease.Lease]:
    """Take the pool's repair lease. Raises LeaseTaken if a live process has it, and waits for a dead one's to end."""
    ensure_namespace(kube)
    with lease.Lease(kube, GATE_NAMESPACE, f"repair-{pool}").locked(lease.LEASE_SECONDS + 2, say) as turn:
        yield turn


class Repairer:
    def __init__(
        self, kube: Kube, spec: GateSpec, limits: Limits, say: Progress = lambda _: None, log_folder: Path = LOG_FOLDER
    ) -> None:
        self._kube, self._spec, self._limits, self._say, self._folder = kube, spec, limits, say, log_folder
        self._cloud = node_actions_for(kube, spec)
        self._done: list[RepairStep] = []
        self.counts_since = datetime.now(UTC)
        """Repairs that began after this count against the limit."""

    def preview(self) -> RepairResult:
        """What `run` would start with. It changes nothing."""
        verdict, journal = self._standing(), read_journal(self._kube, self._spec.pool)
        underway = [_resumed(repair) for repair in journal.repairs if self._is_underway(repair)]
        return RepairResult(
            verdict, [*underway, *self._plan(verdict, journal, [step.suspect.instance_id for step in underway])]
        )

    def run(self, turn: lease.Lease) -> RepairResult:
        try:
            if self.resume() or self._is_out_of_date():
                self._retest()
            while True:
                verdict, journal = self._standing(), read_journal(self._kube, self._spec.pool)
                self._update_taints(verdict)
                steps = self._plan(verdict, journal)
                if (step := next((step for step in steps if step.action != "quarantine"), None)) is None:
                    left = [RepairStep(step.suspect, step.action, step.why, done=True) for step in steps]
                    return RepairResult(self._standing(), [*self._done, *left])
                self._done.append(step)
                self._finish(step, self._begin(step, journal, turn), journal)
                self._retest()
        except GpuyardError as error:
            return RepairResult(self._standing(), self._done, str(error))

    def resume(self) -> bool:
        """Finish a repair that an earlier run began. If the cloud never got the request, forget that repair."""
        journal = read_journal(self._kube, self._spec.pool)
        if (repair := journal.unfinished) is None:
            return False
        if not self._is_underway(repair):
            journal.repairs.remove(repair)
            write_journal(self._kube, self._spec.pool, journal)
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

    def _standing(self) -> Verdict:
        verdict = standing_verdict(self._kube, self._spec, read_records(self._kube).get(self._spec.pool))
        verdict.quarantined = quarantine.quarantined_among(pool_nodes(self._kube, self._spec))
        return verdict

    def _is_out_of_date(self) -> bool:
        verdict = self._standing()
        due = set(untested_nodes(self._kube, self._spec))
        return verdict.status in ("pending", "busy") or bool(due & set(verdict.suspects) if verdict.suspects else due)

    def _is_underway(self, repair: Repair) -> bool:
        if repair.step != "asking":
            return repair.step == "asked"
        node = pool_nodes(self._kube, self._spec).get(repair.node)
        has_rebooted = repair.action == "reboot" and node is not None and identity(node)["boot"] != repair.boot
        return has_rebooted or self._actions.is_leaving(repair.instance_id)

    def _retest(self) -> None:
        retest(self._kube, self._spec, self._say, self._folder)

    def _plan(self, verdict: Verdict, journal: Journal, underway: list[str] | None = None) -> list[RepairStep]:
        if not verdict.suspects:
            return []
        history = [repair for repair in journal.repairs if repair.step == "done"]
        spent = {repair.instance_id for repair in history if repair.started_at >= self.counts_since}
        situation = Situation(
            verdict,
            self._spec.nodes,
            datetime.now(UTC),
            self._cloud.capacity() if self._cloud else None,
            history,
            {*spent, *(underway or ()), *(step.suspect.instance_id for step in self._done)},
            jobs_by_node(node_users(self._kube, pool_nodes(self._kube, self._spec), self._spec.operator_namespace)),
        )
        return [step for step in plan(situation, self._limits) if step.suspect.instance_id not in (underway or ())]

    def _update_taints(self, verdict: Verdict) -> None:
        """Quarantine suspects and release passed nodes. The gate does not do this itself on attached nodes."""
        nodes = pool_nodes(self._kube, self._spec)
        tests = last_tests(self._kube, self._spec.pool, read_records(self._kube).get(self._spec.pool), nodes)
        for name, node in nodes.items():
            if name in verdict.suspects:
                quarantine.quarantine(self._kube, node)
            elif name in tests and tests[name].outcome == "passed":
                quarantine.release(self._kube, node)

    def _begin(self, step: RepairStep, journal: Journal, turn: lease.Lease) -> Repair:
        kube, suspect, nodes = self._kube, step.suspect, pool_nodes(self._kube, self._spec)
        node = nodes.get(suspect.node)
        if node is None or instance_of(node) != suspect.instance_id:
            raise GpuyardError(f"{suspect.node} is no longer the instance that failed. Run this again.")
        self._say(f"saved the evidence against {suspect.node} in {self._save_evidence(suspect, node)}")
        group = self._actions.group_of(suspect.instance_id)
        quarantine.cordon_instead(kube, node)
        if not self._limits.evict and jobs_after_cordon(kube, {suspect.node: node}, self._spec.operator_namespace):
            raise GpuyardError(f"A job has just taken GPUs of {suspect.node}. Wait for it, or give --evict.")
        self._say(f"draining {suspect.node}")
        drain(kube, node)
        if not turn.is_ours():
            raise GpuyardError("Another process has taken over this pool's repairs.")
        repair = Repair(
            node=suspect.node,
            instance_id=suspect.instance_id,
            action="reboot" if step.action == "reboot" else "replace",
            started_at=datetime.now(UTC),
            evidence=suspect.evidence,
            codes=suspect.codes,
            gpu_uuids=suspect.gpu_uuids,
            boot=identity(node)["boot"],
            group=group,
            others=[instance_of(other) for other in nodes.values() if other is not node],
        )
        journal.repairs.append(repair)
        write_journal(kube, self._spec.pool, journal)
        self._say(f"{'rebooting' if repair.action == 'reboot' else 'terminating'} {suspect.instance_id}")
        if not self._actions.is_leaving(repair.instance_id):
            (self._actions.reboot if repair.action == "reboot" else self._actions.terminate)(repair.instance_id)
        repair.step = "asked"
        write_journal(kube, self._spec.pool, journal)
        return repair

    def _save_evidence(self, suspect: Suspect, node: Object) -> Path:
        """Save the verdict and logs: a replaced node loses its disks, and the next run overwrites the record."""
        record = read_records(self._kube)[self._spec.pool]
        folder = self._folder / f"repair-{suspect.instance_id}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        files = {"verdict.json": record.verdict.model_dump_json(indent=2), "node.json": json.dumps(node, indent=2)}
        try:
            save_logs(record.logs | files, folder)
        except OSError as error:
            raise GpuyardError(
                f"The evidence cannot be saved in {folder}: {error.strerror}. Nothing was done."
            ) from None
        return folder

    def _finish(self, step: RepairStep, repair: Repair, journal: Journal) -> None:
        if repair.action == "reboot" and not self._outlives_reboot(repair):
            self._say(f"the cloud has terminated {repair.instance_id} during its reboot, and replaces it")
            step.action = repair.action = "replace"
            step.why += " The cloud terminated it during its reboot."
            write_journal(self._kube, self._spec.pool, journal)
        if repair.action == "replace":
            self._await_replacement(repair)
        repair.step, repair.others = "done", []
        write_journal(self._kube, self._spec.pool, journal)
        step.done = True

    def _outlives_reboot(self, repair: Repair) -> bool:
        """Auto Scaling may take a slow reboot for a failed health check, and terminate the instance."""
        is_leaving = False

        def is_over(nodes: dict[str, Object]) -> bool:
            node = nodes.get(repair.instance_id)
            return is_leaving or (node is not None and identity(node)["boot"] != repair.boot and is_ready(node))

        def agent_has_caught_up(nodes: dict[str, Object]) -> bool:
            node = nodes.get(repair.instance_id)
            return node is None or not is_ready(node) or all(found.is_warning for found in agent_findings(node))

        def ask_cloud() -> str:
            nonlocal is_leaving
            is_leaving = self._actions.is_leaving(repair.instance_id)
            return f"waiting for {repair.node} to start again"

        # A node that does not come back is still a suspect, and is then replaced.
        self._wait(is_over, ask_cloud, REBOOT_SECONDS)
        if not is_leaving:
            self._wait(agent_has_caught_up, lambda: f"waiting for the health agent of {repair.node}", _AGENT_SECONDS)
        return not self._actions.is_leaving(repair.instance_id)

    def _await_replacement(self, repair: Repair) -> None:
        def has_joined(nodes: dict[str, Object]) -> bool:
            return repair.instance_id not in nodes and len(nodes) >= self._spec.nodes

        if not self._wait(has_joined, lambda: self._actions.advance(repair.group, repair.instance_id), REPLACE_SECONDS):
            raise GpuyardError(
                f"No replacement for {repair.instance_id} has joined in {REPLACE_SECONDS // 60} minutes. The cloud "
                "keeps trying. Run this again to go on waiting."
            )
        arrived = set(map(instance_of, pool_nodes(self._kube, self._spec).values())) - set(repair.others)
        repair.replacement = min(arrived, default="")

    def _wait(self, is_back: Callable[[dict[str, Object]], bool], progress: Callable[[], str], seconds: float) -> bool:
        """Watch the nodes until `is_back` or the timeout. `progress` is called often at first, then every 15 s."""
        started, said, asked, told = time.monotonic(), "", 0.0, 0.0
        with Watcher(self._kube) as watcher:
            while (waited := time.monotonic() - started) < seconds:
                watcher.changed.clear()
                nodes = watcher.items("/api/v1/nodes", labelSelector=self._spec.label_selector)
                if is_back({instance_of(node): node for node in nodes}):
                    return True
                if waited >= asked:
                    asked, status = waited + min(15, max(0.5, waited / 20)), progress()
                    if status != said or waited - told >= 60:
                        self._say(f"{status} ({waited / 60:.0f} min)" if waited >= 60 else status)
                        said, told = status, waited
                watcher.changed.wait(asked - waited)
        return False


def _resumed(repair: Repair) -> RepairStep:
    suspect = Suspect(node=repair.node, instance_id=repair.instance_id, evidence=repair.evidence, replace_command="")
    return RepairStep(suspect, repair.action, f"An earlier run began this: {repair.evidence}")
