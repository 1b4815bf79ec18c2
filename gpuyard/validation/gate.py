"""Validate a pool, or some of its nodes. `pulumi up`, the commands and the rehearsal all come through here."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gpuyard.errors import GpuyardError
from gpuyard.kube.client import Kube, KubeError, Object
from gpuyard.kube.lease import Lease, LeaseTaken
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.validation.model.findings import fault
from gpuyard.validation.model.reasons import reason
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import NodeResult, Verdict
from gpuyard.validation.nodes import quarantine
from gpuyard.validation.nodes.status import identity, pool_nodes
from gpuyard.validation.records.config_maps import Record, ensure_namespace, read_records, write_record
from gpuyard.validation.records.current_verdict import (
    add_suspects,
    amended,
    current_verdict,
    found_a_fault,
    needs_a_partner,
    unmeasured,
)
from gpuyard.validation.records.node_tests import hosts_that_failed_in_pairs, last_tests, note_tests, passed_nodes
from gpuyard.validation.records.trend import add_to_history
from gpuyard.validation.stages.context import Progress, Readings
from gpuyard.validation.stages.run_stages import inspect, new_run, verdict_of
from gpuyard.validation.test_pods.log_files import LOG_FOLDER
from gpuyard.validation.test_pods.manifests import RunManifests


def validate(
    kube: Kube,
    spec: GateSpec,
    say: Progress = lambda _: None,
    log_folder: Path = LOG_FOLDER,
    *,
    own_spec: GateSpec | None = None,
) -> Verdict:
    """Test the pool. Always returns a verdict, and records that verdict if the cluster can be reached.

    Pass the pool's unchanged spec as `own_spec` if flags or `narrowed_to` have changed `spec` for this run.
    """
    manifests, own_spec, verdict = new_run(spec), own_spec or spec, None
    if why := spec.skipped or spec.pending:
        verdict = unmeasured(spec, "skipped" if spec.skipped else "pending", [why])
    try:
        with ExitStack() as exits:
            ensure_namespace(kube)
            if not verdict:
                exits.enter_context(turn_at(kube, manifests, say))
            earlier = read_records(kube).get(spec.pool)
            standing = current_verdict(kube, earlier, own_spec) if earlier else None
            if verdict:
                return _settle(kube, Record(own_spec, verdict), spec, earlier, standing)
            record = _measure(kube, manifests, own_spec, earlier, standing, say, log_folder)
            verdict = record.verdict
            if spec.only:
                if verdict.suspects or not _is_trial(spec, own_spec):
                    amend(kube, earlier, standing, record)
                return verdict
            return _settle(kube, record, spec, earlier, standing)
    except LeaseTaken as error:
        return unmeasured(spec, "busy", [reason("busy", str(error))])
    except GpuyardError as error:
        verdict = verdict or unmeasured(spec, "failed", [reason("cluster-error", str(error))])
        verdict.warnings.append(reason("not-recorded", f"The verdict was not recorded: {error}"))
        return verdict


@contextmanager
def turn_at(kube: Kube, manifests: RunManifests, say: Progress) -> Iterator[None]:
    """Lock the pool, so that only one run at a time uses its GPUs or writes its record."""
    spec = manifests.spec
    with Lease(kube, GATE_NAMESPACE, f"gate-{spec.pool}", manifests.labels).locked(spec.timeout_seconds, say):
        yield


def amend(kube: Kube, earlier: Record | None, standing: Verdict | None, partial: Record) -> None:
    """Record what was found on some of a pool's nodes."""
    if record := amended(earlier, standing, partial):
        write_record(kube, record)


def _is_trial(spec: GateSpec, own_spec: GateSpec) -> bool:
    spec = spec.model_copy(update={"nodes": own_spec.nodes}) if spec.only else spec
    is_same_bar = spec.bar_for(spec.nodes) == own_spec.bar_for(spec.nodes)
    return spec.measured_inputs() != own_spec.measured_inputs() or not is_same_bar


