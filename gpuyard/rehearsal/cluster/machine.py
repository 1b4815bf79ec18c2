"""A simulated machine. Every field is derived from what the stack declared."""

import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gpuyard.kube.client import Object


@dataclass
class Machine:
    name: str
    provider_id: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    taints: list[dict[str, str]] = field(default_factory=list)
    gpus: int = 0
    fabric_devices: int = 0
    full_fabric_devices: int = 8
    link_speed: float = 1
    leaf: str = ""
    """The leaf switch that the machine is connected to."""
    network: str = "efa"
    """NCCL's name for the machine's fabric."""
    device_resource: str | None = None
    """Set if something outside the stack already advertises its fabric devices."""
    pod_networks: list[str] = field(default_factory=list)
    """On GKE, the Network objects through which a pod gets its fabric devices."""
    has_gib: bool = False
    has_device_plugin: bool = False
    """Whether its cloud advertises the GPUs."""
    has_driver: bool = True
    """Whether the machine's image includes the NVIDIA driver."""
    has_nvswitch_modules: bool = True
    reports_nvswitch: bool = True
    gpu_memory_gib: float = 179
    gpudirect: bool = True
    os_image: str = "Amazon Linux 2023"
    kernel: str = "6.12.0"
    fabric_is_open: Callable[[], bool] = lambda: True
    """Whether its security groups let fabric traffic in and out, as they stand now."""
    faults: set[str] = field(default_factory=set)
    host: str = field(default_factory=lambda: str(uuid.uuid4()))
    """The physical server, from which its GPUs take their UUIDs."""
    module_parameters: dict[str, str] = field(default_factory=dict)
    boot_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    clique: str = ""
    """The NVLink clique of its rack, if it is in one."""
    host_runs_imex: bool = False

    @property
    def gpu_clique(self) -> str:
        """The clique that its GPUs report."""
        return f"{self.clique}7" if "wrong-clique" in self.faults else self.clique

    def gives_channel(self, pod: Object) -> bool:
        container = pod["spec"]["containers"][0]
        asks_host = any(entry["name"] == "NVIDIA_IMEX_CHANNELS" for entry in container["env"])
        has_claim = bool(container["resources"].get("claims") and pod["status"].get("resourceClaimStatuses"))
        return (asks_host if self.host_runs_imex else has_claim) and "no-channel" not in self.faults

    @property
    def working_gpus(self) -> int:
        return self.gpus - ("missing-gpu" in self.faults)

    @property
    def nvswitch_is_up(self) -> bool:
        return (self.has_nvswitch_modules or not self.reports_nvswitch) and "fabric-manager" not in self.faults

    @property
    def opened_adapters(self) -> int:
        return self.fabric_devices - ("missing-adapter" in self.faults)

    def place(self, labels: Sequence[str], slot: int) -> None:
        """Set the topology labels. Four machines share a leaf switch, and four switches share a parent switch."""
        for level, label in enumerate(labels):
            self.leaf = self.labels[label] = f"nn-{level + 1}{slot // 4 ** (len(labels) - level):04}"

    def reaches_fabric(self, pod: Object) -> bool:
        container = pod["spec"]["containers"][0]
        mounts = {mount["mountPath"] for mount in container["volumeMounts"]}
        if self.network == "gIB":
            interfaces = json.loads(pod["metadata"].get("annotations", {}).get("networking.gke.io/interfaces", "[]"))
            attached = {item["network"] for item in interfaces}.issuperset(self.pod_networks)
            return attached and self.has_gib and {"/usr/local/gib", "/usr/local/nvidia"} <= mounts
        return len(container["resources"]["limits"]) > 1 or "/dev/infiniband" in mounts

    def node(self, kubelet_port: int) -> Object:
        capacity = {"cpu": "192", "memory": "2Ti", "ephemeral-storage": "1Ti", "pods": "110"}
        # The shared RDMA plugin advertises slots for pods, and not adapters.
        devices = 64 if self.device_resource == "rdma/ib" and self.fabric_devices else self.fabric_devices
        capacity |= {self.device_resource: str(devices)} if self.device_resource else {}
        capacity |= {"nvidia.com/gpu": str(self.working_gpus)} if self.has_device_plugin else {}
        capacity |= {f"networking.gke.io.networks/{name}": "1" for name in self.pod_networks}
        labels = {"kubernetes.io/hostname": self.name, "kubernetes.io/os": "linux", **self.labels}
        return {
            "metadata": {
                "name": self.name,
                "labels": labels | ({"nvidia.com/gpu.present": "true"} if self.gpus else {}),
            },
            "spec": {"providerID": self.provider_id, "taints": self.taints},
            "status": {
                "capacity": capacity,
                "allocatable": capacity,
                "conditions": [{"type": "Ready", "status": "True"}],
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}},
                "nodeInfo": {"bootID": self.boot_id, "osImage": self.os_image, "kernelVersion": self.kernel},
            },
        }
