"""Hand nodes to Slurm: the label that gives a node its worker, and the node's place in Slurm's topology."""

from collections.abc import Collection

from gpuyard.kube.client import Kube, Object, labels_of, name_of
from gpuyard.labels import WORKER_LABEL
from gpuyard.topology.model import Switch
from gpuyard.topology.reading import from_kubernetes
from gpuyard.topology.slurm_tree import slurm_tree
from gpuyard.validation.health import PoolHealth

TOPOLOGY_ANNOTATION = "topology.slinky.slurm.net/spec"


def give_workers(kube: Kube, health: PoolHealth) -> None:
    """Give each node that has passed its Slurm worker, if the pool runs Slurm."""
    for name, place in workers_due(health).items():
        mark(kube, name, place)


def workers_due(health: PoolHealth) -> dict[str, str]:
    passed = {name for name, own in health.nodes.items() if own.has_passed}
    return outdated(list(health.objects.values()), passed) if health.spec.runs_slurm else {}


def mark(kube: Kube, node: str, place: str | None) -> None:
    metadata = {"labels": {WORKER_LABEL: place and "worker"}, "annotations": {TOPOLOGY_ANNOTATION: place}}
    kube.send("PATCH", f"/api/v1/nodes/{node}", {"metadata": metadata})


def outdated(nodes: list[Object], passed: Collection[str]) -> dict[str, str]:
    """Each node that lacks its mark, with its path from the root. Slurm makes the switches along a path.

    A worker takes its node's GPUs, so a node that got a worker before it had passed would never be tested.
    """
    places = _places(slurm_tree(from_kubernetes(nodes), always_add_root=True), "tree") if nodes else {}
    due = (node for node in nodes if name_of(node) in passed or WORKER_LABEL in labels_of(node))
    return {name_of(node): places[name_of(node)] for node in due if _place_of(node) != places[name_of(node)]}


def _places(switch: Switch, above: str) -> dict[str, str]:
    path = f"{above}:{switch.name}"
    below = {node: place for child in switch.children for node, place in _places(child, path).items()}
    return dict.fromkeys(switch.nodes, path) | below


def _place_of(node: Object) -> str | None:
    return node["metadata"].get("annotations", {}).get(TOPOLOGY_ANNOTATION) if WORKER_LABEL in labels_of(node) else None
