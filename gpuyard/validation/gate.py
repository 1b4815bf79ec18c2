"""Test a pool, or some of its nodes, and store the evidence. `pulumi up` and every command come through here."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from gpuyard.errors import GpuyardError, some
from gpuyard.kube.client import Kube, KubeError
from gpuyard.kube.lease import Lease, LeaseTaken
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.validation.health import PoolHealth, read_health
from gpuyard.validation.model.findings import fault
from gpuyard.validation.model.reasons import reason
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import NodeResult, Reason, Verdict
from gpuyard.validation.nodes.quarantine import set_mark
from gpuyard.validation.nodes.status import pool_nodes
from gpuyard.validation.reconcile import reconcile
from gpuyard.validation.records.config_maps import (
    ensure_namespace,
    read_pool_evidence,
    recorded_spec,
    write_document,
    write_record,
)
from gpuyard.validation.records.kept_logs import keep_logs
from gpuyard.validation.records.pool_run import Record, unmeasured
from gpuyard.validation.records.trend import add_to_history
from gpuyard.validation.stages.context import Progress, Readings
from gpuyard.validation.stages.run_stages import inspect, new_run, verdict_of
from gpuyard.validation.test_pods.log_files import LOG_FOLDER
from gpuyard.validation.test_pods.manifests import RunManifests

IN_USE = {"busy", "node-cordoned", "gpus-shared"}
"""The reasons that say only what people are doing with the nodes, and nothing about the nodes' health."""


def validate(
    kube: Kube,
    spec: GateSpec,
    say: Progress = lambda _: None,
    log_folder: Path = LOG_FOLDER,
    *,
    own_spec: GateSpec | None = None,
) -> Verdict:
    """Always returns a verdict, by the spec's timeout.

    `own_spec` is the pool's own spec, where `spec` has been changed for this one run: by flags, or with `narrowed_to`.
    """
    manifests, own_spec, verdict = new_run(spec), own_spec or spec, None
    deadline = time.monotonic() + spec.timeout_seconds
    if why := spec.skipped or spec.pending:
        verdict = unmeasured(spec, "skipped" if spec.skipped else "pending", [why])
    try:
        ensure_namespace(kube)
        if verdict:
            before = read_health(kube, own_spec)
            _store_run(kube, before, Record(own_spec, verdict))
            standing = reconcile(kube, own_spec).verdict
            return verdict if spec.skipped else _answer(verdict, standing)
        # At least half of the time is left for the test itself.
        with turn_at(kube, manifests, say, spec.timeout_seconds / 2):
            run = _Run(kube, manifests, read_health(kube, own_spec), deadline, say, log_folder)
            verdict = run.measure()
            return run.conclude()
    except LeaseTaken as error:
        return unmeasured(spec, "busy", [reason("busy", str(error))])
    except GpuyardError as error:
        verdict = verdict or unmeasured(spec, "failed", [reason("cluster-error", str(error))])
        return verdict.with_warnings(reason("not-recorded", f"The verdict was not recorded: {error}"))


@contextmanager
def turn_at(kube: Kube, manifests: RunManifests, say: Progress, seconds: float) -> Iterator[None]:
    """One run at a time uses a pool's GPUs or writes its evidence."""
    with Lease(kube, GATE_NAMESPACE, f"gate-{manifests.spec.pool}", manifests.labels).locked(seconds, say):
        yield


def store_tests(kube: Kube, own_spec: GateSpec, run: Record) -> None:
    """Store what a run showed of each node. The caller must have the pool's turn."""
    evidence = read_pool_evidence(kube, own_spec)
    if evidence.run is None:  # The verdict's ConfigMap says whose the other ConfigMaps are.
        write_record(kube, evidence.key, Record(own_spec, unmeasured(own_spec, "pending", [reason("no-record")])))
    write_document(kube, "tested", evidence.key, evidence.tests.after(run, pool_nodes(kube, own_spec)))


