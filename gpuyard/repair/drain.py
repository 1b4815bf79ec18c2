"""Move a cordoned node's pods away, as `kubectl drain --ignore-daemonsets` does."""

import time
from collections.abc import Collection

from gpuyard.errors import GpuyardError, some
from gpuyard.kube.client import Kube, KubeError, Object, has_finished, is_ready, name_of, qualified_name
from gpuyard.kube.watching import Watcher

DRAIN_SECONDS = 600


def drain(kube: Kube, node: Object, only: Collection[str] | None = None) -> None:
    """Evict the node's pods, respecting disruption budgets. Raises if a pod remains after DRAIN_SECONDS."""
    name, deadline = name_of(node), time.monotonic() + DRAIN_SECONDS
    # A budget's refusal looks like a busy server, and retrying it in the client would delay every other pod.
    evicting = Kube(kube.kubeconfig, patient=False)
    refusals: dict[str, str | None] = {}
    with Watcher(kube) as watcher:

        def left() -> list[Object]:
            pods = watcher.items("/api/v1/pods", fieldSelector=f"spec.nodeName={name}")
            return [pod for pod in pods if must_go(pod) and (only is None or qualified_name(pod) in only)]

        def is_drained() -> bool:
            staying = [pod for pod in left() if "deletionTimestamp" not in pod["metadata"]]
            refusals.update({qualified_name(pod): _evict(evicting, pod) for pod in staying})
            # A kubelet that does not answer never confirms a pod's end.
            answers = any(map(is_ready, watcher.items("/api/v1/nodes", fieldSelector=f"metadata.name={name}")))
            return not (left() if answers else staying)

        if not watcher.wait(is_drained, deadline, pause=0.5):
            pods = [f"{pod} ({refusals.get(pod) or 'still stopping'})" for pod in map(qualified_name, left())]
            raise GpuyardError(f"{name} could not be drained, and was left running: {some(pods)}.")


def must_go(pod: Object) -> bool:
    """Whether draining the pod's node would evict the pod."""
    owners = {owner["kind"] for owner in pod["metadata"].get("ownerReferences", [])}
    return not (has_finished(pod) or owners & {"DaemonSet", "Node"})


def may_evict(kube: Kube, pod: Object) -> bool:
    """Whether the pod's disruption budget would let it go now."""
    return _evict(Kube(kube.kubeconfig, patient=False), pod, dryRun=["All"]) is None


def _evict(kube: Kube, pod: Object, **options: object) -> str | None:
    """Ask to evict the pod. Returns the cluster's reason if it refuses for now, and otherwise None."""
    namespace, name = pod["metadata"]["namespace"], name_of(pod)
    path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": pod["metadata"]["uid"]}, **options},
    }
    try:
        kube.send("POST", path, eviction)
    except KubeError as error:
        if error.status in (401, 403):
            raise
        if error.status not in (404, 409):
            return str(error).removeprefix(f"POST {path}: ").rstrip(".")
    return None
