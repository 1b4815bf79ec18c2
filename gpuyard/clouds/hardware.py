"""How GPUs and instance types are described. Each cloud lists its own types."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuyard.labels import CLIQUE_LABEL


class Gpu(NamedTuple):
    name: str
    usable_gib: float
    """The GPU memory that PyTorch reports."""
    bf16_tflops: float
    """Peak BF16 throughput, without sparsity."""
    has_mxfp8: bool = False
    per_node: int = 8
    rack_nodes: int = 0
    """How many nodes of a full rack share NVLink. 0 where NVLink ends at the node."""


GPUS = {
    gpu.name: gpu
    for gpu in (
        Gpu("b200", 178.35, 2250, True),
        Gpu("gb200", 184.0, 2500, True, per_node=4, rack_nodes=18),
        Gpu("h200", 139.7, 989),
        Gpu("h100", 79.1, 989),
    )
}


def comes_in_racks(accelerator: str) -> bool:
    return accelerator in GPUS and GPUS[accelerator].rack_nodes > 0


class Interface(NamedTuple):
    card: int
    device: int
    type: str


@dataclass(frozen=True)
class InstanceType:
    """A kind of GPU node that a cloud sells."""

    name: str
    service: str
    accelerator: str
    gpus: int
    vcpus: int
    interfaces: tuple[Interface, ...]
    dollars_per_hour: float | None
    """The on-demand list price in us-east-1. None where no list price is known."""
    pair_busbw: float | None
    """Published all-reduce bus bandwidth on two nodes, in GB/s. NVLink makes it higher than the network alone would."""
    ring_busbw: float | None
    """Published all-reduce bus bandwidth on a larger pool, in GB/s. It is used for any pool of three or more nodes."""

    cuda: int = 12
    """The oldest major CUDA version that supports these GPUs."""
    network_layers: int = 3
    """How many levels of switches the cloud reports above a node."""
    fabric: str = "efa"
    """The name of the fabric profile that pods need on this type."""
    gpu_memory_gib: float | None = None
    """The memory of each GPU, which limits the largest message that the gate sends."""
    reports_nvswitch: bool = False
    """Whether nvidia-smi gives an NVSwitch fabric state, as it does on 8-GPU boards from H100 on."""
    gpudirect: bool = False
    """Whether a healthy node uses GPUDirect RDMA, in which the network adapters read GPU memory directly."""
    nvlinks: int | None = None
    """The number of NVLinks on each GPU."""
    node_busbw: float | None = None
    """Published all-reduce bus bandwidth inside one node, in GB/s, without NVLink SHARP."""
    fabric_gbps: int | None = None
    """The total line rate of a node's fabric adapters, in Gbit/s."""
    rack_label: str = CLIQUE_LABEL
    """For GPUs that come in racks, the node label that names a node's rack."""
    taints: tuple[str, ...] = ()
    """The keys of the NoSchedule taints that the cloud puts on these nodes, besides the GPU taint."""

    @property
    def fabric_devices(self) -> int:
        return sum(interface.type.startswith(("efa", "rdma")) for interface in self.interfaces)

    def cost_per_hour(self, nodes: int) -> float | None:
        return None if self.dollars_per_hour is None else round(nodes * self.dollars_per_hour, 2)


GB200 = InstanceType(
    "gb200",
    service="any",
    accelerator="gb200",
    gpus=4,
    vcpus=144,
    interfaces=tuple(Interface(card, 0, "rdma") for card in range(4)),
    dollars_per_hour=None,
    pair_busbw=None,
    ring_busbw=None,
    network_layers=0,
    fabric="infiniband",
    gpu_memory_gib=185,
    reports_nvswitch=True,
    gpudirect=True,
    nvlinks=18,
    node_busbw=663,
)
"""One arm64 node of a GB200 NVL72 rack, in any cluster. Each cloud's own type is this one with a few changes."""
