"""Validate a pool. `pulumi up`, `gpuyard validate` and the rehearsal all come through here."""

import secrets
import shlex
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from gpuyard.kube.client import Kube, KubeError
from gpuyard.kube.lease import Lease, LeaseHeld
from gpuyard.kube.watching import Watcher
from gpuyard.validation import checks, judge
from gpuyard.validation.findings import Conclusion, conclude, fault, warning
from gpuyard.validation.inspection import Inspection, Progress, Readings
from gpuyard.validation.janitor import deleted_on_exit
from gpuyard.validation.log_files import LOG_FOLDER, save_logs
from gpuyard.validation.manifests import NAMESPACE, RUN_LABEL, RunManifests, priority_class
from gpuyard.validation.reasons import reason
from gpuyard.validation.record import Record, ensure_namespace, read_records, write_record
from gpuyard.validation.spec import GateSpec
from gpuyard.validation.stages import STAGES
from gpuyard.validation.stages.environment import note_environment
from gpuyard.validation.standing import current_verdict as current_verdict
from gpuyard.validation.standing import found_a_fault, unmeasured
from gpuyard.validation.verdict import Check, Suspect, Verdict


def validate(
    kube: Kube,
    spec: GateSpec,
    say: Progress = lambda _: None,
    log_folder: Path = LOG_FOLDER,
    *,
    own_spec: GateSpec | None = None,
) -> Verdict:
    """Always gives a verdict, and records it if the cluster can be reached.

    `own_spec` is the pool's own, where flags have changed `spec` for this one run.
    """
    manifests, own_spec, verdict = RunManifests(spec, f"nccl-{secrets.token_hex(4)}"), own_spec or spec, None
    if why := spec.skipped or spec.pending:
        verdict = unmeasured(spec, "skipped" if spec.skipped else "pending", [why])
    try:
        with ExitStack() as exits:
            ensure_namespace(kube)
            if not verdict:
                exits.enter_context(
                    Lease(kube, NAMESPACE, f"gate-{spec.pool}", manifests.labels).held(spec.timeout_seconds, say)
                )
            earlier = read_records(kube).get(spec.pool)
            standing = current_verdict(kube, earlier, own_spec) if earlier else None
            record = (
                Record(own_spec, verdict) if verdict else _measure(kube, manifests, own_spec, standing, say, log_folder)
            )
            verdict = record.verdict
            return _settle(kube, record, spec, earlier, standing)
    except LeaseHeld as error:
        return unmeasured(spec, "busy", [reason("busy", str(error))])
    except KubeError as error:
        verdict = verdict or unmeasured(spec, "failed", [reason("cluster-error", str(error))])
        verdict.warnings.append(reason("not-recorded", f"The verdict was not recorded: {error}"))
        return verdict


def _is_trial(spec: GateSpec, own_spec: GateSpec) -> bool:
    return spec.measured_inputs() != own_spec.measured_inputs() or spec.bar_for(spec.nodes) != own_spec.bar_for(
        spec.nodes
    )


def _measure(
    kube: Kube, manifests: RunManifests, own_spec: GateSpec, standing: Verdict | None, say: Progress, log_folder: Path
) -> Record:
    # An earlier pass must not outlive this run, however it ends. A failure must.
    if not (_is_trial(manifests.spec, own_spec) or (standing and found_a_fault(standing))):
        write_record(kube, Record(own_spec, unmeasured(own_spec, "pending", [reason("unfinished")])))
    record = inspect(kube, manifests, say, log_folder)
    record.spec = own_spec
    return record


def _settle(kube: Kube, new: Record, spec: GateSpec, earlier: Record | None, standing: Verdict | None) -> Verdict:
    """Record what now holds for the pool, and give this run's answer."""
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
    return verdict


def inspect(kube: Kube, manifests: RunManifests, say: Progress, log_folder: Path) -> Record:
    """Run the stages. The caller holds the pool's lease, and nothing is recorded."""
    folder = log_folder / manifests.run
    with Watcher(kube) as watcher:
        inspection = Inspection(kube, watcher, manifests, say)
        findings = inspection.findings

        def note_leftovers(error: KubeError) -> None:
            findings.append(warning("not-cleaned-up", f"The test's objects could not be deleted: {error}"))

        try:
            kube.create("/apis/scheduling.k8s.io/v1/priorityclasses", priority_class())
            with deleted_on_exit(kube, f"{RUN_LABEL}={manifests.run}", folder, note_leftovers):
                for stage in STAGES:
                    findings += list(stage.run(inspection))
                    if stage.is_needed and inspection.faults:
                        note_environment(inspection)
                        break
        except KubeError as error:
            findings.append(fault("cluster-error", str(error)))
        finally:
            is_saved = _keep_logs(inspection, folder)
    verdict = _verdict(inspection)
    verdict.logs = str(folder) if is_saved else None
    return Record(manifests.spec, verdict, inspection.readings.measured, inspection.rounds.logs)


def _keep_logs(inspection: Inspection, folder: Path) -> bool:
    try:
        if inspection.rounds.logs:
            save_logs(inspection.rounds.logs, folder)
    except OSError as error:
        inspection.findings.append(warning("logs-not-saved", f"{folder} cannot be written: {error.strerror}."))
        return False
    return bool(inspection.rounds.logs)


def _verdict(inspection: Inspection) -> Verdict:
    spec, readings = inspection.spec, inspection.readings
    conclusion = conclude(inspection.findings, max(spec.nodes, len(readings.nodes)))
    verdict = unmeasured(spec, conclusion.status, conclusion.reasons)
    known = dict(readings.checks)
    if inspection.groups and conclusion.status in ("passed", "failed"):
        known |= {name: Check(name=name, status=conclusion.status) for name in checks.OF_THE_RUN}
    verdict.checks = [known.get(check.name, check) for check in verdict.checks]
    verdict.warnings, verdict.nodes, verdict.placement = conclusion.warnings, readings.nodes, readings.placement
    verdict.suspects = sorted(conclusion.against)
    verdict.suspect_details = [_suspect(node, conclusion, readings, spec) for node in verdict.suspects]
    verdict.pairs, verdict.node_results, verdict.environment = (
        readings.pairs,
        readings.node_results,
        readings.environment,
    )
    verdict.rounds = max((pair.round for pair in readings.pairs), default=int(bool(inspection.groups)))
    verdict.rail_busbw, verdict.fingerprint = readings.rail_busbw, readings.measured.fingerprint
    verdict.measured_at = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    if readings.run:
        judge.describe_measurement(verdict, readings.run, len(inspection.groups[0].nodes), spec.published)
    if verdict.status == "passed" and (missed := [check.name for check in verdict.checks if check.status == "not-run"]):
        message = f"These checks were not run, and the pass says nothing about them: {', '.join(missed)}."
        verdict.warnings.append(reason("checks-not-run", message))
    return verdict


def _suspect(node: str, conclusion: Conclusion, readings: Readings, spec: GateSpec) -> Suspect:
    instance = readings.measured.nodes.get(node, {}).get("instance", "").rpartition("/")[2]

    def filled(command: str) -> str:
        return command.replace("{node}", shlex.quote(node)).replace("{instance_id}", shlex.quote(instance))

    return Suspect(
        node=node,
        instance_id=instance,
        evidence=conclusion.against[node][0].reason.message,
        action=conclusion.action(node),
        replace_command=filled(spec.replace_command),
        reboot_command=filled(spec.reboot_command),
        codes=list(dict.fromkeys(found.reason.code for found in conclusion.against[node])),
        gpu_uuids=readings.gpu_uuids.get(node, []),
    )
