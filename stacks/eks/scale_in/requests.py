"""Decide which of an EKS stack's pools must lose nodes. removal.py then takes the nodes."""

from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_aws as aws

from gpuyard.stacks.contract.cloud import Removal
from gpuyard.stacks.contract.lookup_errors import asking
from gpuyard.stacks.eks.account.live_state import Group
from gpuyard.stacks.eks.plan import EksPlan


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
    group = _group(plan, pool)
    return group.instances if group.hopeless or not group.instances else min(group.instances, group.size)


def shrink_requests(plan: EksPlan, sizes: Mapping[str, int], removal: Removal) -> list[dict[str, Any]]:
    """For each pool that is larger than its new size, the fields of a `Shrink`."""
    requests = []
    for pool, nodes in sorted(sizes.items()):
        if (group := _group(plan, pool)).size <= nodes:
            continue
        pulumi.log.info(f"Pool {pool} goes from {group.size} nodes to {nodes}. Idle nodes go first.")
        requests.append(
            {
                "pool": pool,
                "nodes": nodes,
                "may_end_jobs": pool in removal.may_end_jobs,
                "scaling_group": group.scaling_group,
                "account": plan.settings.account,
                "kubeconfig": running_kubeconfig(plan),
                "operator_namespace": removal.operator_namespace,
            }
        )
    return requests


def _group(plan: EksPlan, pool: str) -> Group:
    group = plan.live.pool(pool)
    # A GpuPool that the user declares may have taken a removed pool's name.
    is_ours = pool in plan.config.pools or plan.state.made_pool(pool)
    return group if is_ours or not group.stored else Group(None, instances=0)
