"""Decide which of an EKS stack's pools must lose nodes. removal.py then takes the nodes."""

from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_aws as aws

from gpuyard.stacks.contract.cloud import Removal
from gpuyard.stacks.contract.lookup_errors import asking
from gpuyard.stacks.eks.account.live_state import Group
from gpuyard.stacks.eks.plan import EksPlan
from gpuyard.stacks.eks.pool_plan import pool_access
from gpuyard.stacks.eks.state import group_name


def running_kubeconfig(plan: EksPlan) -> str | None:
    """The running cluster's kubeconfig. Its name comes from state, since the config may now name another."""
    made, groups = plan.state.cluster, [group.cluster for group in plan.state.groups.values()]
    name = made.name if made else next(iter(groups), plan.config.cluster.name)
    if not name:
        return None
    with asking(f"the cluster {name}"):
        live = aws.eks.get_cluster(name=name)
    return plan.kubeconfig(name, live.endpoint, live.certificate_authorities[0].data)


def running_nodes(plan: EksPlan, pool: str) -> int | None:
    """The nodes that count against `nodes`."""
    counts = [
        group.instances if group.hopeless or not group.instances else min(group.instances, group.size)
        for group in _limited_groups(plan, pool)
    ]
    # Without a cluster of ours, another cloud may have made a pool of this name.
    return (
        None if None in counts or not (plan.state.cluster or plan.state.numbers_of(pool)) else sum(filter(None, counts))
    )


def shrink_requests(plan: EksPlan, sizes: Mapping[str, int], removal: Removal) -> list[dict[str, Any]]:
    """For each pool that is larger than its new size, the fields of a `Shrink`."""
    requests = []
    for pool, nodes in sorted(sizes.items()):
        groups = _limited_groups(plan, pool)
        declared = [group for group in groups if group.stored and group.stored.name in plan.group_names(pool)]
        # A roll that is given up loses its old group first, since a full reservation has no spare slot.
        given_up = [group for group in groups if group not in declared]
        for chosen, staying in ((given_up, 0), (declared, nodes)):
            if (size := sum(group.size for group in chosen)) <= staying:
                continue
            pulumi.log.info(f"Pool {pool} loses {size - staying} of its nodes. Idle nodes go first.")
            requests.append(
                {
                    "pool": pool,
                    "nodes": staying,
                    "may_end_jobs": pool in removal.may_end_jobs,
                    "scaling_groups": [group.scaling_group for group in chosen if group.size],
                    "frees_slots": nodes > staying,
                    "account": plan.settings.account,
                    "kubeconfig": running_kubeconfig(plan),
                    "operator_namespace": removal.operator_namespace,
                }
            )
    return requests


def _limited_groups(plan: EksPlan, pool: str) -> list[Group]:
    """The pool's groups, with a roll's old group first. Beside a group that fills at once, the old one has no limit."""
    is_declared, (current, *_) = pool in plan.pools, plan.group_names(pool)
    roll = pool_access(plan, pool)[1] if is_declared else None
    names = [group_name(pool, number) for number in plan.state.numbers_of(pool)]
    # A GpuPool that the user declares may have taken a removed pool's name.
    names = [name for name in names if is_declared or plan.state.made_group(name)]
    names = [name for name in names if not (roll and roll.fills_at_once and name == roll.source)]
    return [plan.live.group(name) for name in sorted(names, key=lambda name: name == current)]
