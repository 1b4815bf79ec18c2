"""The Kueue objects that describe pools, and the teams that share them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpuyard.digest import digest
from gpuyard.labels import GPU_TOLERATION

GROUP = "kueue.x-k8s.io"
API_VERSION = f"{GROUP}/v1beta2"
QUEUE_NAMESPACE = "default"
QUEUE_LABEL, PRIORITY_LABEL = f"{GROUP}/queue-name", f"{GROUP}/priority-class"
PREFERRED_LEVEL = f"{GROUP}/podset-preferred-topology"
TEAM_QUEUE = "default"
"""Kueue itself puts work that names no queue into a LocalQueue of this name."""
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


class Share(NamedTuple):
    pool: str
    nodes: int
    borrow: int | None
    """Of each pool. None for no limit."""


def team_queue_name(team: str) -> str:
    """No pool's name has a dot."""
    return f"team.{team}"


def queue_objects(pools: Sequence[QueuedPool], teams: Mapping[str, Share]) -> list[Object]:
    """Each pool has two queues of its own name. With teams, those keep only the nodes that no team is guaranteed."""
    objects, flavors = [], {}
    for pool in pools:
        topology, flavor = _placement(pool)
        flavors[pool.name] = flavor["metadata"]["name"]
        left = max(0, pool.nodes - sum(share.nodes for share in teams.values() if share.pool == pool.name))
        each = {name: (count, "") for name, count in pool.devices.items()} | ({} if teams else _CEILINGS)
        quotas = [{"name": name, "nominalQuota": f"{count * left}{unit}"} for name, (count, unit) in each.items()]
        group = {"coveredResources": list(each), "flavors": [{"name": flavors[pool.name], "resources": quotas}]}
        spec = {"namespaceSelector": {}, "resourceGroups": [group], **(_in_cohort([pool]) if teams else {})}
        local = _object("LocalQueue", pool.name, {"clusterQueue": pool.name}, QUEUE_NAMESPACE)
        objects += [topology, flavor, _object("ClusterQueue", pool.name, spec), local]
    for name, value in PRIORITIES.items() if teams else ():
        objects.append(
            {"apiVersion": API_VERSION, "kind": "WorkloadPriorityClass", "metadata": {"name": name}, "value": value}
        )
    for team, share in sorted(teams.items()):
        objects += _team_queues(team, share, pools, flavors)
    return objects


def _placement(pool: QueuedPool) -> tuple[Object, Object]:
    """Kueue refuses edits to a Topology or a ResourceFlavor, so their names change when their content does."""
    topology = {"levels": [{"nodeLabel": label} for label in (*pool.levels, "kubernetes.io/hostname")]}
    name = f"{pool.name}-{digest(topology)[:6]}"
    flavor = {
        "topologyName": name,
        "nodeLabels": dict(pool.selector),
        "tolerations": [GPU_TOLERATION, *pool.tolerations],
    }
    return _object("Topology", name, topology), _object("ResourceFlavor", f"{pool.name}-{digest(flavor)[:6]}", flavor)


def _team_queues(team: str, share: Share, pools: Sequence[QueuedPool], flavors: Mapping[str, str]) -> list[Object]:
    covered = list(dict.fromkeys(name for pool in pools for name in pool.devices))

    def quotas(pool: QueuedPool) -> Iterator[Object]:
        guaranteed = min(share.nodes, pool.nodes) if pool.name == share.pool else 0
        for name, each in ((name, pool.devices.get(name, 0)) for name in covered):
            limit = {} if share.borrow is None else {"borrowingLimit": str(each * share.borrow)}
            yield {"name": name, "nominalQuota": str(each * guaranteed), **limit}

    # A queue can borrow only the flavors that it lists, and Kueue tries them in order.
    ordered = sorted(pools, key=lambda pool: pool.name != share.pool)
    listed = [{"name": flavors[pool.name], "resources": list(quotas(pool))} for pool in ordered]
    spec = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team}},
        "resourceGroups": [{"coveredResources": covered, "flavors": listed}],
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
