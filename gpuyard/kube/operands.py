"""Wait for operands: the Deployments and StatefulSets that operators start. These workloads need no GPU."""

import time
from collections.abc import Collection

from gpuyard.kube.client import Kube, name_of
from gpuyard.kube.watching import Watcher

# An operator may be configured to start nothing, so stop waiting for its first operand after this long.
_START_SECONDS = 60


def await_operands(kube: Kube, namespaces: Collection[str], seconds: float) -> list[str]:
    """Describe the operands not ready after `seconds`. Names vary, so any workload with an owner is an operand."""
    started, unready = time.monotonic(), []

    def settled() -> bool:
        operands = [
            (kind, item)
            for namespace in namespaces
            for kind in ("Deployment", "StatefulSet")
            for item in watcher.items(f"/apis/apps/v1/namespaces/{namespace}/{kind.lower()}s")
            if item["metadata"].get("ownerReferences")
        ]
        unready[:] = [
            f"{kind} {item['metadata']['namespace']}/{name_of(item)} has {ready} of {wanted} pods ready"
            for kind, item in operands
            if (ready := item.get("status", {}).get("readyReplicas", 0)) < (wanted := item["spec"].get("replicas", 1))
        ]
        idle = set(namespaces) - {item["metadata"]["namespace"] for _, item in operands}
        return not unready and (not idle or time.monotonic() - started > _START_SECONDS)

    with Watcher(kube) as watcher:
        watcher.wait(settled, started + seconds)
    return unready
