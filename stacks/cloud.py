"""What the program needs from a cloud."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol, runtime_checkable

import pulumi

from gpuyard.cloud_definition import CloudDefinition as CloudDefinition
from gpuyard.components.remembered import Choice
from gpuyard.fabric.mounts import Mount
from gpuyard.fabric.profile import FabricProfile
from gpuyard.recipes.preconditions import Fact
from gpuyard.validation.spec import DRAIN_COMMAND, CloudAccess, Hardware, Published
from gpuyard.validation.verdict import Reason


@dataclass(frozen=True)
class PoolPlan:
    """A pool as it will be built. All plain values, known at preview."""

    nodes: int
    selector: dict[str, str]
    gpus_per_node: int
    devices_per_node: int
    fabric: FabricProfile
    published: Published = field(default_factory=Published)
    replace_command: str = DRAIN_COMMAND
    """May hold {node} and {instance_id}."""
    restarted_by: Mapping[str, Choice] = field(default_factory=dict)
    """By config path: whatever restarts or replaces the nodes when it changes."""
    cost_per_hour: float | None = None
    pending: Reason | None = None
    """Why the nodes cannot be there yet."""
    topology_labels: Sequence[str] = ()
    """The node labels that name its switches, the widest first."""
    running: int | None = None
    """How many of its nodes run now, if the cloud was asked."""
    observed: Mapping[str, str] = field(default_factory=dict)
    """For paths in `restarted_by`, the value that the running nodes have, if the cloud was asked."""
    cluster_replaced_by: Collection[str] = ()
    """The paths in `restarted_by` whose edit replaces the whole cluster."""
    usable_until: datetime | None = None
    """When its reservation ends."""
    hardware: Hardware = field(default_factory=Hardware)
    reboot_command: str = ""
    """May hold {node} and {instance_id}."""
    cloud: CloudAccess | None = None
    """Where gpuyard can reboot and replace its nodes."""
    holds_untested: bool = False
    is_reserved: bool = False
    """Whether its cost runs on without its nodes."""


@dataclass(frozen=True)
class ClusterHandle:
    """A declared cluster. Give its `provider` to Kubernetes resources of your own."""

    kubeconfig: pulumi.Output[str]
    provider: pulumi.ProviderResource
    ready: Sequence[pulumi.Resource]
    """What charts must wait for."""
    owned: pulumi.Resource | None
    """The resource whose deletion takes every Kubernetes object with it, if the stack has one."""
    access_command: pulumi.Input[str]
    outputs: Mapping[str, Any]
    node_access: str = ""
    """How to inspect a node that has not joined. It is added to a failure of the gate."""
    mounts: Mapping[str, pulumi.Output[Mount]] = field(default_factory=dict)
    """By name, the storage that every job sees."""


@dataclass(frozen=True)
class PoolHandle:
    """A declared pool. `ready` is what the gate waits for, and `identity` changes when the nodes are replaced."""

    ready: Sequence[pulumi.Resource]
    identity: pulumi.Input[str]
    outputs: Mapping[str, Any]


class Cloud(Protocol):
    """Made from a Stack. Making it and `plan` may raise InputError, and declare nothing."""

    @property
    def settings(self) -> Collection[str]:
        """The config paths that it acts on, besides those that every cloud has. Any other is refused."""
        ...

    def facts(self) -> Mapping[str, Fact]:
        """Values for the recipe's constraints, such as K8s.server.version. Asked before `plan` and after it."""
        ...

    def plan(self) -> Mapping[str, PoolPlan]:
        """Look up what the pools need."""
        ...

    def existing_kubeconfig(self) -> str | None:
        """If the cluster is there before the stack. Its version and its gpu-operator are then checked at preview."""
        ...

    def cluster(self, after: Sequence[pulumi.Resource]) -> ClusterHandle: ...

    def pool(self, name: str, after: Sequence[pulumi.Resource]) -> PoolHandle: ...


@dataclass(frozen=True)
class Unchanged:
    """What no edit gives a reason to restart or replace."""

    pools: Collection[str] = ()
    cluster: bool = False


@runtime_checkable
class HoldsNodes(Protocol):
    """A Cloud that can keep its provider from restarting nodes over drift."""

    def hold(self, unchanged: Unchanged) -> None:
        """Called before `cluster`. These must be left alone, whatever a refresh has found."""
        ...


@runtime_checkable
class KeepsData(Protocol):
    """A Cloud whose stacks can hold users' files."""

    def losses(self) -> Sequence[str]:
        """In words, what this update would delete. Asked after `plan`, and each needs consent."""
        ...

    def guard_data(self, after: Sequence[pulumi.Resource]) -> Sequence[pulumi.Resource]:
        """What the pools must wait for. In a destroy it goes after them, and may stop the rest."""
        ...
