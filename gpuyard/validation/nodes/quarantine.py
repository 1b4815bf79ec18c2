"""The taints and the cordon that keep new work off a node. Nothing here evicts a pod."""

from gpuyard.kube.client import Kube, KubeError, Object, labels_of, name_of
from gpuyard.labels import QUARANTINE_TAINT, UNTESTED_TAINT, WORKER_LABEL

_CORDON = "gpuyard/cordon"
"""Set while a cordon stands in for the quarantine taint. It says whether that cordon is gpuyard's to lift."""
TRIES = 10


def has_taint(node: Object, key: str) -> bool:
    return any(taint["key"] == key for taint in node["spec"].get("taints", []))


def is_quarantined(node: Object) -> bool:
    return has_taint(node, QUARANTINE_TAINT) or _cordon_of(node) is not None


def is_cordoned(node: Object) -> bool:
    """Whether somebody other than gpuyard has cordoned the node."""
    return bool(node["spec"].get("unschedulable")) and _cordon_of(node) != "ours"


def marks_patch(node: Object, *, quarantined: bool, untested: bool, by_cordon: bool = False) -> Object | None:
    """The patch that gives a node these marks, or None if the node has them. It fits only this version of the node."""
    # A running Slurm worker takes jobs whatever the taints. Slinky drains the worker once its node is cordoned.
    by_cordon = quarantined and (by_cordon or WORKER_LABEL in labels_of(node))
    wanted = {QUARANTINE_TAINT: quarantined and not by_cordon, UNTESTED_TAINT: untested}
    old, was_unschedulable = node["spec"].get("taints", []), bool(node["spec"].get("unschedulable"))
    added = [key for key, is_wanted in wanted.items() if is_wanted and not has_taint(node, key)]
    taints = [taint for taint in old if wanted.get(taint["key"], True)]
    taints += [{"key": key, "value": "true", "effect": "NoSchedule"} for key in added]
    whose = ("theirs" if is_cordoned(node) else "ours") if by_cordon else None
    is_unschedulable = by_cordon or is_cordoned(node)
    if (taints, whose, is_unschedulable) == (old, _cordon_of(node), was_unschedulable):
        return None
    metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "annotations": {_CORDON: whose}}
    return {"metadata": metadata, "spec": {"taints": taints, "unschedulable": is_unschedulable or None}}


def try_patch(kube: Kube, node: Object, patch: Object | None) -> bool:
    """False if the node has changed or gone since it was read."""
    try:
        return patch is None or bool(kube.send("PATCH", f"/api/v1/nodes/{name_of(node)}", patch))
    except KubeError as error:
        if error.status not in (404, 409):
            raise
        return False


def cordon_instead(kube: Kube, node: Object) -> None:
    """Quarantine by a cordon, which keeps jobs off too, but lets the driver's and the plugins' pods start again."""
    for _ in range(TRIES):
        patch = marks_patch(node, quarantined=True, untested=has_taint(node, UNTESTED_TAINT), by_cordon=True)
        if try_patch(kube, node, patch):
            return
        found = kube.get(f"/api/v1/nodes/{name_of(node)}")
        # A replacement can take its predecessor's name.
        if found is None or found["metadata"]["uid"] != node["metadata"]["uid"]:
            return
        node = found
    raise KubeError(f"{name_of(node)} kept changing, so it could not be cordoned.")


def _cordon_of(node: Object) -> str | None:
    return node["metadata"].get("annotations", {}).get(_CORDON)
