"""Keep new work off a node, and later return the node to service. Nothing here evicts a pod."""

from collections.abc import Callable, Mapping

from gpuyard.kube.client import Kube, KubeError, Object, labels_of, name_of
from gpuyard.labels import QUARANTINE_TAINT, UNTESTED_TAINT, WORKER_LABEL

_CORDON = "gpuyard/cordon"
"""An annotation, set while a cordon replaces the taint. Its value says whether gpuyard may lift that cordon."""
_TRIES = 10


def has_taint(node: Object, key: str) -> bool:
    return any(taint["key"] == key for taint in node["spec"].get("taints", []))


def is_quarantined(node: Object) -> bool:
    return has_taint(node, QUARANTINE_TAINT) or _cordon_of(node) is not None


def quarantined_among(nodes: Mapping[str, Object]) -> list[str]:
    return [name for name, node in sorted(nodes.items()) if is_quarantined(node)]


def is_cordoned(node: Object) -> bool:
    """Whether the node is cordoned for any reason other than a quarantine."""
    return bool(node["spec"].get("unschedulable")) and not is_quarantined(node)


def quarantine(kube: Kube, node: Object) -> None:
    if WORKER_LABEL in labels_of(node):
        # A running worker takes Slurm's jobs whatever the taints. Slinky drains it once its node is cordoned.
        cordon_instead(kube, node)
    else:
        _change(kube, node, lambda now: _patch(now, add=QUARANTINE_TAINT))


def release(kube: Kube, node: Object) -> None:
    _change(kube, node, lambda now: _patch(now, remove=(QUARANTINE_TAINT, UNTESTED_TAINT)))


def taint_untested(kube: Kube, node: Object) -> None:
    _change(kube, node, lambda now: {"metadata": {}, "spec": {"taints": _taints(now, UNTESTED_TAINT, ())}})


def cordon_instead(kube: Kube, node: Object) -> None:
    """Swap the taint for a cordon, which keeps jobs off too, and lets the driver's and the plugins' pods come back."""

    def patch(now: Object) -> Object:
        whose = _cordon_of(now) or ("theirs" if now["spec"].get("unschedulable") else "ours")
        spec = {"unschedulable": True, "taints": _taints(now, None, (QUARANTINE_TAINT,))}
        return {"metadata": {"annotations": {_CORDON: whose}}, "spec": spec}

    _change(kube, node, patch)


def _cordon_of(node: Object) -> str | None:
    return node["metadata"].get("annotations", {}).get(_CORDON)


def _taints(node: Object, add: str | None, remove: tuple[str, ...]) -> list[Object]:
    kept = [taint for taint in node["spec"].get("taints", []) if taint["key"] not in remove]
    return [*kept, {"key": add, "value": "true", "effect": "NoSchedule"}] if add and not has_taint(node, add) else kept


def _patch(node: Object, add: str | None = None, remove: tuple[str, ...] = ()) -> Object:
    spec = {"taints": _taints(node, add, remove), **({"unschedulable": None} if _cordon_of(node) == "ours" else {})}
    return {"metadata": {"annotations": {_CORDON: None}} if _cordon_of(node) else {}, "spec": spec}


def _change(kube: Kube, node: Object, make_patch: Callable[[Object], Object]) -> None:
    """A patch replaces all taints, so it is valid only for the version of the node that it was made from."""
    path, uid = f"/api/v1/nodes/{name_of(node)}", node["metadata"]["uid"]
    for tries_left in reversed(range(_TRIES)):
        patch = make_patch(node)
        if patch == {"metadata": {}, "spec": {"taints": node["spec"].get("taints", [])}}:
            return
        patch["metadata"]["resourceVersion"] = node["metadata"]["resourceVersion"]
        try:
            kube.send("PATCH", path, patch)
            return
        except KubeError as error:
            if error.status not in (404, 409) or not tries_left:
                raise
        # A replacement can take its forerunner's name.
        if (found := kube.get(path)) is None or found["metadata"]["uid"] != uid:
            return
        node = found
