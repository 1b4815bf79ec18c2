"""What the program needs from a cloud."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol, runtime_checkable

import pulumi

from gpuyard.components.remembered import Choice
from gpuyard.components.restart_diff import Loss
from gpuyard.components.roll_diff import PoolGroups
from gpuyard.fabric.mounts import Mount
from gpuyard.fabric.profile import FabricProfile
from gpuyard.fabric.racks import Racks
from gpuyard.recipes.preconditions import Fact
from gpuyard.validation.model.spec import DRAIN_COMMAND, CloudAccess, Hardware, Published, Roll
from gpuyard.validation.model.verdict import Reason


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
    """A command for the user to run. It may contain {node} and {instance_id}."""
    restarted_by: Mapping[str, Choice] = field(default_factory=dict)
    """By config path: whatever restarts or replaces the nodes when it changes."""
    cost_per_hour: float | None = None
    pending: Reason | None = None
    """Why the nodes cannot exist yet, such as a Capacity Block that has not started."""
    topology_labels: Sequence[str] = ()
    """The node labels that name a node's network switches, the widest first."""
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
    """A command for the user to run. It may contain {node} and {instance_id}."""
    cloud: CloudAccess | None = None
    """How gpuyard reboots and replaces the pool's nodes. None if it cannot."""
    holds_untested: bool = False
    """Whether the nodes start with the taint `gpuyard/untested`, and the charts' DaemonSets tolerate it."""
    is_reserved: bool = False
    """Whether the pool's capacity is paid for even when no node runs."""
    repairs_itself: bool = False
    """Whether the cloud reboots and replaces its faulty nodes, so that gpuyard must not do so unattended."""
    remade_because: str = ""
    """Why this update deletes the pool's nodes and starts again, though no setting has changed."""
    groups: Mapping[int, int] = field(default_factory=dict)
    """For a cloud that `RollsPools`: by number, how many nodes each of the pool's groups has, or is launching."""
    irreversible: Collection[str] = ()
    """The paths in `restarted_by` whose edit cannot be undone."""
    holds_new_nodes: bool = False
    """As `holds_untested`, where the DaemonSets lack the toleration. The gate then holds each node by a cordon."""
    racks: Racks | None = None
    """The program sets this, for GPUs that come in racks."""
    tolerations: Sequence[dict[str, str]] = ()
    """For the taints that the cloud puts on the nodes unasked."""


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
    member_command: pulumi.Input[str] = ""
    """The command with which anybody who has access gets a kubeconfig, under their own identity."""


@dataclass(frozen=True)
class PoolHandle:
    """A declared pool. `ready` is what the gate waits for, and `identity` changes when the nodes are replaced."""

    ready: Sequence[pulumi.Resource]
    identity: pulumi.Input[str]
    outputs: Mapping[str, Any]


class Cloud(Protocol):
    """One cloud, constructed from a Stack. The constructor and `plan` may raise InputError, and declare nothing."""

    @property
    def settings(self) -> Collection[str]:
        """The config paths that this cloud uses, besides those that every cloud has. Any other path is refused."""
        ...

    def facts(self) -> Mapping[str, Fact]:
        """Values for the recipe's constraints, such as K8s.server.version. Asked before `plan` and after it."""
        ...

    def plan(self) -> Mapping[str, PoolPlan]:
        """Look up what the pools need."""
        ...

    def existing_kubeconfig(self) -> str | None:
        """The kubeconfig of a cluster that the stack did not make. A preview checks its version and gpu-operator."""
        ...

    def cluster(self, after: Sequence[pulumi.Resource]) -> ClusterHandle: ...

    def pool(self, name: str, after: Sequence[pulumi.Resource]) -> PoolHandle: ...


@dataclass(frozen=True)
class Unchanged:
    """The pools that no edit restarts, and whether the cluster exists and no edit replaces it."""

    pools: Collection[str] = ()
    cluster: bool = False


@runtime_checkable
class KeepsNodes(Protocol):
    """A Cloud that can keep its provider from restarting nodes over drift."""

    def hold(self, unchanged: Unchanged) -> None:
        """Called before `cluster`. Leave the unchanged pools and cluster alone, whatever a refresh has found.

        It may raise InputError, over what the other pools would need.
        """
        ...


@runtime_checkable
class RollsPools(Protocol):
    """A Cloud that can give a pool two node groups, for `gpuyard roll`. Its node actions must be `MovesNodes`."""

    def use_groups(self, groups: Mapping[str, PoolGroups]) -> None:
        """Called after `plan`, with the groups to declare for each pool that is not new."""
        ...

    def access(self, pool: str) -> tuple[CloudAccess, Roll | None]:
        """How commands reach those groups, and the roll between them."""
        ...


@dataclass(frozen=True)
class WatchRole:
    resources: Sequence[pulumi.Resource] = ()
    """What the watch's pod must wait for."""
    variables: pulumi.Input[Mapping[str, str]] = field(default_factory=dict)
    identity_variable: str = ""
    """A variable that the cloud sets in a pod that has been given its role."""


@runtime_checkable
class GivesWatchARole(Protocol):
    """A Cloud whose node actions work from the watch's pod."""

    def watch_role(self) -> WatchRole:
        """Called after `cluster`."""
        ...


@runtime_checkable
class FindsItsCluster(Protocol):
    """A Cloud that makes its own cluster. Without this, or `existing_kubeconfig`, its nodes always count as busy."""

    def running_kubeconfig(self) -> str | None:
        """The kubeconfig of the running nodes' cluster. Ask the cloud for it: the program cannot decrypt state."""
        ...


@dataclass(frozen=True)
class Removal:
    """How nodes may be taken from the pools."""

    may_end_jobs: Collection[str]
    """The pools whose busy nodes the user has agreed to lose."""
    operator_namespace: str


@runtime_checkable
class RemovesIdleNodes(Protocol):
    """A Cloud that chooses which nodes a shrinking pool loses. On other clouds, any node could be removed."""

    def running_nodes(self, pool: str) -> int | None:
        """How many nodes the pool has, even if it has left the config. None if the cloud cannot say."""
        ...

    def scale_in(self, removal: Removal) -> pulumi.Resource:
        """Called before `cluster`. The resource takes the surplus nodes from the pools in the config."""
        ...

    def empty(self, departing: Collection[str], removal: Removal, after: Sequence[pulumi.Resource]) -> None:
        """Take the nodes from the pools that have left the config, just before Pulumi deletes those pools."""
        ...


@runtime_checkable
class AdvisesWithoutState(Protocol):
    def how_to_stop_gpus(self) -> Sequence[str]:
        """Lines with the commands that empty the pools, for when no update can run. Called in place of `plan`."""
        ...


@dataclass(frozen=True)
class StorageAccess:
    """A claim, or a service account's role, through which the pods of a namespace reach storage."""

    what: str
    namespace: str
    claim: str | None = None
    service_account: str | None = None


@runtime_checkable
class KeepsData(Protocol):
    """A Cloud whose stacks can store users' files."""

    def losses(self) -> Sequence[Loss]:
        """The data that this update would delete. Asked after `plan`, and each needs consent."""
        ...

    def withdrawn_storage(self) -> Sequence[StorageAccess]:
        """The storage access that this update would take from pods. Each needs consent while a pod uses it."""
        ...

    def guard_data(self, after: Sequence[pulumi.Resource]) -> Sequence[pulumi.Resource]:
        """Resources for the pools to depend on. A destroy reaches them after the pools, and they may stop it."""
        ...
