"""The dynamic provider that hands nodes to Slurm. State stores this module's path and its property names."""

from contextlib import suppress
from typing import Any

from pulumi import dynamic

from gpuyard.errors import GpuyardError
from gpuyard.kube.client import Kube, Object, labels_of, name_of
from gpuyard.labels import WORKER_LABEL
from gpuyard.topology.model import Switch
from gpuyard.topology.reading import from_kubernetes
from gpuyard.topology.slurm_tree import slurm_tree
from gpuyard.validation.health import read_health
from gpuyard.validation.records.config_maps import read_records

TOPOLOGY_ANNOTATION = "topology.slinky.slurm.net/spec"
_INPUTS = ("kubeconfig", "selector")


class SlurmNodesProvider(dynamic.ResourceProvider):
    serialize_as_secret_always = False

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        if isinstance(_news["after"], str) and all(_olds[name] == _news[name] for name in _INPUTS):
            with suppress(GpuyardError):
                return dynamic.DiffResult(changes=bool(_outdated(Kube(_news["kubeconfig"]), _news)))
        return dynamic.DiffResult(changes=True)

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("slurm-nodes", self.update("", {}, props).outs)

    def update(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.UpdateResult:
        kube = Kube(_news["kubeconfig"])
        for name, place in _outdated(kube, _news).items():
            _mark(kube, name, place)
        return dynamic.UpdateResult({name: _news[name] for name in _INPUTS})

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        # The GPU nodes are deleted next, and a cluster that is gone must not keep them running.
        with suppress(Exception):
            kube = Kube(_props["kubeconfig"], patient=False)
            for node in kube.items("/api/v1/nodes", labelSelector=_props["selector"]):
                _mark(kube, name_of(node), None)


def _mark(kube: Kube, node: str, place: str | None) -> None:
    metadata = {"labels": {WORKER_LABEL: place and "worker"}, "annotations": {TOPOLOGY_ANNOTATION: place}}
    kube.send("PATCH", f"/api/v1/nodes/{node}", {"metadata": metadata})


def _outdated(kube: Kube, props: dict[str, Any]) -> dict[str, str]:
    """Each node that lacks its mark, with its path from the root. Slurm makes the switches along a path."""
    nodes = kube.items("/api/v1/nodes", labelSelector=props["selector"])
    places = _places(slurm_tree(from_kubernetes(nodes), always_add_root=True), "tree")
    if props["after"] != "skipped":
        # A worker takes its node's GPUs, so a node that got a worker before its test would never be tested.
        specs = [
            record.spec for record in read_records(kube).values() if record.spec.label_selector == props["selector"]
        ]
        pools = [read_health(kube, spec) for spec in specs if spec.belongs_to_a_stack]
        passed = {name for pool in pools for name, own in pool.nodes.items() if own.has_passed}
        nodes = [node for node in nodes if name_of(node) in passed or WORKER_LABEL in labels_of(node)]
    return {name_of(node): places[name_of(node)] for node in nodes if _place_of(node) != places[name_of(node)]}


def _places(switch: Switch, above: str) -> dict[str, str]:
    path = f"{above}:{switch.name}"
    below = {node: place for child in switch.children for node, place in _places(child, path).items()}
    return dict.fromkeys(switch.nodes, path) | below


def _place_of(node: Object) -> str | None:
    return node["metadata"].get("annotations", {}).get(TOPOLOGY_ANNOTATION) if WORKER_LABEL in labels_of(node) else None
