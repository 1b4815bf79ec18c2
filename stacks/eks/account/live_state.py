"""What EKS says today of the cluster and the node groups that this stack made. State may say otherwise."""

from dataclasses import dataclass

import pulumi_aws as aws

from gpuyard.components.aws.node_group_retry import Attempt
from gpuyard.stacks.contract.lookup_errors import asking, unless_absent
from gpuyard.stacks.eks.state import SYSTEM_GROUP, EksState, StoredCluster, StoredGroup, group_name


@dataclass(frozen=True)
class Group:
    stored: StoredGroup | None
    live: aws.eks.GetNodeGroupResult | None = None
    instances: int | None = None
    """How many instances are pending or running. None if the cluster is not found, as after an edit of the region."""
    hopeless: str | None = None
    """Why the node group will never get its nodes."""
    size: int = 0
    """Auto Scaling's desired capacity. It leaves out the instances that are shutting down."""

    @property
    def scaling_group(self) -> str | None:
        made = self.live.resources or [] if self.live else []
        return next((group.name for item in made for group in item.autoscaling_groups or []), None)

    @property
    def nodes(self) -> int | None:
        """How many nodes a restart would hurt. A failed group's instances never ran jobs, so they do not count."""
        return 0 if self.hopeless else self.instances

    @property
    def attempt(self) -> Attempt:
        number = self.stored.attempt if self.stored else 1
        return Attempt(number + 1, is_new=True) if self.hopeless else Attempt(number)


@dataclass(frozen=True)
class LiveState:
    state: EksState
    cluster: aws.eks.GetClusterResult | None
    groups: dict[str, Group]
    """By their names in Pulumi."""

    @property
    def stored_cluster(self) -> StoredCluster | None:
        return self.state.cluster

    def pool(self, name: str) -> Group:
        """The group that has the pool's latest settings."""
        return self.group(self.state.current_group(name))

    def groups_of(self, pool: str) -> dict[int, Group]:
        """By number. A pool has two groups during a roll."""
        return {number: self.group(group_name(pool, number)) for number in self.state.numbers_of(pool)}

    def nodes_of(self, pool: str) -> int | None:
        counts = [group.nodes for group in self.groups_of(pool).values() or [self.pool(pool)]]
        return None if None in counts else sum(filter(None, counts))

    def group(self, name: str) -> Group:
        # Without a cluster of ours, another cloud may have made a pool of this name.
        return self.groups.get(f"{name}-nodes", Group(None, instances=0 if self.stored_cluster else None))

    @property
    def system(self) -> Group:
        return self.groups.get(SYSTEM_GROUP, Group(None))


def look_up_live_state(state: EksState) -> LiveState:
    made = state.cluster
    cluster = unless_absent(f"the cluster {made.name}", lambda: aws.eks.get_cluster(name=made.name)) if made else None
    return LiveState(state, cluster, {name: _group(stored) for name, stored in state.groups.items()})


def _group(stored: StoredGroup) -> Group:
    cluster, name = stored.cluster, stored.name
    listed = unless_absent(f"the node groups of {cluster}", lambda: aws.eks.get_node_groups(cluster_name=cluster))
    if listed is None:
        return Group(stored)
    if name not in (listed.names or []):
        return Group(stored, instances=0, hopeless="it has been deleted")
    with asking(f"the node group {name}"):
        live = aws.eks.get_node_group(cluster_name=cluster, node_group_name=name)
        group = Group(stored, live, 0)
        instances = _instances(group.scaling_group) if group.scaling_group else 0
        if live.status == "CREATE_FAILED":
            return Group(stored, live, instances, "it is CREATE_FAILED, which EKS never repairs")
        if not (group.scaling_group and (instances or live.scaling_configs[0].desired_size)):
            return group
        scaling = aws.autoscaling.get_group(name=group.scaling_group)
    if not instances and "Launch" in (scaling.suspended_processes or []):
        return Group(stored, live, 0, "Auto Scaling has suspended its launches")
    return Group(stored, live, instances, size=int(scaling.desired_capacity))


def _instances(scaling_group: str) -> int:
    found = aws.ec2.get_instances(
        filters=[{"name": "tag:aws:autoscaling:groupName", "values": [scaling_group]}],
        instance_state_names=["pending", "running"],
    )
    return len(found.ids or [])
