"""Compare a pool's nodes with what was configured. The counts never come from what is found."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuyard.kube.client import Kube, Object, is_ready, labels_of, name_of
from gpuyard.labels import GPU_RESOURCE
from gpuyard.validation.spec import GateSpec
from gpuyard.validation.verdict import Reason

_DRIVER_VERSION = "nvidia.com/cuda.driver-version.full"
_DRIVER_UPGRADE = "nvidia.com/gpu-driver-upgrade-state"


class NodeFault(NamedTuple):
    node: str
    reason: Reason


def count_fault(nodes: list[Object], spec: GateSpec) -> Reason | None:
    found = f"{len(nodes)} nodes match {spec.label_selector}, and {spec.nodes} are configured."
    if len(nodes) < spec.nodes:
        remedy = "Read the node group's health and scaling activity, then the boot log of any instance that is running."
        return Reason(code="missing-node", message=found, remedy=remedy)
    if len(nodes) > spec.nodes:
        remedy = "Let the pool finish scaling in, or remove the label from nodes that are not part of it."
        return Reason(code="extra-node", message=found, remedy=remedy)
    return None


def node_faults(nodes: list[Object], spec: GateSpec) -> list[NodeFault]:
    return [NodeFault(name_of(node), reason) for node in nodes for reason in _faults_of(node, spec)]


def _faults_of(node: Object, spec: GateSpec) -> Iterator[Reason]:
    if not is_ready(node):
        yield Reason(code="node-not-ready", message="not Ready", remedy="Read `kubectl describe node`.")
        return
    if node["spec"].get("unschedulable"):
        yield Reason(code="node-cordoned", message="cordoned", remedy="Run `kubectl uncordon` once its work is done.")
    if labels_of(node).get(_DRIVER_UPGRADE, "upgrade-done") != "upgrade-done":
        remedy = "Let gpu-operator finish. It waits for GPU pods to end."
        yield Reason(code="driver-upgrading", message="its driver is being upgraded", remedy=remedy)
    gpu_remedy = "With none, read gpu-operator's pods on the node. With too few, look for Xid in its kernel log."
    device_remedy = "With none, check that the device plugin runs there. Otherwise check the node's interfaces."
    network_remedy = "Check that the cluster has this network, and that the node has an interface on it."
    for code, resource, expected, remedy in (
        ("missing-gpu", GPU_RESOURCE, spec.gpus_per_node, gpu_remedy),
        ("fabric-devices", spec.fabric.device_resource, spec.devices_per_node, device_remedy),
        *(("fabric-devices", resource, 1, network_remedy) for resource in spec.fabric.node_resources),
    ):
        found = node["status"].get("allocatable", {}).get(resource, "0")
        if resource and found != str(expected):
            yield Reason(code=code, message=f"{found} of {expected} {resource}", remedy=remedy)


def identity(node: Object) -> dict[str, str]:
    """What must stay the same for a measurement of this node to hold."""
    info = node["status"].get("nodeInfo", {})
    return {
        "instance": node["spec"].get("providerID", ""),
        "boot": info.get("bootID", ""),
        "image": f"{info.get('osImage', '')} {info.get('kernelVersion', '')}",
        "driver": labels_of(node).get(_DRIVER_VERSION, ""),
    }


def gpu_users(kube: Kube, nodes: list[str], ours: str, operator_namespace: str) -> list[str]:
    """Pods that hold GPUs on these nodes, apart from this run's and the operator's brief self-test."""
    pool = set(nodes)
    running = kube.items("/api/v1/pods", fieldSelector="status.phase!=Succeeded,status.phase!=Failed")
    return sorted(
        f"{pod['metadata']['namespace']}/{name_of(pod)}"
        for pod in running
        if pod["spec"].get("nodeName") in pool
        and not name_of(pod).startswith(ours)
        and not (pod["metadata"]["namespace"] == operator_namespace and "validator" in name_of(pod))
        and any(
            container.get("resources", {}).get("limits", {}).get(GPU_RESOURCE, "0") != "0"
            for container in [*pod["spec"]["containers"], *pod["spec"].get("initContainers", [])]
        )
    )
