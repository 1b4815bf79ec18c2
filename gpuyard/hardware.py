"""Facts about GPU instance types. docs/hardware.md gives their sources."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuyard.errors import suggest


class Gpu(NamedTuple):
    name: str
    usable_gib: float
    """What PyTorch sees."""
    bf16_tflops: float
    """The dense peak."""
    has_mxfp8: bool = False


GPUS = {gpu.name: gpu for gpu in (Gpu("b200", 178.35, 2250, True), Gpu("h200", 139.7, 989), Gpu("h100", 79.1, 989))}


class Interface(NamedTuple):
    card: int
    device: int
    type: str


@dataclass(frozen=True)
class InstanceType:
    name: str
    service: str
    accelerator: str
    gpus: int
    vcpus: int
    interfaces: tuple[Interface, ...]
    dollars_per_hour: float | None
    """The on-demand list price in us-east-1. None where no list price is known."""
    pair_busbw: float | None
    """Published all-reduce bus bandwidth on two nodes, in GB/s. NVLink flatters it."""
    ring_busbw: float | None
    """The same on a larger pool, which stands for any size from three up."""

    cuda: int = 12
    """The oldest major CUDA version that has code for its GPUs."""
    network_layers: int = 3
    """How many levels of switches its cloud reports."""
    fabric: str = "efa"
    """The fabric profile that its pods need."""

    @property
    def fabric_devices(self) -> int:
        return sum(interface.type.startswith(("efa", "rdma")) for interface in self.interfaces)

    def cost_per_hour(self, nodes: int) -> float | None:
        return None if self.dollars_per_hour is None else round(nodes * self.dollars_per_hour, 2)


def _efa_on_every_card(cards: int) -> tuple[Interface, ...]:
    """One interface with an address, then an EFA without one on each card. Card 0 carries both."""
    return Interface(0, 0, "interface"), *(Interface(card, int(card == 0), "efa-only") for card in range(cards))


# Card 0 of p6-b300 cannot carry EFA.
_B300 = (Interface(0, 0, "interface"), *(Interface(card, 0, "efa-only") for card in range(1, 17)))
# p5 has two slots on card 0. With both taken, a node would have addresses for only 51 pods.
_P5 = (Interface(0, 0, "efa"), *(Interface(card, 1, "efa-only") for card in range(1, 32)))
_ROCE = tuple(Interface(card, 0, "interface" if card < 2 else "rdma") for card in range(10))

INSTANCE_TYPES = {
    instance.name: instance
    for instance in (
        InstanceType(
            "p6-b200.48xlarge", "eks", "b200", 8, 192, _efa_on_every_card(8), 113.9328, 684, 377, network_layers=4
        ),
        InstanceType("p6-b300.48xlarge", "eks", "b300", 8, 192, _B300, 142.416, 654, 765, cuda=13, network_layers=4),
        InstanceType("p5en.48xlarge", "eks", "h200", 8, 192, _efa_on_every_card(16), 63.296, None, None),
        InstanceType("p5.48xlarge", "eks", "h100", 8, 192, _P5, 55.04, 487, None),
        InstanceType("a4-highgpu-8g", "gke", "b200", 8, 224, _ROCE, None, 684, None, network_layers=2, fabric="gib"),
        InstanceType("BM.GPU.B200.8", "oke", "b200", 8, 256, _ROCE, None, None, None, fabric="oke"),
    )
}

_NOT_SOLD = {
    "p6e-gb200.48xlarge": "EC2 has no such size: GB200 is p6e-gb200.36xlarge, which gpuyard does not build.",
    "Standard_ND96isr_B200_v6": (
        "Azure lists no such size. Its Blackwell sizes are Standard_ND128isr_NDR_GB200_v6, "
        "Standard_ND128isr_GB300_v6 and the NC RTXPRO6000BSE v6 series, which gpuyard does not build."
    ),
}


def default_instance_type(service: str, accelerator: str) -> InstanceType | None:
    wanted = service, accelerator
    return next((item for item in INSTANCE_TYPES.values() if (item.service, item.accelerator) == wanted), None)


def unknown_type_remedy(name: str) -> str:
    return f"{_NOT_SOLD.get(name, '')} {suggest(name, INSTANCE_TYPES)}".strip()
