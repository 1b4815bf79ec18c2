"""Facts about GPU instance types. docs/hardware.md gives their sources."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuyard.errors import suggest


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
    dollars_per_hour: float
    """The on-demand list price in us-east-1."""
    pair_busbw: float | None
    """Published all-reduce bus bandwidth on two nodes, in GB/s. NVLink flatters it."""
    ring_busbw: float | None
    """The same on four nodes, which stands for any size from three up."""

    @property
    def fabric_devices(self) -> int:
        return sum(interface.type.startswith("efa") for interface in self.interfaces)


def _efa_on_every_card(cards: int) -> tuple[Interface, ...]:
    """One interface with an address, then an EFA without one on each card. Card 0 carries both."""
    return Interface(0, 0, "interface"), *(Interface(card, int(card == 0), "efa-only") for card in range(cards))


INSTANCE_TYPES = {
    instance.name: instance
    for instance in (
        InstanceType("p6-b200.48xlarge", "eks", "b200", 8, 192, _efa_on_every_card(8), 113.9328, 684, 377),
    )
}

_NOT_SOLD = {
    "p6e-gb200.48xlarge": "EC2 has no such size: GB200 is p6e-gb200.36xlarge, which gpuyard does not build.",
    "Standard_ND96isr_B200_v6": (
        "Azure lists no such size. Its Blackwell sizes are Standard_ND128isr_NDR_GB200_v6 and "
        "Standard_ND128isr_GB300_v6, which gpuyard does not build."
    ),
}


def default_instance_type(service: str, accelerator: str) -> InstanceType | None:
    wanted = service, accelerator
    return next((item for item in INSTANCE_TYPES.values() if (item.service, item.accelerator) == wanted), None)


def unknown_type_remedy(name: str) -> str:
    return f"{_NOT_SOLD.get(name, '')} {suggest(name, INSTANCE_TYPES)}".strip()
