"""Whether a recorded verdict still describes its pool."""

from gpuyard.errors import some
from gpuyard.kube.client import Kube
from gpuyard.validation.model.reasons import reason
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Check, Reason, Status, Suspect, Verdict
from gpuyard.validation.nodes.recipe_checks import names
from gpuyard.validation.nodes.status import node_faults
from gpuyard.validation.records.config_maps import Measured, Record


def unmeasured(spec: GateSpec, status: Status, reasons: list[Reason]) -> Verdict:
    return Verdict(
        status=status,
        reasons=reasons,
        simulated=spec.simulated,
        pool=spec.pool,
        threshold=spec.threshold.busbw if spec.threshold else None,
        threshold_source=spec.threshold.source if spec.threshold else None,
        checks=[Check(name=name, status="not-run", detail="the gate did not reach it") for name in names(spec)],
    )


def found_a_fault(verdict: Verdict) -> bool:
    """Whether the gate found something wrong with the pool, as opposed to failing to measure it."""
    return verdict.status == "failed" and bool(verdict.rounds or verdict.suspects)


def current_verdict(kube: Kube, record: Record, spec: GateSpec) -> Verdict:
    """The recorded verdict as it stands now. A verdict that is out of date reads as pending.

    A pass lasts while nothing changes. A failure lasts until its hardware changes, whatever becomes of the settings.
    """
    verdict = record.verdict
    if not (verdict.status == "passed" or found_a_fault(verdict)):
        return verdict
    nodes = kube.items("/api/v1/nodes", labelSelector=spec.label_selector)
    now = Measured.of(spec, nodes)
    if verdict.status == "passed":
        # Cordoning a node is routine, and changes nothing that was measured.
        faults = [found for found in node_faults(nodes, spec) if found.reason.code != "node-cordoned"]
        changes = record.measured.changes_to(now) + [f"{found.node}: {found.reason.message}" for found in faults]
        bar = spec.bar_for(len(verdict.nodes))
        if bar and verdict.busbw and not changes and not bar.met_by(verdict.busbw):
            changes.append(f"its {verdict.busbw:g} GB/s is short of {bar.busbw:g}")
    else:
        changes = Measured(nodes=record.measured.nodes).changes_to(now)
        if left := [suspect for suspect in verdict.suspect_details if _is_untouched(suspect, record.measured, now)]:
            names, then = [item.node for item in left], record.measured.nodes
            usable = [node for node in verdict.usable if node in now.nodes and now.nodes[node] == then.get(node)]
            return verdict.model_copy(update={"suspect_details": left, "suspects": names, "usable": usable})
    if not changes:
        return verdict
    kind = "pass" if verdict.status == "passed" else "failure"
    message = f"The {kind} of {verdict.measured_at} is out of date: {some(changes)}."
    return unmeasured(spec, "pending", [reason("stale", message)])


def standing_verdict(kube: Kube, spec: GateSpec, record: Record | None) -> Verdict:
    """As `current_verdict`, for a pool that may have no record."""
    return current_verdict(kube, record, spec) if record else unmeasured(spec, "pending", [reason("no-record")])


def needs_a_partner(verdict: Verdict) -> set[str]:
    """The suspects that passed every test of their own, and failed in pairs."""
    return {suspect.node for suspect in verdict.suspect_details if set(suspect.codes) <= {"bad-node"}}


def add_suspects(verdict: Verdict, suspects: list[Suspect], reasons: list[Reason]) -> None:
    verdict.suspect_details += [item for item in suspects if item.node not in verdict.suspects]
    verdict.suspects = sorted(item.node for item in verdict.suspect_details)
    verdict.reasons += [item for item in reasons if item not in verdict.reasons]


def amended(earlier: Record | None, standing: Verdict | None, partial: Record) -> Record | None:
    """The pool's record after a run on some of its nodes, or None if unchanged. The result is never a pass."""
    found, spec = partial.verdict, partial.spec
    old = standing.suspect_details if standing else []
    cleared = set(found.nodes if found.status == "passed" else found.usable)
    cleared -= needs_a_partner(standing) if standing and len(found.nodes) == 1 else set()
    kept = [suspect for suspect in old if suspect.node not in {*cleared, *found.suspects}]
    if kept == old and not found.suspects:
        return None
    details = sorted([*kept, *found.suspect_details], key=lambda suspect: suspect.node)
    if not details:
        message = f"{some(sorted(cleared))} has passed since the pool failed, and the whole pool has not been measured."
        return Record(spec, unmeasured(spec, "pending", [reason("stale", message)]))
    has_failed = standing is not None and found_a_fault(standing)
    verdict = (standing if standing and has_failed else unmeasured(spec, "failed", [])).model_copy(deep=True)
    was_usable = [] if standing is None else standing.nodes if standing.status == "passed" else standing.usable
    verdict.suspect_details, verdict.suspects = details, [suspect.node for suspect in details]
    verdict.reasons += [item for item in found.reasons if item not in verdict.reasons]
    verdict.usable = [node for node in was_usable if node not in verdict.suspects]
    verdict.quarantined = sorted({*verdict.quarantined, *found.quarantined} - cleared)
    verdict.measured_at, verdict.logs = found.measured_at, found.logs or verdict.logs
    before = earlier or Record(spec, verdict)
    verdict.environment = found.environment or before.verdict.environment
    verdict.node_results = before.verdict.node_results | found.node_results
    measured = Measured(inputs=before.measured.inputs, nodes=before.measured.nodes | partial.measured.nodes)
    verdict.nodes = sorted({*(verdict.nodes or (standing.nodes if standing else ())), *found.nodes})
    return Record(spec, verdict, measured, before.logs | partial.logs)


def _is_untouched(suspect: Suspect, then: Measured, now: Measured) -> bool:
    """Whether the suspect is still unrepaired. A reboot does not count for a node that must be replaced."""
    parts = ["instance"] if suspect.action == "replace" else ["instance", "boot"]
    before, after = then.nodes.get(suspect.node, {}), now.nodes.get(suspect.node)
    return after is not None and all(before.get(part) == after[part] for part in parts)
