"""What the program needs from a cloud, and which clouds there are."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pulumi

from gpuyard.components.remembered import Choice
from gpuyard.errors import InputError, suggest
from gpuyard.recipes.preconditions import Fact
from gpuyard.stacks.loading import Stack
from gpuyard.validation.fabric import FabricProfile
from gpuyard.validation.spec import Published
from gpuyard.validation.verdict import Reason

_CLOUDS = {
    "eks": "gpuyard.stacks.eks:Eks",
    "gke": "gpuyard.stacks.stubs:gke",
    "aks": "gpuyard.stacks.stubs:aks",
    "oke": "gpuyard.stacks.stubs:oke",
}


@dataclass(frozen=True)
class PoolPlan:
    """A pool as it will be built. All plain values, known at preview."""

    nodes: int
    selector: dict[str, str]
    gpus_per_node: int
    devices_per_node: int
    fabric: FabricProfile
    published: Published
    replace_command: str
    restarted_by: Mapping[str, Choice]
    """By config path."""
    cost_per_hour: float
    pending: Reason | None = None
    """Why the nodes cannot be there yet."""


@dataclass(frozen=True)
class ClusterHandle:
    kubeconfig: pulumi.Output[str]
    provider: pulumi.ProviderResource
    ready: Sequence[pulumi.Resource]
    """What charts must wait for."""
    owned: pulumi.Resource | None
    """The resource whose deletion takes every Kubernetes object with it, if the stack has one."""
    access_command: pulumi.Input[str]
    outputs: Mapping[str, Any]


@dataclass(frozen=True)
class PoolHandle:
    ready: Sequence[pulumi.Resource]
    identity: pulumi.Input[str]
    outputs: Mapping[str, Any]


class Cloud(Protocol):
    """Made from a Stack. Making it and `plan` may raise InputError, and declare nothing."""

    def facts(self) -> Mapping[str, Fact]:
        """Values for the recipe's constraints, such as K8s.server.version. Asks no API."""
        ...

    def plan(self) -> Mapping[str, PoolPlan]:
        """Look up what the pools need."""
        ...

    def cluster(self, after: Sequence[pulumi.Resource]) -> ClusterHandle: ...

    def pool(self, name: str, after: Sequence[pulumi.Resource]) -> PoolHandle: ...


def cloud_for(service: str) -> Callable[[Stack], Cloud]:
    """Only the chosen cloud's SDK is imported."""
    if service not in _CLOUDS:
        raise InputError(f"recipe.service: {service!r} is not a cloud. {suggest(service, _CLOUDS)}")
    module, _, name = _CLOUDS[service].partition(":")
    return getattr(importlib.import_module(module), name)
