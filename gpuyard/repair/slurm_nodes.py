"""Hand nodes to Slurm: the label that gives a node its worker, and the node's place in Slurm's topology."""

from collections import Counter
from collections.abc import Collection

from gpuyard.fabric.racks import Racks
from gpuyard.kube.client import Kube, Object, labels_of, name_of
from gpuyard.labels import WORKER_LABEL
from gpuyard.topology.model import Switch
from gpuyard.topology.reading import from_kubernetes
from gpuyard.topology.slurm_tree import slurm_tree
from gpuyard.validation.health import PoolHealth

TOPOLOGY_ANNOTATION = "topology.slinky.slurm.net/spec"
_BLOCK = "block:"


def give_workers(kube: Kube, health: PoolHealth) -> None:
    """Give each node that has passed its Slurm worker, if the pool runs Slurm."""
    for name, place in workers_due(health).items():
        mark(kube, name, place)


def workers_due(health: PoolHealth) -> dict[str, str]:
    passed = {name for name, own in health.nodes.items() if own.has_passed}
    return outdated(list(health.objects.values()), passed, health.spec.racks) if health.spec.runs_slurm else {}


def mark(kube: Kube, node: str, place: str | None) -> None:
    metadata = {"labels": {WORKER_LABEL: place and "worker"}, "annotations": {TOPOLOGY_ANNOTATION: place}}
    kube.send("PATCH", f"/api/v1/nodes/{node}", {"metadata": metadata})


def outdated(nodes: list[Object], passed: Collection[str], racks: Racks | None = None) -> dict[str, str]:
    """Each node that lacks its mark, with its rack's block or its path from the root. Slurm makes the path's switches.

    A worker takes its node's GPUs, so a node that got a worker before it had passed would never be tested.
    """
    if racks:
        places = {node: f"{_BLOCK}{block}" for node, block in _blocks(nodes, racks).items()}
    else:
        places = _places(slurm_tree(from_kubernetes(nodes), always_add_root=True), "tree") if nodes else {}
    due = {name_of(node): node for node in nodes if name_of(node) in passed or WORKER_LABEL in labels_of(node)}
    return {name: places[name] for name, node in due.items() if name in places and _place_of(node) != places[name]}


def block_of(node: Object) -> str:
    place = _place_of(node) or ""
    return place.removeprefix(_BLOCK) if place.startswith(_BLOCK) else ""


def without_a_block(nodes: list[Object], racks: Racks) -> list[str]:
    return sorted({name_of(node) for node in nodes if racks.of(node)} - _blocks(nodes, racks).keys())


def _blocks(nodes: list[Object], racks: Racks) -> dict[str, str]:
    """By node, its rack's block. A rack keeps the block that most of its nodes name, and a new one takes any."""
    free, chosen = list(racks.slurm_blocks), {}
    for (rack, block), _ in Counter((racks.of(node), block_of(node)) for node in nodes if racks.of(node)).most_common():
        if rack not in chosen and block in free:
            chosen[rack] = block
            free.remove(block)
    members = racks.members(nodes)
    chosen |= zip((rack for rack in members if rack not in chosen), free, strict=False)
    return {node: block for rack, block in chosen.items() for node in members[rack]}


def _places(switch: Switch, above: str) -> dict[str, str]:
    path = f"{above}:{switch.name}"
    below = {node: place for child in switch.children for node, place in _places(child, path).items()}
    return dict.fromkeys(switch.nodes, path) | below


def _place_of(node: Object) -> str | None:
    return node["metadata"].get("annotations", {}).get(TOPOLOGY_ANNOTATION) if WORKER_LABEL in labels_of(node) else None
