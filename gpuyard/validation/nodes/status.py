"""Compare a pool's nodes with what was configured. Expected counts always come from the spec."""

from collections.abc import Iterator, Mapping

from gpuyard.clouds.registry import node_conditions
from gpuyard.kube.client import Kube, Object, condition, is_ready, labels_of, name_of
from gpuyard.kube.node_users import PARTS_OF_A_GPU, node_users, quantity
from gpuyard.labels import GPU_RESOURCE
from gpuyard.validation.model.findings import GateFinding, fault, warning
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.nodes.quarantine import is_cordoned

DRIVER_VERSION = "nvidia.com/cuda.driver-version.full"
STATUS_FAULTS = {"node-not-ready", "disk-pressure", "node-condition", "missing-gpu", "fabric-devices", "no-rack"}
"""A node's own status shows these, and also shows when they have passed."""
_DRIVER_UPGRADE = "nvidia.com/gpu-driver-upgrade-state"


def count_fault(nodes: list[Object], spec: GateSpec) -> GateFinding | None:
    found = f"{len(nodes)} nodes match {spec.label_selector}, and {spec.nodes} are configured."
    return (
        None if len(nodes) == spec.nodes else fault("missing-node" if len(nodes) < spec.nodes else "extra-node", found)
    )


def node_faults(nodes: list[Object], spec: GateSpec) -> list[GateFinding]:
    """The faults that keep nodes from being tested. Some of these faults clear as a node finishes starting."""
    return [found for node in nodes for found in _faults_of(node, spec)]


def _faults_of(node: Object, spec: GateSpec) -> Iterator[GateFinding]:
    name = name_of(node)
    if not is_ready(node):
        yield fault("node-not-ready", "not Ready", name)
        return
    if is_cordoned(node):
        yield fault("node-cordoned", "cordoned", name)
    if labels_of(node).get(_DRIVER_UPGRADE, "upgrade-done") != "upgrade-done":
        yield fault("driver-upgrading", "its driver is being upgraded", name)
    if condition(node, "DiskPressure").get("status") == "True":
        yield fault("disk-pressure", "short of disk", name)
    yield from (found for found in agent_findings(node) if not found.is_warning)
    if spec.racks and not spec.racks.of(node):
        yield fault("no-rack", f"it has no label {spec.racks.label}", name)
    is_shared = _shares_gpus(node, spec)
    if is_shared:
        yield fault("gpus-shared", "its GPUs are time-sliced or split with MIG", name)
    for code, resource, expected in (
        ("missing-gpu", GPU_RESOURCE, 0 if is_shared else spec.gpus_per_node),
        ("fabric-devices", spec.fabric.device_resource, spec.devices_per_node),
        *(("fabric-devices", resource, 1) for resource in spec.fabric.node_resources),
    ):
        if resource and (found := _allocatable(node, resource)) < expected:
            # With none at all, a plugin that never started is likelier than the hardware.
            yield fault(code, f"{found} of {expected} {resource}", name, None if found else "reboot")


def _allocatable(node: Object, resource: str) -> int:
    return quantity(node["status"].get("allocatable", {}).get(resource, 0))


def _shares_gpus(node: Object, spec: GateSpec) -> bool:
    """The node then advertises slices, and their number says nothing of how many GPUs work."""
    resources = node["status"].get("allocatable", {})
    has_slices = any(name.startswith(PARTS_OF_A_GPU) and _allocatable(node, name) for name in resources)
    # The label shows MIG while the GPUs are being split, and under the strategy that names slices as whole GPUs.
    has_mig = labels_of(node).get("nvidia.com/mig.config", "all-disabled") != "all-disabled"
    return has_slices or has_mig or _allocatable(node, GPU_RESOURCE) > spec.gpus_per_node


