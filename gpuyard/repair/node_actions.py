"""What a repair needs from a cloud."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, runtime_checkable

from gpuyard.clouds.registry import definitions
from gpuyard.errors import GpuyardError, InputError
from gpuyard.kube.client import Kube, Object
from gpuyard.validation.model.spec import GateSpec


@dataclass(frozen=True)
class Capacity:
    """Whether a reservation guarantees a replacement instance, and when that reservation ends."""

    is_reserved: bool = False
    ends_at: datetime | None = None
    starts_at: datetime | None = None
    """Set while the reservation has not started."""
    free_slots: int | None = None


class NodeActions(Protocol):
    """Built from `CloudAccess.settings`, the pool's name and the cluster's URL. Any method may raise GpuyardError."""

    def capacity(self) -> Capacity: ...

    def group_of(self, instance: str) -> str:
        """The group that would launch a replacement. Raises unless the instance is in this pool and this cluster."""
        ...

    def reboot(self, instance: str) -> None: ...

    def terminate(self, instance: str) -> None:
        """Terminate the instance in such a way that its group launches a replacement."""
        ...

    def is_leaving(self, instance: str) -> bool:
        """Whether the instance has been terminated, by gpuyard or by anyone else."""
        ...

    def advance(self, group: str, instance: str) -> str:
        """Unblock the termination of a drained instance, and say what its replacement is waiting for."""
        ...


@runtime_checkable
class KnowsGroupSize(Protocol):
    """NodeActions that can tell a repair not to wait for a replacement that a scale-in has cancelled."""

    def size_of(self, group: str) -> int:
        """How many instances the pool that has this group is meant to have. In a roll, that counts both groups."""
        ...


@dataclass(frozen=True)
class CloudStatus:
    """What only the cloud knows of a pool."""

    notes: Sequence[str] = ()
    usable_until: datetime | None = None


@runtime_checkable
class ReportsStatus(Protocol):
    """NodeActions that add to `gpuyard status`."""

    def status(self) -> CloudStatus: ...


@runtime_checkable
class ReportsMaintenance(Protocol):
    """NodeActions that can tell a watch what the cloud plans to do to its instances."""

    def maintenance(self) -> Mapping[str, str]:
        """By instance id, what is scheduled and when. Instances of other pools may be among them."""
        ...


def cloud_status(kube: Kube, spec: GateSpec) -> CloudStatus:
    """A cloud error becomes a note, so that a user with only a kubeconfig still gets the cluster's status."""
    try:
        actions = node_actions_for(kube, spec)
        return actions.status() if isinstance(actions, ReportsStatus) else CloudStatus()
    except GpuyardError as error:
        return CloudStatus([f"The cloud's view of this pool is not shown. {error}"])


def node_actions_for(kube: Kube, spec: GateSpec) -> NodeActions | None:
    if spec.cloud is None:
        return None
    # A spec may come from the cluster, and whoever can write there must not choose what runs here.
    if spec.cloud.node_actions not in {cloud.node_actions for cloud in definitions().values()}:
        raise InputError(f"Pool {spec.pool} is repaired by {spec.cloud.node_actions}, which no installed cloud gives.")
    return pkgutil.resolve_name(spec.cloud.node_actions)(spec.cloud.settings, spec.pool, kube.server)


def old_nodes_capacity(kube: Kube, spec: GateSpec, nodes: Mapping[str, Object]) -> dict[str, Capacity]:
    """By node, the capacity of the group that a roll is emptying."""
    if not (spec.roll and (cloud := node_actions_for(kube, spec.model_copy(update={"cloud": spec.roll.source_cloud})))):
        return {}
    return dict.fromkeys((name for name, node in nodes.items() if spec.roll.is_old(node)), cloud.capacity())
