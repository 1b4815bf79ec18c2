"""What a cloud gives `gpuyard testbed`: a way to find testbeds by their tags and delete them, with no Pulumi state."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol

from gpuyard.clouds.registry import definition_of, definitions
from gpuyard.errors import InputError
from gpuyard.project.state import Deployment


@dataclass(frozen=True)
class SweepScope:
    region: str
    owner: str
    say: Callable[[str], None]
    deployment: Deployment = field(default_factory=lambda: Deployment({}))
    """The testbed's state, if there is any. Its provider's settings say whose account this is."""


@dataclass
class SweepReport:
    expired: dict[str, list[str]] = field(default_factory=dict)
    """What each selected testbed had when the sweep began."""
    kept: dict[str, str] = field(default_factory=dict)
    """Testbeds that were left alone, and why."""
    deleted: list[str] = field(default_factory=list)
    left_behind: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not (self.errors or self.left_behind)


class Sweeper(Protocol):
    """Finds and deletes a cloud's testbeds. It is constructed from a SweepScope."""

    def expired(self, now: datetime, *, delete: bool) -> SweepReport: ...

    def testbed(self, id: str) -> SweepReport:
        """Delete the testbed with this id, whatever its deadline."""
        ...


def sweeper_for(service: str | None, scope: SweepScope) -> Sweeper:
    """The Sweeper of the cloud `service`. By default, of the first cloud that has a sweep."""
    served = [name for name, cloud in definitions().items() if cloud.sweep]
    cloud = definition_of(service or served[0])
    if cloud.sweep is None:
        raise InputError(
            f"recipe.service: {service} has no sweep, so it has no testbeds. These do: {', '.join(served)}."
        )
    return cloud.load(cloud.sweep)(scope)