def _measure(
    kube: Kube,
    manifests: RunManifests,
    own_spec: GateSpec,
    earlier: Record | None,
    standing: Verdict | None,
    say: Progress,
    log_folder: Path,
) -> Record:
    spec, is_trial = manifests.spec, _is_trial(manifests.spec, own_spec)
    # An earlier pass must not outlive this run, however the run ends. An earlier failure must stay on record.
    if not (is_trial or spec.only or (standing and found_a_fault(standing))):
        write_record(kube, Record(own_spec, unmeasured(own_spec, "pending", [reason("unfinished")])))
    nodes = pool_nodes(kube, spec)
    quarantined = {name for name in spec.only or nodes if name in nodes and quarantine.is_quarantined(nodes[name])}
    for name in quarantined if spec.quarantines else ():
        quarantine.cordon_instead(kube, nodes[name])
    record = inspect(kube, manifests, say, log_folder, _peers(kube, spec, earlier, nodes) if spec.only else ())
    if len(spec.only) == 1 and record.verdict.status == "passed":
        record.verdict = _unless_doubted(kube, record)
    record.spec, verdict = own_spec, record.verdict
    rest = [name for name in verdict.nodes if name not in verdict.suspects]
    if verdict.suspects and rest and set(verdict.suspects) <= quarantined and not (verdict.usable or spec.only):
        say(f"measuring the other {len(rest)} nodes without the quarantined")
        second = inspect(kube, RunManifests(spec.narrowed_to(rest), manifests.run + "b"), say, log_folder)
        note_tests(kube, earlier, second, nodes)
        _add_usable_nodes(record, second)
    if standing and found_a_fault(verdict) and not spec.only:
        _keep_unseen_suspects(verdict, standing)
    # A node that failed only beside others is not cleared by a test of its own.
    barred = needs_a_partner(standing) if standing and len(spec.only) == 1 else set()
    try:
        _mark_nodes(kube, spec, earlier, record, set() if is_trial else set(passed_nodes(verdict)) - barred)
    except KubeError as error:
        verdict.warnings.append(reason("not-marked", f"The nodes' taints could not be brought up to date: {error}"))
    return record


def _add_usable_nodes(record: Record, without_suspects: Record) -> None:
    verdict, second = record.verdict, without_suspects.verdict
    verdict.usable, record.logs = passed_nodes(second), record.logs | without_suspects.logs
    verdict.node_results |= second.node_results
    if found_a_fault(second):
        add_suspects(verdict, second.suspect_details, second.reasons)


def _keep_unseen_suspects(verdict: Verdict, standing: Verdict) -> None:
    """Carry over the earlier suspects that this run did not test, since it may have stopped early."""
    unseen = [item for item in standing.suspect_details if item.node not in verdict.node_results]
    codes = {code for item in unseen for code in item.codes}
    add_suspects(verdict, unseen, [item for item in standing.reasons if item.code in codes])


def _unless_doubted(kube: Kube, alone: Record) -> Verdict:
    """Fail a single-node pass if the same host has failed in pairs, even under another node name."""
    ((node, result),) = alone.verdict.node_results.items()
    if not result.gpu_uuid or result.gpu_uuid not in hosts_that_failed_in_pairs(kube, alone.spec.pool):
        return alone.verdict
    found = fault("bad-node", "its GPUs have failed in pairs, and only a run with other nodes can clear them", node)
    return verdict_of(alone.spec, [found], Readings([node], alone.measured, gpu_uuids={node: [result.gpu_uuid]}))


def _peers(kube: Kube, spec: GateSpec, record: Record | None, nodes: Mapping[str, Object]) -> list[NodeResult]:
    known = {name: test.result for name, test in last_tests(kube, spec.pool, record, nodes).items()}
    left_out = {*spec.only, *(record.verdict.suspects if record else ())}
    return [
        result
        for name, result in ((record.verdict.node_results if record else {}) | known).items()
        if name not in left_out
    ]


def _mark_nodes(kube: Kube, spec: GateSpec, earlier: Record | None, record: Record, cleared: set[str]) -> None:
    verdict, nodes = record.verdict, pool_nodes(kube, spec)
    for name, measured in record.measured.nodes.items() if spec.quarantines or spec.holds_untested else ():
        if name not in nodes or identity(nodes[name])["instance"] != measured["instance"]:
            continue
        if name in cleared:
            quarantine.release(kube, nodes[name])
        elif name in verdict.suspects or quarantine.is_quarantined(nodes[name]):
            quarantine.quarantine(kube, nodes[name])
            verdict.quarantined.append(name)
    if verdict.suspects or cleared == set(passed_nodes(verdict)):
        note_tests(kube, earlier, record, nodes)


def _settle(kube: Kube, new: Record, spec: GateSpec, earlier: Record | None, standing: Verdict | None) -> Verdict:
    """Decide whether the new verdict replaces the recorded verdict, and return the verdict to report for this run."""
    verdict = new.verdict
    has_measured = verdict.status == "passed" or found_a_fault(verdict)
    if standing and found_a_fault(standing) and not has_measured:
        if verdict.status == "skipped":
            return verdict
        message = f"Nothing was measured now, so the failure of {standing.measured_at} still stands."
        because = [reason("earlier-failure", " ".join([message, *(item.message for item in verdict.reasons)]))]
        return standing.model_copy(update={"warnings": [*standing.warnings, *because]})
    if _is_trial(spec, new.spec) and not verdict.suspects:
        verdict.warnings.append(reason("trial-run"))
    elif earlier and standing and (standing.status, verdict.status) == ("passed", "busy") and not new.logs:
        verdict.warnings.append(reason("earlier-pass", f"The pass of {standing.measured_at} still stands."))
        write_record(kube, earlier)
    else:
        write_record(kube, new)
        if has_measured:
            add_to_history(kube, spec.pool, verdict)
    return verdict
