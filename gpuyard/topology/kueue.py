"""The Kueue objects that describe one pool."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuyard.digest import digest
from gpuyard.labels import GPU_TOLERATION

QUEUE_NAMESPACE = "default"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
PREFERRED_LEVEL = "kueue.x-k8s.io/podset-preferred-topology"

# Kueue admits no pod that requests a resource without a quota. These exceed any node, so GPUs are the only limit.
_CEILINGS = {"cpu": (512, ""), "memory": (8, "Ti"), "hugepages-2Mi": (8, "Ti"), "ephemeral-storage": (64, "Ti")}


def queue_objects(
    pool: str,
    nodes: int,
    selector: Mapping[str, str],
    devices: Mapping[str, int],
    levels: Sequence[str],
    tolerations: Sequence[Mapping[str, str]] = (),
) -> list[dict[str, Any]]:
    """`devices` gives the device counts of one node. Both queues are named after the pool."""
    # Kueue refuses edits to a Topology or a ResourceFlavor, so their names change when their content does.
    topology = {"levels": [{"nodeLabel": label} for label in (*levels, "kubernetes.io/hostname")]}
    topology_name = f"{pool}-{digest(topology)[:6]}"
    flavor = {
        "topologyName": topology_name,
        "nodeLabels": dict(selector),
        "tolerations": [GPU_TOLERATION, *tolerations],
    }
    flavor_name = f"{pool}-{digest(flavor)[:6]}"
    each = {**{name: (count, "") for name, count in devices.items()}, **_CEILINGS}
    quotas = [{"name": name, "nominalQuota": f"{count * nodes}{unit}"} for name, (count, unit) in each.items()]
    group = {"coveredResources": list(each), "flavors": [{"name": flavor_name, "resources": quotas}]}
    return [
        {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, "spec": spec}
        for kind, metadata, spec in (
            ("Topology", {"name": topology_name}, topology),
            ("ResourceFlavor", {"name": flavor_name}, flavor),
            ("ClusterQueue", {"name": pool}, {"namespaceSelector": {}, "resourceGroups": [group]}),
            ("LocalQueue", {"name": pool, "namespace": QUEUE_NAMESPACE}, {"clusterQueue": pool}),
        )
    ]
