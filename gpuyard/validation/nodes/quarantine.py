"""The taints and the cordon that keep new work off a node. Nothing here evicts a pod."""

from collections.abc import Collection
from typing import Literal, get_args

from gpuyard.kube.client import Kube, KubeError, Object, labels_of, name_of
from gpuyard.labels import QUARANTINE_TAINT, UNTESTED_TAINT, WORKER_LABEL

Mark = Literal["quarantine", "untested", "roll"]
"""Why gpuyard keeps jobs off a node: it has failed, it has not passed yet, or a roll is about to terminate it.

A mark is a taint or a cordon. A cordon lets every DaemonSet's pod start, and makes Slinky drain the node's worker.
"""
_TAINTS: dict[Mark, str] = {"quarantine": QUARANTINE_TAINT, "untested": UNTESTED_TAINT}
_CORDON = "gpuyard/cordon"
"""Set while a cordon stands for a mark. It says whether that cordon is gpuyard's to lift."""
_CORDON_FOR = "gpuyard/cordon-for"
"""The marks that the cordon stands for. Without it, that is the quarantine."""
STARTED_AT = "gpuyard/started-at"
"""When a new node's hold became a cordon, so that its driver could start."""
TRIES = 10


def marks_of(node: Object) -> set[Mark]:
    keys = {taint["key"] for taint in node["spec"].get("taints", [])}
    return {mark for mark in get_args(Mark) if mark in cordon_marks(node) or _TAINTS.get(mark) in keys}


def cordon_marks(node: Object) -> set[Mark]:
    named = _annotation(node, _CORDON_FOR) or "quarantine"
    return {mark for mark in get_args(Mark) if mark in named.split(",") and _annotation(node, _CORDON)}


def is_quarantined(node: Object) -> bool:
    return "quarantine" in marks_of(node)


def is_cordoned(node: Object) -> bool:
    """Whether somebody other than gpuyard has cordoned the node."""
    return bool(node["spec"].get("unschedulable")) and _annotation(node, _CORDON) != "ours"


def has_hold_taint(node: Object) -> bool:
    return any(taint["key"] == UNTESTED_TAINT for taint in node["spec"].get("taints", []))


def takes_jobs(node: Object) -> bool:
    return not (marks_of(node) or node["spec"].get("unschedulable"))


def marks_patch(node: Object, marks: Collection[Mark], by_cordon: Collection[Mark] = ()) -> Object | None:
    """The patch that gives a node these marks, or None if the node has them. It fits only this version of the node."""
    # A running Slurm worker takes jobs whatever the taints.
    cordons = {*marks} & {*by_cordon, "roll", *(["quarantine"] if WORKER_LABEL in labels_of(node) else [])}
    wanted = {key: mark in marks and mark not in cordons for mark, key in _TAINTS.items()}
    old, was_unschedulable = node["spec"].get("taints", []), bool(node["spec"].get("unschedulable"))
    taints = [taint for taint in old if wanted.get(taint["key"], True)]
    added = [key for key, is_wanted in wanted.items() if is_wanted and all(taint["key"] != key for taint in old)]
    taints += [{"key": key, "value": "true", "effect": "NoSchedule"} for key in added]
    whose = ("theirs" if is_cordoned(node) else "ours") if cordons else None
    is_unschedulable = bool(cordons) or is_cordoned(node)
    before = old, _annotation(node, _CORDON), cordon_marks(node), was_unschedulable
    if (taints, whose, cordons, is_unschedulable) == before:
        return None
    annotations = {_CORDON: whose, _CORDON_FOR: ",".join(sorted(cordons)) or None}
    metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "annotations": annotations}
    return {"metadata": metadata, "spec": {"taints": taints, "unschedulable": is_unschedulable or None}}


def try_patch(kube: Kube, node: Object, patch: Object | None) -> bool:
    """False if the node has changed or gone since it was read."""
    try:
        return patch is None or bool(kube.send("PATCH", f"/api/v1/nodes/{name_of(node)}", patch))
    except KubeError as error:
        if error.status not in (404, 409):
            raise
        return False


def set_mark(kube: Kube, node: Object, mark: Mark, *, is_set: bool = True) -> None:
    """Set one mark as a cordon, or lift it. The node keeps its other marks."""
    for _ in range(TRIES):
        others: list[Mark] = [other for other in marks_of(node) if other != mark]
        if try_patch(kube, node, marks_patch(node, [*others, mark] if is_set else others, [*cordon_marks(node), mark])):
            return
        found = kube.get(f"/api/v1/nodes/{name_of(node)}")
        # A replacement can take its predecessor's name.
        if found is None or found["metadata"]["uid"] != node["metadata"]["uid"]:
            return
        node = found
    raise KubeError(f"{name_of(node)} kept changing, so it could not be cordoned.")


def _annotation(node: Object, key: str) -> str | None:
    return node["metadata"].get("annotations", {}).get(key)
