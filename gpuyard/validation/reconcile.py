"""Make the nodes' taints match their health. It is safe to do this at any time, from any command."""

from gpuyard.kube.client import Kube, KubeError, Object, labels_of
from gpuyard.support.timestamps import rfc3339
from gpuyard.validation.health import NodeHealth, PoolHealth, read_health
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.nodes.quarantine import (
    STARTED_AT,
    TRIES,
    cordon_marks,
    marks_of,
    marks_patch,
    takes_jobs,
    try_patch,
)
from gpuyard.validation.nodes.status import pool_nodes
from gpuyard.validation.records.config_maps import delete_record, read_records, record_key


def patches(health: PoolHealth) -> dict[str, Object]:
    """By node, the patch that corrects the node's taints. A pure function."""
    others = [selector.items() for selector in health.evidence.outranked_by]
    ours = {
        name: own for name, own in health.nodes.items() if not any(it <= labels_of(own.node).items() for it in others)
    }
    closed = _closed_side(health)
    wanted = {name: patch for name, own in ours.items() if (patch := _patch(own, health.spec, name in closed))}
    for name in (name for name in wanted if health.is_driver_held_off(health.objects[name])):
        wanted[name]["metadata"]["annotations"][STARTED_AT] = rfc3339(health.now)
    return wanted


def _patch(health: NodeHealth, spec: GateSpec, stays_held: bool) -> Object | None:
    node, marks = health.node, marks_of(health.node)
    is_arriving = spec.roll is not None and not spec.roll.is_old(node)
    if "roll" in marks and (is_arriving or not spec.roll):  # The roll has turned back, or has ended.
        marks.remove("roll")
        marks.add("untested")
    holds = spec.holds_untested or spec.holds_new_nodes
    if not (spec.roll or holds) and (cordon_marks(node) & {"untested", "roll"}):
        marks -= {"untested"}  # Nothing may be left to test the node.
    # Only a pass lifts a taint. A suspect that has been rebooted is untested, and stays in quarantine.
    if health.has_passed and not health.faults:
        marks -= {"quarantine"} if stays_held else {"quarantine", "untested"}
    if health.suspect and (spec.quarantines or spec.holds_untested):
        marks.add("quarantine")
    if (holds or is_arriving) and health.test is None and not health.set_aside:
        marks.add("untested")
    if health.shares_gpus and not stays_held:
        marks.discard("untested")  # It can never be tested.
    # A node that is being rebooted keeps its cordon, so that its driver can start again.
    by_cordon = cordon_marks(node) if health.test is None else set()
    return marks_patch(node, marks, [*by_cordon, "untested"] if spec.holds_by_cordon else by_cordon)


def _closed_side(health: PoolHealth) -> set[str]:
    """The nodes whose holds must stay even after a pass, since a job could then span two groups that cannot meet."""
    if not (health.has_two_sides and (roll := health.spec.roll)):
        return set()
    old = {name for name, node in health.objects.items() if roll.is_old(node)}
    new = health.nodes.keys() - old
    if any(takes_jobs(health.objects[name]) for name in old):
        return new
    return old if new else set()


def reconcile(kube: Kube, spec: GateSpec) -> PoolHealth:
    """Returns the health afterwards. If a node changes meanwhile, its patch fails and everything is read afresh."""
    for _ in range(TRIES):
        health = read_health(kube, spec)
        if not (wanted := patches(health)):
            return health
        for name, patch in wanted.items():
            try_patch(kube, health.nodes[name].node, patch)
    raise KubeError("The nodes kept changing, so their taints could not be set.")


def forget_pool(kube: Kube, spec: GateSpec) -> None:
    """Lift gpuyard's taints and delete the pool's records, since nothing will be left to release the nodes."""
    for _ in range(TRIES):
        nodes = pool_nodes(kube, spec).values()
        results = [try_patch(kube, node, marks_patch(node, ())) for node in nodes]
        if all(results):
            break
    delete_record(kube, record_key(read_records(kube), spec))