def has_settled(node: Object, found: GateFinding, spec: GateSpec) -> bool:
    """Whether a fault will persist, as opposed to clearing when the node finishes starting."""
    allocatable = node["status"].get("allocatable", {})
    return {
        "node-not-ready": condition(node, "Ready").get("status") == "Unknown",
        "node-cordoned": _is_cordoned_by_hand(node),
        "missing-gpu": allocatable.get(GPU_RESOURCE, "0") != "0",
        "fabric-devices": allocatable.get(spec.fabric.device_resource, "0") != "0",
        "node-condition": _is_from_this_boot(node),
    }.get(found.reason.code, found.reason.code in ("disk-pressure", "gpus-shared"))


def lasting_faults(nodes: list[Object], faults: list[GateFinding], spec: GateSpec) -> list[GateFinding]:
    """The faults that only a person or a repair can clear."""
    by_name = {name_of(node): node for node in nodes}
    lasting = [found for found in faults if found.node and has_settled(by_name[found.node], found, spec)]
    if len(nodes) <= spec.nodes:
        return lasting
    # A pool that gpuyard made may just have been scaled in. In other pools, a leaving node is cordoned or not Ready.
    staying = sum(is_ready(node) and not node["spec"].get("unschedulable") for node in nodes)
    is_oversize = staying > spec.nodes and not spec.quarantines
    extra = [found for found in faults if found.reason.code == "extra-node" and is_oversize]
    return extra + [found for found in lasting if found.reason.code != "node-cordoned"]


def _is_cordoned_by_hand(node: Object) -> bool:
    """Only a cordon made with kubectl lasts. A Kubernetes operator that cordons a node also uncordons it."""
    return (
        any(
            entry.get("manager", "").startswith("kubectl")
            and "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
            for entry in node["metadata"].get("managedFields", [])
        )
        and labels_of(node).get(_DRIVER_UPGRADE, "upgrade-done") == "upgrade-done"
    )


def agent_findings(node: Object) -> Iterator[GateFinding]:
    """From the node conditions that a cloud's monitoring agent sets."""
    for kind, judge in node_conditions().items():
        if (state := condition(node, kind)).get("status") == "False":
            why, message = state.get("reason", ""), state.get("message", "")
            said, meaning = f"{kind} is False, {why}: {message[:300]}", judge(why, message)
            if meaning == "reboot" or meaning == "replace":
                yield fault("node-condition", said, name_of(node), meaning)
            else:
                yield warning(meaning, said, name_of(node))


def _is_from_this_boot(node: Object) -> bool:
    """After a reboot, the health agent's old conditions stay on the node until the agent has restarted."""
    since = condition(node, "Ready").get("lastTransitionTime") or ""
    states = (condition(node, kind) for kind in node_conditions())
    return any((state.get("lastHeartbeatTime") or since) >= since for state in states if state.get("status") == "False")


def identity(node: Object) -> dict[str, str]:
    """What must stay the same for a measurement of this node to stay valid."""
    info = node["status"].get("nodeInfo", {})
    return {
        "instance": node["spec"].get("providerID", ""),
        "boot": info.get("bootID", ""),
        "image": f"{info.get('osImage', '')} {info.get('kernelVersion', '')}",
        "driver": labels_of(node).get(DRIVER_VERSION, ""),
    }


def instance_id(provider_id: str) -> str:
    return provider_id.rpartition("/")[2]


def instance_of(node: Object) -> str:
    return instance_id(identity(node)["instance"])


def pool_nodes(kube: Kube, spec: GateSpec) -> dict[str, Object]:
    return {name_of(node): node for node in kube.items("/api/v1/nodes", labelSelector=spec.label_selector)}


def pods_using_gpus(kube: Kube, spec: GateSpec, nodes: Mapping[str, Object]) -> dict[str, list[str]]:
    """By node, the pods that occupy GPUs which this pool's test needs. An idle Slurm worker counts."""
    users = node_users(kube, nodes, spec.operator_namespace)
    pods = {name: [user.pod for user in own if user.tested_pool != spec.pool] for name, own in users.items()}
    return {name: own for name, own in pods.items() if own}