class _Run:
    def __init__(
        self, kube: Kube, manifests: RunManifests, before: PoolHealth, deadline: float, say: Progress, log_folder: Path
    ) -> None:
        self._kube, self._manifests, self._before, self._deadline = kube, manifests, before, deadline
        self._say, self._folder, self._spec, self._own_spec = say, log_folder, manifests.spec, before.spec
        self._is_evidence = not _is_trial(self._spec, self._own_spec)
        self._is_whole = self._is_evidence and not self._spec.only

    def measure(self) -> Verdict:
        if self._is_whole:
            # An earlier pass must not outlive this run, however the run ends.
            _store_run(
                self._kube,
                self._before,
                Record(self._own_spec, unmeasured(self._own_spec, "pending", [reason("unfinished")])),
            )
        for name in self._before.verdict.quarantined:
            if name in self._spec.only or not self._spec.only:
                set_mark(self._kube, self._before.nodes[name].node, "quarantine")
        self._record = self._inspect(self._spec, self._manifests.run)
        return self._record.verdict

    def conclude(self) -> Verdict:
        """Store the evidence, set the taints, and return this run's answer."""
        verdict, warnings = self._record.verdict, list[Reason]()
        if self._is_evidence:
            store_tests(self._kube, self._own_spec, self._record)
        else:
            warnings.append(reason("trial-run"))
        if self._is_evidence and verdict.found_a_fault and self._record.logs:
            about = f"the failed test of {some(verdict.suspects or verdict.nodes)}"
            keep_logs(self._kube, self._before.evidence.key, about, self._record.logs)
        if self._is_whole:
            warnings += self._store_whole_run()
            self._measure_without_known_suspects()
        try:
            standing = reconcile(self._kube, self._own_spec).verdict
        except KubeError as error:
            warnings.append(reason("not-marked", f"The nodes' taints could not be brought up to date: {error}"))
            standing = read_health(self._kube, self._own_spec).verdict
        verdict = verdict.replacing(quarantined=sorted(set(standing.quarantined) & set(verdict.nodes)))
        return (_answer(verdict, standing) if self._is_whole else verdict).with_warnings(*warnings)

    def _inspect(self, spec: GateSpec, name: str) -> Record:
        seconds_left = max(1, self._deadline - time.monotonic())
        manifests = RunManifests(spec.model_copy(update={"timeout_seconds": seconds_left}), name)
        record = inspect(self._kube, manifests, self._say, self._folder, self._peers(spec) if spec.only else ())
        is_alone = self._own_spec.crosses_fabric and not spec.crosses_fabric
        return self._with_earlier_doubts(record) if is_alone and record.verdict.status == "passed" else record

    def _peers(self, spec: GateSpec) -> list[NodeResult]:
        """The last figures of the healthy nodes that this run leaves out."""
        run, left_out = self._before.evidence.run, {*spec.only, *self._before.verdict.suspects}
        left_out |= self._before.nodes.keys() - self._before.beside(spec.only[0])
        known = {name: own.test.result for name, own in self._before.nodes.items() if own.test and own.has_passed}
        whole = {} if run is None else run.verdict.node_results
        earlier = {name: result for name, result in whole.items() if run and name not in run.verdict.suspects}
        return [result for name, result in (earlier | known).items() if name not in left_out]

    def _with_earlier_doubts(self, alone: Record) -> Record:
        """A host that failed only beside others passes every test of its own, also when it returns as a new node."""
        ((name, result),) = alone.verdict.node_results.items()
        if name in self._before.nodes and self._before.evidence.tests.needs_partner(
            name, self._before.nodes[name].node
        ):
            found = fault("needs-partner", "it passed alone, but its fault showed only beside other nodes", name)
        elif result.gpu_uuid in self._before.evidence.tests.failed_in_pairs:
            found = fault(
                "bad-node", "its GPUs have failed in pairs, and only a run with other nodes can clear them", name
            )
        else:
            return alone
        readings = Readings([name], alone.measured, gpu_uuids={name: list(filter(None, [result.gpu_uuid]))})
        return replace(alone, verdict=verdict_of(alone.spec, [found], readings).replacing(node_results={name: result}))

    def _store_whole_run(self) -> list[Reason]:
        # An update may have stored newer settings during the run.
        self._own_spec = recorded_spec(self._kube, self._own_spec) or self._own_spec
        record, before = replace(self._record, spec=self._own_spec), self._before
        verdict, earlier = record.verdict, before.evidence.run
        if earlier and before.verdict.status == "passed" and verdict.reasons and verdict.codes <= IN_USE:
            write_record(self._kube, before.evidence.key, replace(earlier, spec=self._own_spec))
            return [reason("earlier-pass", f"The pass of {earlier.verdict.measured_at} still stands.")]
        _store_run(self._kube, before, record)
        if verdict.status == "passed" or verdict.found_a_fault:
            add_to_history(self._kube, before.evidence.key, verdict)
        return []

    def _measure_without_known_suspects(self) -> None:
        """A known suspect that spoils the all-reduce would otherwise keep every other node from passing."""
        verdict = self._record.verdict
        rest = [name for name in verdict.nodes if name not in verdict.suspects]
        is_spoilt = (
            verdict.suspects and set(verdict.suspects) <= set(self._before.verdict.suspects) and not verdict.usable
        )
        if is_spoilt and rest and self._deadline - time.monotonic() > self._spec.timeout_seconds / 4:
            self._say(f"measuring the other {len(rest)} nodes without the known suspects")
            store_tests(
                self._kube, self._own_spec, self._inspect(self._spec.narrowed_to(rest), f"{self._manifests.run}b")
            )


def _store_run(kube: Kube, before: PoolHealth, record: Record) -> None:
    """Store a run on the whole pool. If it measured nothing, a standing failure stays, and gets only the new spec."""
    evidence, verdict = before.evidence, record.verdict
    if verdict.status != "passed" and not verdict.found_a_fault:
        if evidence.run and evidence.run.verdict.found_a_fault and before.verdict.found_a_fault:
            record = replace(evidence.run, spec=record.spec)
        elif evidence.run:
            # An older release kept passes and suspects in the record that is about to be replaced.
            write_document(kube, "tested", evidence.key, read_pool_evidence(kube, before.spec).tests)
    write_record(kube, evidence.key, record)


def _answer(verdict: Verdict, standing: Verdict) -> Verdict:
    """The answer to a run on the whole pool. A failure that still stands outweighs a run that measured nothing."""
    if not standing.found_a_fault:
        return verdict
    if verdict.found_a_fault:
        return standing
    message = f"Nothing was measured now, so the failure of {standing.measured_at} still stands."
    return standing.with_warnings(
        reason("earlier-failure", " ".join([message, *(item.message for item in verdict.reasons)]))
    )


def _is_trial(spec: GateSpec, own_spec: GateSpec) -> bool:
    """Whether flags have changed what is measured. Such a run is never evidence, for or against a node."""
    spec = spec.model_copy(update={"nodes": own_spec.nodes}) if spec.only else spec
    is_same_bar = spec.bar_for(spec.nodes) == own_spec.bar_for(spec.nodes)
    return spec.measured_inputs() != own_spec.measured_inputs() or not is_same_bar
