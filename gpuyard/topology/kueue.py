"""The Kueue objects that describe pools, and the teams that share them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpuyard.digest import digest
from gpuyard.labels import GPU_TOLERATION

GROUP = "kueue.x-k8s.io"
API_VERSION = f"{GROUP}/v1beta2"
QUEUE_NAMESPACE = "default"
QUEUE_LABEL, PRIORITY_LABEL = f"{GROUP}/queue-name", f"{GROUP}/priority-class"
PODSET_LABEL = f"{GROUP}/podset"
"""On each pod of the work that Kueue has admitted."""
WORKLOAD_ANNOTATION = f"{GROUP}/workload"
"""On each pod that Kueue has given a node."""
PREFERRED_LEVEL = f"{GROUP}/podset-preferred-topology"
REQUIRED_LEVEL = f"{GROUP}/podset-required-topology"
SLICE_LEVEL, SLICE_SIZE = f"{GROUP}/podset-slice-required-topology", f"{GROUP}/podset-slice-size"
CHANNEL_QUOTA = "gpuyard/imex-channel"
"""Kueue's name for the one IMEX channel that each node of a rack offers."""
TEAM_QUEUE = "default"
"""Kueue itself puts work that names no queue into a LocalQueue of this name."""
CPU_FLAVOR = "teams.cpu"
"""How the name of the flavor for teams' work with no GPU begins."""
PRIORITIES = {"low": -100, "normal": 0, "high": 100}
"""Work that names no priority has 0."""

# Kueue admits no pod that requests a resource without a quota. These exceed any node, so GPUs are the only limit.
_CEILINGS = {"cpu": (512, ""), "memory": (8, "Ti"), "hugepages-2Mi": (8, "Ti"), "ephemeral-storage": (64, "Ti")}
Object = dict[str, Any]


class QueuedPool(NamedTuple):
    name: str
    nodes: int
    selector: Mapping[str, str]
    devices: Mapping[str, int]
    """The device counts of one node."""
    levels: Sequence[str]
    tolerations: Sequence[Mapping[str, str]] = ()


# For pods with no GPU, which its lack of tolerations keeps off the GPU nodes. It has a topology, since Kueue places
# work that asks for none only from a queue whose flavors all have one.
_CPU_NODES = QueuedPool(CPU_FLAVOR, 100, {"kubernetes.io/os": "linux"}, {}, ())


class Share(NamedTuple):
    pool: str
    nodes: int
    borrow: int | None
    """Of each pool. None for no limit."""


def team_queue_name(team: str) -> str:
    """No pool's name has a dot."""
    return f"team.{team}"


def default_request(team: str) -> Object:
    """Kueue never finds room for a pod that requests nothing, and tries that pod for ever before the team's others.

    The request is for scratch space, since Kueue would count a default in place of a job's own limit of CPU or memory.
    """
    limits = [{"type": "Container", "defaultRequest": {"ephemeral-storage": "1Ki"}}]
    metadata = {"name": "gpuyard-default-request", "namespace": team}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": limits}}


def queue_objects(pools: Sequence[QueuedPool], teams: Mapping[str, Share]) -> list[Object]:
    """Each pool has two queues of its own name. With teams, those keep only the nodes that no team is guaranteed."""
    objects = []
    for pool in pools:
        left = max(0, pool.nodes - sum(share.nodes for share in teams.values() if share.pool == pool.name))
        group = _resource_group([_quotas(pool, list(pool.devices), left, _CEILINGS)])
        spec = {"namespaceSelector": {}, "resourceGroups": [group], **(_in_cohort([pool]) if teams else {})}
        local = _object("LocalQueue", pool.name, {"clusterQueue": pool.name}, QUEUE_NAMESPACE)
        objects += [*_placement(pool), _object("ClusterQueue", pool.name, spec), local]
    if teams:
        objects += _placement(_CPU_NODES)
        objects += [
            {"apiVersion": API_VERSION, "kind": "WorkloadPriorityClass", "metadata": {"name": name}, "value": value}
            for name, value in PRIORITIES.items()
        ]
    return objects + [item for team, share in sorted(teams.items()) for item in _team_queues(team, share, pools)]


def _placement(pool: QueuedPool) -> tuple[Object, Object]:
    """Kueue refuses edits to a Topology or a ResourceFlavor, so their names change when their content does."""
    topology = {"levels": [{"nodeLabel": label} for label in (*pool.levels, "kubernetes.io/hostname")]}
    name, tolerations = f"{pool.name}-{digest(topology)[:6]}", [GPU_TOLERATION, *pool.tolerations]
    flavor = {"topologyName": name, "nodeLabels": dict(pool.selector)} | (
        {"tolerations": tolerations} if pool.devices else {}
    )
    return _object("Topology", name, topology), _object("ResourceFlavor", f"{pool.name}-{digest(flavor)[:6]}", flavor)


def pool_of_flavor(name: str) -> str:
    return name.rpartition("-")[0]


def _quotas(
    pool: QueuedPool,
    devices: Sequence[str],
    nodes: int,
    ceilings: Mapping[str, tuple[int, str]],
    borrow: int | None = None,
) -> Object:
    """The pool's flavor, with the devices of so many nodes."""
    quotas = [
        {"name": name, "nominalQuota": str(each * nodes)}
        | ({} if borrow is None else {"borrowingLimit": str(each * borrow)})
        for name, each in ((name, pool.devices.get(name, 0)) for name in devices)
    ]
    quotas += [{"name": name, "nominalQuota": f"{each * pool.nodes}{unit}"} for name, (each, unit) in ceilings.items()]
    return {"name": _placement(pool)[1]["metadata"]["name"], "resources": quotas}


def _resource_group(flavors: list[Object]) -> Object:
    return {"coveredResources": [item["name"] for item in flavors[0]["resources"]], "flavors": flavors}


def _team_queues(team: str, share: Share, pools: Sequence[QueuedPool]) -> list[Object]:
    devices = list(dict.fromkeys(name for pool in pools for name in pool.devices))
    # Kueue gives a pod a flavor only if it requests something that is counted, and every pod is one of `pods`.
    ceilings = _CEILINGS | {"pods": (1024, "")}
    # A queue can borrow only the flavors that it lists, and Kueue tries them in order.
    flavors = [
        _quotas(pool, devices, min(share.nodes, pool.nodes) * (pool.name == share.pool), ceilings, share.borrow)
        for pool in (_CPU_NODES, *sorted(pools, key=lambda pool: pool.name != share.pool))
    ]
    spec = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team}},
        "resourceGroups": [_resource_group(flavors)],
        **_in_cohort(pools),
    }
    name = team_queue_name(team)
    return [_object("ClusterQueue", name, spec), _object("LocalQueue", TEAM_QUEUE, {"clusterQueue": name}, team)]


def _in_cohort(pools: Sequence[QueuedPool]) -> Object:
    return {
        "cohortName": "gpuyard",
        # Only Any makes a quota a guarantee.
        "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
        "stopPolicy": "None" if any(pool.nodes for pool in pools) else "Hold",
    }


def _object(kind: str, name: str, spec: Object, namespace: str | None = None) -> Object:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}
