"""Start and stop the watch's pod, and say why it is not ready."""

import time

from gpuyard.kube.client import Kube, Object, condition
from gpuyard.kube.watching import Watcher
from gpuyard.watch.manifests import NAME, NAMESPACE

_DEPLOYMENTS, _PODS = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments", f"/api/v1/namespaces/{NAMESPACE}/pods"
_STOP_SECONDS, _HOPELESS_RESTARTS = 45, 3


def is_stopped(kube: Kube) -> bool:
    found = kube.get(f"{_DEPLOYMENTS}/{NAME}")
    return found is not None and found["spec"]["replicas"] == 0


def is_ready(kube: Kube) -> bool:
    return any(map(_has_rolled_out, kube.items(_DEPLOYMENTS)))


def start(kube: Kube, seconds: float) -> str:
    """Returns why the watch is not ready after `seconds`, or an empty text."""
    if is_stopped(kube):
        kube.send("PATCH", f"{_DEPLOYMENTS}/{NAME}", {"spec": {"replicas": 1}})
    with Watcher(kube) as watcher:

        def has_started() -> bool:
            return any(map(_has_rolled_out, watcher.items(_DEPLOYMENTS)))

        def keeps_crashing() -> bool:
            pods = (pod for pod in watcher.items(_PODS) if "deletionTimestamp" not in pod["metadata"])
            return any(item.get("restartCount", 0) >= _HOPELESS_RESTARTS for pod in pods for item in _failing(pod))

        watcher.wait(lambda: has_started() or keeps_crashing(), time.monotonic() + seconds)
        if has_started():
            return ""
        refused = (condition(item, "ReplicaFailure").get("message") for item in watcher.items(_DEPLOYMENTS))
        return " ".join(filter(None, [*refused, *map(_trouble, watcher.items(_PODS))])) or "It has no pod."


def stop(kube: Kube) -> None:
    kube.send("PATCH", f"{_DEPLOYMENTS}/{NAME}", {"spec": {"replicas": 0}})
    with Watcher(kube) as watcher:
        watcher.wait(lambda: not watcher.items(_PODS), time.monotonic() + _STOP_SECONDS)


def _has_rolled_out(deployment: Object) -> bool:
    status = deployment.get("status", {})
    is_current = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return is_current and all(status.get(key) == 1 for key in ("replicas", "updatedReplicas", "readyReplicas"))


def _failing(pod: Object) -> list[Object]:
    status = pod.get("status", {})
    return [
        item
        for item in (*status.get("initContainerStatuses", []), *status.get("containerStatuses", []))
        if not item.get("ready")
    ]


def _trouble(pod: Object) -> str:
    if (scheduled := condition(pod, "PodScheduled")).get("status") == "False":
        return f"Its pod cannot be placed: {scheduled.get('message', '')}"
    for item in _failing(pod):
        states = [*item.get("lastState", {}).values(), *item.get("state", {}).values()]
        if said := next(filter(None, (state.get("message") for state in states)), None):
            return f"Its container {item['name']} says: {said.strip()[-600:]}"
    return f"Its pod has not looked at the cluster yet. Read `kubectl logs -n {NAMESPACE} deployment/{NAME}`."
