"""What a roll needs from a cloud."""

from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from gpuyard.repair.node_actions import Capacity


@dataclass(frozen=True)
class NodeGroup:
    """A group as the service that launches its instances sees it now."""

    size: int
    """How many instances the group is meant to have."""
    members: list[str] = field(default_factory=list)
    """The instances that are starting or running."""
    leaving: list[str] = field(default_factory=list)
    """The instances that are shutting down."""


@runtime_checkable
class MovesNodes(Protocol):
    """NodeActions that can carry out a roll. Groups go by their names in the `Roll`."""

    def capacity(self) -> Capacity: ...

    def node_group(self, name: str) -> NodeGroup: ...

    def require_launches(self, name: str) -> None:
        """Raise GpuyardError if the group could not launch an instance, even with a free slot."""
        ...

    def remove(self, name: str, instance: str) -> None:
        """Terminate the instance and lower the group's size. If the cloud is busy, do nothing."""
        ...

    def hasten(self, name: str, instance: str) -> None:
        """Let an instance that is leaving, and has no pod to evict, shut down at once."""
        ...

    def lower(self, name: str, size: int) -> None:
        """Cancel launches that have not succeeded. `size` is never below the number of members."""
        ...

    def grow(self, name: str, size: int, most: int) -> None:
        """Raise the group's size. That takes effect a little later, and not at all if the cloud is busy."""
        ...
