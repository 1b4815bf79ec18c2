"""Derive each node's health and the pool's verdict from the stored evidence, the live nodes and the time.

`assess` is a pure function. Every command and `pulumi up` get their answer from it, so they cannot disagree.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property

from gpuyard.errors import some
from gpuyard.kube.client import Kube, Object, condition, is_ready
from gpuyard.support import clock
from gpuyard.validation.model.findings import GateFinding
from gpuyard.validation.model.reasons import reason
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Rack, Reason, Suspect, Verdict
from gpuyard.validation.nodes.quarantine import STARTED_AT, has_hold_taint, is_cordoned, is_quarantined
from gpuyard.validation.nodes.status import STATUS_FAULTS, count_fault, identity, node_faults, pool_nodes
from gpuyard.validation.records.config_maps import PoolEvidence, read_pool_evidence
from gpuyard.validation.records.node_tests import NodeTest
from gpuyard.validation.records.pool_run import Measured, Record, unmeasured

SILENCE = timedelta(minutes=10)
"""A node that is only rebooting, or being replaced, is silent for less time than this."""
_RETRY, _RETRY_POOL, _RETRY_SUSPECT = timedelta(minutes=15), timedelta(hours=1), timedelta(hours=6)
_OWNERS_DOING = {
    "node-cordoned": "Somebody has cordoned it, and may be working on it. Uncordon it to have it tested and repaired.",
    "gpus-shared": "Its GPUs are time-sliced or split with MIG, so it cannot be tested.",
    "driver-upgrading": "Its driver is being upgraded.",
}


@dataclass(frozen=True)
class NodeHealth:
    node: Object
    test: NodeTest | None
    """The node's last test, if that still applies to this instance and boot."""
    faults: list[GateFinding]
    """What the node's status shows now."""
    set_aside: str
    """Why the node must be neither tested, blamed nor repaired now. Empty for most nodes."""
    was_just_tried: bool
    """Whether a recent run decided nothing about the node."""
    is_due: bool
    """Whether the watch should test the node once it is idle."""

    @property
    def suspect(self) -> Suspect | None:
        return self.test.suspect if self.test else None

    @property
    def has_passed(self) -> bool:
        return self.test is not None and self.test.outcome == "passed"

    @property
    def shares_gpus(self) -> bool:
        return self.set_aside == _OWNERS_DOING["gpus-shared"]

    @property
    def seems_recovered(self) -> bool:
        return self.test is not None and _seems_recovered(self.test, self.faults)


@dataclass(frozen=True)
class PoolHealth:
    spec: GateSpec
    evidence: PoolEvidence
    nodes: Mapping[str, NodeHealth]
    verdict: Verdict
    now: datetime

    @cached_property
    def objects(self) -> dict[str, Object]:
        return {name: own.node for name, own in self.nodes.items()}

    @property
    def is_overdue(self) -> bool:
        """Whether the pool has been short of nodes for longer than `validation.nodeWait`."""
        return len(self.nodes) < self.spec.nodes and _is_overdue(self.spec, self.evidence, self.now)

    @property
    def is_test_due(self) -> bool:
        """Whether a watch has anything to test. It does not wait for a node that is still starting."""
        verdict, nodes = self.verdict, self.nodes.values()
        is_unexplained = verdict.found_a_fault and not (verdict.suspects or any(own.was_just_tried for own in nodes))
        is_old = _age(verdict.measured_at, self.now) > _RETRY_POOL
        return (is_unexplained and is_old) or any(own.is_due and not own.faults for own in nodes)

    @cached_property
    def has_two_sides(self) -> bool:
        """Whether the pool is halfway through a roll, and a job that spanned its two node groups could not work."""
        if (roll := self.spec.roll) is None:
            return False
        drivers = [(roll.is_old(node), identity(node)["driver"].partition(".")[0]) for node in self.objects.values()]
        old, new = ({branch for is_old, branch in drivers if branch and is_old == side} for side in (True, False))
        return roll.is_apart or bool(old and new and old != new)

    def beside(self, name: str) -> set[str]:
        """The nodes that can run a job, or a test, together with this node."""
        roll, objects = self.spec.roll, self.objects
        if not (roll and self.has_two_sides and name in objects):
            return set(objects)
        return {other for other, node in objects.items() if roll.is_old(node) == roll.is_old(objects[name])}

    def rack_of(self, name: str) -> str:
        """Empty in a pool without racks."""
        return self.spec.racks.of(self.objects[name]) if self.spec.racks and name in self.objects else ""

    def lacking_a_partner(self, names: Collection[str]) -> list[str]:
        """The suspects among several nodes that a run on these could wrongly clear, being alone in their racks."""
        together, sizes = Counter(map(self.rack_of, names)), Counter(map(self.rack_of, self.nodes))
        alone = (
            name for name in names if len(names) > 1 and together[self.rack_of(name)] == 1 < sizes[self.rack_of(name)]
        )
        return [name for name in alone if self.evidence.tests.needs_partner(name, self.objects[name])]

    def has_had_time_to_start(self, node: Object) -> bool:
        metadata, ready_since = node["metadata"], condition(node, "Ready").get("lastTransitionTime")
        moments = metadata.get("creationTimestamp"), ready_since, metadata.get("annotations", {}).get(STARTED_AT)
        is_old = all(_age(moment, self.now).total_seconds() > self.spec.node_wait_seconds for moment in moments)
        return is_old and not self.is_driver_held_off(node)

    def is_driver_held_off(self, node: Object) -> bool:
        return self.spec.holds_by_cordon and has_hold_taint(node)

    @property
    def long_silent(self) -> set[str]:
        return {name for name, node in self.objects.items() if not is_ready(node) and not self._just_changed(node)}

    @property
    def is_silence_shared(self) -> bool:
        """Whether most nodes are silent, or have only just come back. The cause is then not in any one node."""
        affected = sum(not is_ready(node) or self._just_changed(node) for node in self.objects.values())
        return affected > max(1, len(self.nodes) / 2)

    def _just_changed(self, node: Object) -> bool:
        return _age(condition(node, "Ready").get("lastTransitionTime"), self.now) < SILENCE


