"""Whether a recorded verdict still describes its pool."""

from gpuyard.errors import some
from gpuyard.kube.client import Kube
from gpuyard.validation import checks, inventory
from gpuyard.validation.reasons import reason
from gpuyard.validation.record import Measured, Record
from gpuyard.validation.spec import GateSpec
from gpuyard.validation.verdict import Check, Reason, Status, Suspect, Verdict


def unmeasured(spec: GateSpec, status: Status, reasons: list[Reason]) -> Verdict:
    return Verdict(
        status=status,
        reasons=reasons,
        simulated=spec.simulated,
        pool=spec.pool,
        threshold=spec.threshold.busbw if spec.threshold else None,
        threshold_source=spec.threshold.source if spec.threshold else None,
        checks=[Check(name=name, status="not-run", detail="the gate did not reach it") for name in checks.names(spec)],
    )


def found_a_fault(verdict: Verdict) -> bool:
    """As against a failure to measure at all."""
    return verdict.status == "failed" and bool(verdict.rounds or verdict.suspects)


def current_verdict(kube: Kube, record: Record, spec: GateSpec) -> Verdict:
    """The recorded verdict as it stands now. One that is out of date reads as pending.

    A pass lasts while nothing changes. A failure lasts until its hardware changes, whatever becomes of the settings.
    """
    verdict = record.verdict
    if not (verdict.status == "passed" or found_a_fault(verdict)):
        return verdict
    nodes = kube.items("/api/v1/nodes", labelSelector=spec.label_selector)
    now = Measured.of(spec, nodes)
    if verdict.status == "passed":
        # Cordoning a node is routine, and changes nothing that was measured.
        faults = [found for found in inventory.node_faults(nodes, spec) if found.reason.code != "node-cordoned"]
        changes = record.measured.changes_to(now) + [f"{found.node}: {found.reason.message}" for found in faults]
        bar = spec.bar_for(len(verdict.nodes))
        if bar and verdict.busbw and not changes and not bar.met_by(verdict.busbw):
            changes.append(f"its {verdict.busbw:g} GB/s is short of {bar.busbw:g}")
    else:
        changes = Measured(nodes=record.measured.nodes).changes_to(now)
        if left := [suspect for suspect in verdict.suspect_details if _is_untouched(suspect, record.measured, now)]:
            return verdict.model_copy(update={"suspect_details": left, "suspects": [item.node for item in left]})
    if not changes:
        return verdict
    kind = "pass" if verdict.status == "passed" else "failure"
    message = f"The {kind} of {verdict.measured_at} is out of date: {some(changes)}."
    return unmeasured(spec, "pending", [reason("stale", message)])


def _is_untouched(suspect: Suspect, then: Measured, now: Measured) -> bool:
    """A reboot says nothing of a node that must be replaced."""
    parts = ["instance"] if suspect.action == "replace" else ["instance", "boot"]
    before, after = then.nodes.get(suspect.node, {}), now.nodes.get(suspect.node)
    return after is not None and all(before.get(part) == after[part] for part in parts)
