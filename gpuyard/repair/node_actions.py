"""What a repair needs from a cloud."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, runtime_checkable

from gpuyard.clouds.registry import definitions
from gpuyard.errors import GpuyardError, InputError
from gpuyard.kube.client import Kube
from gpuyard.validation.model.spec import GateSpec


@dataclass(frozen=True)
class Capacity:
    """What would stand behind a replacement."""

    is_reserved: bool = False
    ends_at: datetime | None = None


class NodeActions(Protocol):
    """Made from the pool's `CloudAccess.settings`, its name and the cluster's address. Each may raise GpuyardError."""

    def capacity(self) -> Capacity: ...

    def group_of(self, instance: str) -> str:
        """What would launch its replacement. Raises unless the instance is this pool's, in this cluster."""
        ...

    def reboot(self, instance: str) -> None: ...

    def terminate(self, instance: str) -> None:
        """So that its group launches another."""
        ...

    def is_leaving(self, instance: str) -> bool:
        """Whether it has been terminated, by anyone."""
        ...

    def advance(self, group: str, instance: str) -> str:
        """Remove what holds up a drained instance's end, and say what its replacement is waiting for."""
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


def cloud_status(kube: Kube, spec: GateSpec) -> CloudStatus:
    """Whoever has only a kubeconfig cannot ask the cloud, and still gets the rest of the status."""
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