def read_health(kube: Kube, spec: GateSpec) -> PoolHealth:
    # Evidence is written before the taints that follow from it. In this order, no taint is seen without its evidence.
    nodes = pool_nodes(kube, spec)
    return assess(spec, read_pool_evidence(kube, spec), nodes, clock.now())


def assess(spec: GateSpec, evidence: PoolEvidence, nodes: Mapping[str, Object], now: datetime) -> PoolHealth:
    tests, tried = evidence.tests.current(nodes), evidence.tests.inconclusive_at
    health = {
        name: _node_health(node, spec, tests.get(name), tried.get(name), now) for name, node in sorted(nodes.items())
    }
    verdict = _with_failed_nodes(_standing_verdict(spec, evidence.run, health), spec, evidence.run, health)
    if len(nodes) < spec.nodes and not spec.skipped and (nodes or not spec.pending):
        missing = reason("missing-node", f"Only {len(nodes)} of {spec.nodes} nodes are in the cluster.")
        status = "failed" if _is_overdue(spec, evidence, now) or verdict.status == "failed" else "pending"
        verdict = verdict.replacing(
            status=status, reasons=[missing] * ("missing-node" not in verdict.codes) + verdict.reasons
        )
    quarantined = [name for name, own in health.items() if is_quarantined(own.node)]
    return PoolHealth(spec, evidence, health, verdict.replacing(quarantined=quarantined), now)


def _is_overdue(spec: GateSpec, evidence: PoolEvidence, now: datetime) -> bool:
    since = evidence.tests.short_since
    return since is not None and _age(since, now).total_seconds() >= spec.node_wait_seconds


def _node_health(node: Object, spec: GateSpec, test: NodeTest | None, tried: str | None, now: datetime) -> NodeHealth:
    if spec.roll and spec.roll.changes_hardware and spec.roll.is_old(node):
        why = "It has the instance type that a roll is replacing, so the pool's test does not fit it."
        return NodeHealth(node, test, [], why, was_just_tried=False, is_due=False)
    found = node_faults([node], spec)
    codes = ["node-cordoned"] * is_cordoned(node) + [item.reason.code for item in found]
    set_aside = next(filter(None, map(_OWNERS_DOING.get, codes)), "")
    faults = [item for item in found if item.reason.code not in ("node-cordoned", "gpus-shared")]
    was_just_tried = test is not None and _age(tried, now) < _RETRY
    if test is None:
        is_due = True
    elif test.suspect is None:
        is_due = test.outcome == "undecided" and _age(test.at, now) > _RETRY
    else:
        # A suspect may recover, or be mended by hand, so it is tried again now and then.
        is_old = _age(test.at, now) > (_RETRY if test.suspect.action == "none" else _RETRY_SUSPECT)
        is_due = not faults and (is_old or _seems_recovered(test, faults) or test.boot != identity(node)["boot"])
    return NodeHealth(node, test, faults, set_aside, was_just_tried, is_due and not (set_aside or was_just_tried))


def _seems_recovered(test: NodeTest, faults: list[GateFinding]) -> bool:
    """Whether the node's status was the only evidence against it, and no longer shows a fault."""
    codes = set(test.suspect.codes) if test.suspect else set()
    return bool(codes) and codes <= STATUS_FAULTS and not test.was_measured and not faults


