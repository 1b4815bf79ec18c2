"""Choose the cluster's name and its log group. The group must exist first, or EKS makes one that is never deleted."""

from itertools import count

import pulumi
import pulumi_aws as aws

from gpuyard.components.aws.cluster import log_group_name
from gpuyard.digest import digest
from gpuyard.errors import GpuyardError
from gpuyard.stacks.contract.lookup_errors import asking
from gpuyard.stacks.eks.state import NAME, EksState


def name_and_log_days(state: EksState, days: int) -> tuple[str, int]:
    """The days are 0 where the stack leaves the cluster's logs alone."""
    if name := state.cluster.name if state.cluster else state.logged_cluster:
        return name, days if name == state.logged_cluster or not days or _may_add_logs(name) else 0
    with asking("the account's clusters and log groups"):
        clusters, groups = aws.eks.get_clusters().names, _log_groups() if days else []
    names = (f"{NAME}-{digest([pulumi.get_project(), pulumi.get_stack(), number])[:7]}" for number in count())
    return next(name for name in names if name not in clusters and log_group_name(name) not in groups), days


def _may_add_logs(cluster: str) -> bool:
    """Neither a missing permission nor somebody's own logging may stop the update of a running cluster."""
    try:
        with asking("the cluster's log group"):
            if log_group_name(cluster) not in _log_groups():
                return True
        why = f"{log_group_name(cluster)} exists, and is not this stack's. Delete that group, or set this to 0."
    except GpuyardError as error:
        why = str(error)
    pulumi.log.warn(f"cluster.auditLogDays: the stack does not turn on the cluster's logs. {why}")
    return False


def _log_groups() -> list[str]:
    return list(aws.cloudwatch.get_log_groups(log_group_name_prefix=f"/aws/eks/{NAME}-").log_group_names)
