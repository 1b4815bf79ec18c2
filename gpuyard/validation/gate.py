"""Validate a pool. `pulumi up`, `gpuyard validate` and the rehearsal all come through here."""

import secrets
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from gpuyard.errors import some
from gpuyard.kube.client import Kube, KubeError
from gpuyard.kube.watching import Watcher
from gpuyard.validation import checks, manifests
from gpuyard.validation.examination import Examination, Progress
from gpuyard.validation.janitor import deleted_on_exit
from gpuyard.validation.log_files import LOG_FOLDER, save_logs
from gpuyard.validation.record import Record, read_records, staleness, write_record
from gpuyard.validation.spec import GateSpec
from gpuyard.validation.verdict import Check, Reason, Status, Verdict

_UNFINISHED = Reason(
    code="unfinished", message="A validation is running, or was interrupted.", remedy="Validate again."
)


def validate(kube: Kube, spec: GateSpec, say: Progress = lambda _: None, log_folder: Path = LOG_FOLDER) -> Verdict:
    """Always gives a verdict, and records it if the cluster can be reached."""
    earlier = None
    if reason := spec.skipped or spec.pending:
        record = Record(spec, _unmeasured(spec, "skipped" if spec.skipped else "pending", [reason]))
    else:
        with suppress(KubeError):  # The examination reports it.
            earlier = read_records(kube).get(spec.pool)
        record = _examine(kube, spec, say, log_folder)
    try:
        write_record(kube, _still_standing(kube, earlier, record) or record)
    except KubeError as error:
        record.verdict.warnings.append(Reason(code="not-recorded", message=f"The verdict was not recorded: {error}"))
    return record.verdict


def current_verdict(kube: Kube, record: Record, spec: GateSpec) -> Verdict:
    """The recorded verdict as it stands now. A pass that is out of date reads as pending."""
    if record.verdict.status == "passed" and (changes := staleness(kube, record, spec)):
        message = f"The pass of {record.verdict.measured_at} is out of date: {some(changes)}."
        return _unmeasured(spec, "pending", [Reason(code="stale", message=message, remedy="Validate again.")])
    return record.verdict


def _still_standing(kube: Kube, earlier: Record | None, new: Record) -> Record | None:
    """Finding the GPUs busy measures nothing, so it does not undo a pass."""
    if not (earlier and new.verdict.status == "busy" and not new.logs):
        return None
    if current_verdict(kube, earlier, new.spec).status != "passed":
        return None
    message = f"The pass of {earlier.verdict.measured_at} still stands."
    new.verdict.warnings.append(Reason(code="earlier-pass", message=message))
    return earlier


def _unmeasured(spec: GateSpec, status: Status, reasons: list[Reason]) -> Verdict:
    return Verdict(
        status=status,
        reasons=reasons,
        simulated=spec.simulated,
        pool=spec.pool,
        threshold=spec.threshold.busbw if spec.threshold else None,
        threshold_source=spec.threshold.source if spec.threshold else None,
        checks=[Check(name=name, status="not-run", detail="the gate did not reach it") for name in checks.names(spec)],
    )


def _examine(kube: Kube, spec: GateSpec, say: Progress, log_folder: Path) -> Record:
    run = manifests.RunManifests(spec, f"nccl-{secrets.token_hex(4)}")
    verdict = _unmeasured(spec, "failed", [])
    with Watcher(kube) as watcher:
        examination = Examination(kube, watcher, run, verdict, say)
        try:
            # From here on, an earlier pass must not stand, however this run ends.
            write_record(kube, Record(spec, _unmeasured(spec, "pending", [_UNFINISHED])))
            kube.create("/apis/scheduling.k8s.io/v1/priorityclasses", manifests.priority_class())
            with deleted_on_exit(kube, f"{manifests.RUN_LABEL}={run.run}", log_folder / run.run):
                examination.run()
        except KubeError as error:
            remedy = "Check the credentials and the route to the cluster's endpoint, and validate again."
            verdict.status = "failed"
            verdict.reasons.append(Reason(code="cluster-error", message=str(error), remedy=remedy))
        finally:
            _keep_logs(examination.rounds.logs, log_folder / run.run, verdict)
    verdict.fingerprint = examination.measured.fingerprint
    verdict.measured_at = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    if verdict.status == "passed" and (missed := [check.name for check in verdict.checks if check.status == "not-run"]):
        message = f"These checks were not run, and the pass says nothing about them: {', '.join(missed)}."
        verdict.warnings.append(Reason(code="checks-not-run", message=message))
    return Record(spec, verdict, examination.measured, examination.rounds.logs)


def _keep_logs(logs: dict[str, str], folder: Path, verdict: Verdict) -> None:
    if not logs:
        return
    try:
        save_logs(logs, folder)
        verdict.logs = str(folder)
    except OSError as error:
        verdict.warnings.append(Reason(code="logs-not-saved", message=f"{folder} cannot be written: {error.strerror}."))
