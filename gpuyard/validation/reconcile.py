"""Make the nodes' taints match their health. It is safe to do this at any time, from any command."""

from gpuyard.kube.client import Kube, KubeError, Object, labels_of
from gpuyard.labels import UNTESTED_TAINT
from gpuyard.validation.health import NodeHealth, PoolHealth, read_health
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.nodes.quarantine import TRIES, has_taint, is_quarantined, marks_patch, try_patch
from gpuyard.validation.nodes.status import pool_nodes
from gpuyard.validation.records.config_maps import delete_record, read_records, record_key


def patches(health: PoolHealth) -> dict[str, Object]:
    """By node, the patch that corrects the node's taints. A pure function."""
    others = [selector.items() for selector in health.evidence.outranked_by]
    ours = {
        name: own for name, own in health.nodes.items() if not any(it <= labels_of(own.node).items() for it in others)
    }
    return {name: patch for name, own in ours.items() if (patch := _patch(own, health.spec))}


def _patch(health: NodeHealth, spec: GateSpec) -> Object | None:
    node = health.node
    # Only a pass lifts a taint. A suspect that has been rebooted is untested, and stays in quarantine.
    if health.has_passed and not health.faults:
        return marks_patch(node, quarantined=False, untested=False)
    quarantined = is_quarantined(node) or bool(health.suspect and (spec.quarantines or spec.holds_untested))
    untested = has_taint(node, UNTESTED_TAINT) or (spec.holds_untested and health.test is None and not health.set_aside)
    return marks_patch(node, quarantined=quarantined, untested=untested)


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
        results = [try_patch(kube, node, marks_patch(node, quarantined=False, untested=False)) for node in nodes]
        if all(results):
            break
    delete_record(kube, record_key(read_records(kube), spec))
