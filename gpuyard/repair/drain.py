"""Move a cordoned node's pods away, as `kubectl drain --ignore-daemonsets` does."""

import time

from gpuyard.errors import GpuyardError, some
from gpuyard.kube.client import Kube, KubeError, Object, has_finished, is_ready, name_of
from gpuyard.kube.watching import Watcher
from gpuyard.validation.inventory import qualified_name

DRAIN_SECONDS = 600
_BUDGET_BLOCKS = 429


def drain(kube: Kube, node: Object) -> None:
    """Disruption budgets are kept to. A pod that outlasts the wait stops the repair."""
    deadline, evicted, blocked = time.monotonic() + DRAIN_SECONDS, set(), {}
    with Watcher(kube) as watcher:

        def left() -> list[Object]:
            return list(filter(_must_go, watcher.items("/api/v1/pods", fieldSelector=f"spec.nodeName={name_of(node)}")))

        def is_drained() -> bool:
            for pod in left():
                if pod["metadata"]["uid"] not in evicted and _evict(kube, pod, blocked):
                    evicted.add(pod["metadata"]["uid"])
            # A kubelet that does not answer never confirms a pod's end.
            return all(pod["metadata"]["uid"] in evicted and not is_ready(node) for pod in left())

        if not watcher.wait(is_drained, deadline):
            names = [blocked.get(name, name) for name in map(qualified_name, left())]
            raise GpuyardError(f"{name_of(node)} could not be drained, and was left running: {some(names)}.")


def _must_go(pod: Object) -> bool:
    owners = {owner["kind"] for owner in pod["metadata"].get("ownerReferences", [])}
    return not (has_finished(pod) or owners & {"DaemonSet", "Node"})


def _evict(kube: Kube, pod: Object, blocked: dict[str, str]) -> bool:
    namespace, name = pod["metadata"]["namespace"], name_of(pod)
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": pod["metadata"]["uid"]}},
    }
    try:
        kube.send("POST", f"/api/v1/namespaces/{namespace}/pods/{name}/eviction", eviction)
    except KubeError as error:
        if error.status == _BUDGET_BLOCKS:
            blocked[qualified_name(pod)] = f"a disruption budget protects {qualified_name(pod)}"
            return False
        if error.status not in (404, 409):
            raise
    return True