def _standing_verdict(spec: GateSpec, run: Record | None, nodes: Mapping[str, NodeHealth]) -> Verdict:
    """The verdict of the last run on the whole pool, or `pending` if that verdict is out of date."""
    if run is None:
        return unmeasured(spec, "pending", [reason("no-record")])
    verdict = run.verdict
    if verdict.status not in ("passed", "failed") or not (changes := _changes_since(run, spec, nodes)):
        return verdict
    kind = "pass" if verdict.status == "passed" else "failure"
    message = f"The {kind} of {verdict.measured_at} is out of date: {some(changes)}."
    return unmeasured(spec, "pending", [reason("stale", message)])


def _changes_since(run: Record, spec: GateSpec, nodes: Mapping[str, NodeHealth]) -> list[str]:
    """A pass lasts while nothing changes. A failure lasts until its hardware changes, whatever the settings become."""
    verdict, objects = run.verdict, [own.node for own in nodes.values()]
    now = Measured.of(spec, objects)
    if verdict.status == "passed":
        changes = run.measured.changes_to(now)
        changes += [f"{name}: {found.reason.message}" for name, own in nodes.items() for found in own.faults]
        changes += [] if changes else [f"{name} has no test" for name, own in nodes.items() if own.test is None]
        bar = spec.bar_for(len(verdict.nodes))
        if bar and verdict.busbw and not changes and not bar.met_by(verdict.busbw):
            changes.append(f"its {verdict.busbw:g} GB/s is short of {bar.busbw:g}")
        return changes
    changes = Measured(nodes=run.measured.nodes).changes_to(now) if run.measured.nodes else []
    if verdict.suspects:
        still_failing = (own.suspect for name, own in nodes.items() if name in verdict.suspects)
        instances = {item.instance_id for item in verdict.suspect_details}
        if any(suspect and suspect.instance_id in instances for suspect in still_failing):
            return []
        return changes or [f"{some(verdict.suspects)} has passed since, and the whole pool has not been measured"]
    is_from_status = verdict.codes <= {*STATUS_FAULTS, *_OWNERS_DOING, "missing-node", "extra-node", "common-fault"}
    if is_from_status and not (verdict.rounds or count_fault(objects, spec) or node_faults(objects, spec)):
        return changes or ["the nodes no longer show that fault"]
    return changes


def _with_failed_nodes(
    standing: Verdict, spec: GateSpec, run: Record | None, nodes: Mapping[str, NodeHealth]
) -> Verdict:
    """Any node that has failed makes the pool fail, whichever run found the fault."""
    tests = {name: own.test for name, own in nodes.items() if own.test}
    failed = [test for test in tests.values() if test.suspect or test.group_failure]
    if not failed:
        return standing
    suspects, last = [test.suspect for test in failed if test.suspect], max(failed, key=lambda test: test.at)
    base = standing if standing.status == "failed" else unmeasured(spec, "failed", [])
    explained = {(item.node, *item.codes) for item in base.suspect_details}
    reasons = _reasons_of([item for item in suspects if (item.node, *item.codes) not in explained])
    reasons += [item for test in failed for item in test.group_failure]
    # A pass from before the pool's last failure says nothing of the pool since.
    since = standing.measured_at or "" if standing.found_a_fault else ""
    return base.replacing(
        reasons=list(dict.fromkeys([*base.reasons, *reasons])),
        nodes=list(nodes),
        suspects=[item.node for item in suspects],
        suspect_details=suspects,
        usable=[name for name, test in tests.items() if test.outcome == "passed" and test.at >= since],
        rounds=base.rounds or int(any(test.was_measured for test in failed)),
        node_results=base.node_results | {name: test.result for name, test in tests.items() if test.was_measured},
        environment=run.verdict.environment if run else {},
        racks=base.racks or _unmeasured_racks(spec, nodes),
        measured_at=max(last.at, base.measured_at or ""),
        logs=base.logs or last.logs,
    )


def _unmeasured_racks(spec: GateSpec, nodes: Mapping[str, NodeHealth]) -> list[Rack]:
    members = spec.racks.members(own.node for own in nodes.values()) if spec.racks else {}
    return [Rack(name=name, nodes=own) for name, own in members.items()]


def _reasons_of(suspects: list[Suspect]) -> list[Reason]:
    by_code = defaultdict(list)
    for item in suspects:
        by_code[next(iter(item.codes), "bad-node")].append(f"{item.node}: {item.evidence.rstrip('.')}")
    return [reason(code, f"{some(details, 3)}.") for code, details in by_code.items()]


def _age(moment: str | None, now: datetime) -> timedelta:
    """A moment that is not known counts as long ago."""
    return now - (datetime.fromisoformat(moment) if moment else datetime.min.replace(tzinfo=UTC))
