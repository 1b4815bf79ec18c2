"""Faults that a rehearsal can plant on a node."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpuyard.errors import InputError, suggest

if TYPE_CHECKING:
    from gpuyard.rehearsal.cluster.kubelet import Kubelet
    from gpuyard.rehearsal.cluster.machine import Machine

_RESERVATION_NODES = 4
_OF_THE_ACCOUNT = ("no-capacity", "no-capacity-once")
_OF_RACKS = ("nvlink-fallback", "slow-adapters", "no-channel", "wrong-clique", "slow-rack")
NAMES = (
    *("slow-node", "missing-gpu", "missing-node", "tcp-fallback"),
    *("fabric-manager", "wrong-values", "hang", "slow-switch", "half-fabric", "bad-gpu", "gpu-needs-reset"),
    *("no-pod-address", "gpudirect-off", "missing-adapter", "same-host", "no-mount"),
    *("nvls-broken", "throttled", "pull-retry", *_OF_RACKS, *_OF_THE_ACCOUNT),
)


@dataclass
class Fault:
    name: str
    index: int | None = None
    """The node's place in its pool. By default the last node, and for same-host every node."""
    pool: str = "gpu"
    node: str | None = None
    """The name of the node that got the fault."""
    is_spent: bool = False

    @classmethod
    def parse(cls, text: str) -> "Fault":
        name, equals, index = text.partition("=")
        if name not in NAMES:
            raise InputError(f"--fault: {name!r} is not a fault. {suggest(name, NAMES)}")
        if equals and (name in _OF_THE_ACCOUNT or not (index.isascii() and index.isdigit() and len(index) < 6)):
            raise InputError(f"--fault {text}: give a node's index from 0, as in slow-node=1. no-capacity takes none.")
        return cls(name, int(index) if equals else None)

    def hits(self, pool: str, index: int, size: int) -> bool:
        place = self.index if self.index is not None else index if self.name == "same-host" else size - 1
        return self.name not in _OF_THE_ACCOUNT and (pool, index) == (self.pool, place)


def aim(faults: Sequence[Fault], pools: object, *, has_racks: bool = False) -> None:
    """Assign the faults to the pool named gpu, or else the first by name. Refuses a node index beyond the pool."""
    if not (isinstance(pools, dict) and pools):
        return
    name = "gpu" if "gpu" in pools else min(pools)
    nodes = str(pools[name].get("nodes", _RESERVATION_NODES)) if isinstance(pools[name], dict) else ""
    for fault in faults:
        fault.pool = name
        if fault.name in _OF_RACKS and not has_racks:
            raise InputError(f"--fault {fault.name}: only racks can have it. Rehearse a stack such as nvl72-attach.")
        if nodes.isdecimal() and (fault.index or 0) >= int(nodes):
            why = f"pools.{name}.nodes is {nodes}, so it has no node {fault.index or 0}"
            raise InputError(f"--fault {fault.name}: {why}. Indexes start at 0.")


def is_out_of_stock(faults: Sequence[Fault]) -> bool:
    """Whether this request for GPU machines is refused."""
    for fault in faults:
        if fault.name in _OF_THE_ACCOUNT and not fault.is_spent:
            fault.is_spent = fault.name == "no-capacity-once"
            return True
    return False


def boot(kubelet: "Kubelet", faults: Sequence[Fault], machine: "Machine", pool: str, index: int, size: int) -> None:
    """Give the machine the faults meant for its index in the pool, and join it to the cluster unless it is missing."""
    for fault in faults:
        if machine.gpus and fault.hits(pool, index, size):
            machine.faults.add(fault.name)
            fault.node = machine.name
    if "missing-node" not in machine.faults:
        kubelet.join(machine)
