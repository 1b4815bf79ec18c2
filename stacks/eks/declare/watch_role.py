"""The watch's IAM role, through Pod Identity. It only reads, unless the watch repairs."""

from typing import Any

import pulumi
import pulumi_aws as aws

from gpuyard.components.aws.roles import role_arn
from gpuyard.stacks.contract.cloud import WatchRole
from gpuyard.stacks.eks.declare.cluster import EksClusterHandle
from gpuyard.stacks.eks.definition import CLUSTER_VARIABLE
from gpuyard.stacks.eks.plan import EksPlan
from gpuyard.stacks.eks.state import NAME
from gpuyard.watch import manifests

# AWS has no resource-level permissions for these.
_READS = ["ec2:DescribeCapacityReservations", "ec2:DescribeInstanceStatus"]
_REPAIR_READS = [
    f"autoscaling:Describe{name}"
    for name in ("AutoScalingGroups", "AutoScalingInstances", "ScalingActivities", "LifecycleHooks")
]
_ACTS = [
    "ec2:RebootInstances",
    "autoscaling:TerminateInstanceInAutoScalingGroup",
    "autoscaling:CompleteLifecycleAction",
]


def declare_watch_role(plan: EksPlan, cluster: EksClusterHandle) -> WatchRole:
    site, repairs = cluster.site, plan.config.watch.repair
    statements: list[dict[str, Any]] = [{"Action": [*_READS, *(_REPAIR_READS if repairs else [])], "Resource": "*"}]
    if repairs:
        groups = [name for pool in plan.pools for name in (pool, f"{pool}_*")]
        prefix = pulumi.Output.from_input(site.arn).apply(lambda arn: arn.replace(":cluster/", ":nodegroup/"))
        only_our_pools = {
            "StringEquals": {"aws:ResourceTag/eks:cluster-name": site.name},
            "StringLike": {"aws:ResourceTag/eks:nodegroup-name": groups},
        }
        statements += [
            {
                "Action": ["eks:DescribeNodegroup"],
                "Resource": [pulumi.Output.concat(prefix, f"/{name}/*") for name in groups],
            },
            {"Action": _ACTS, "Resource": "*", "Condition": only_our_pools},
        ]
    parent = pulumi.ComponentResource("gpuyard:aws:WatchRole", NAME)
    association = aws.eks.PodIdentityAssociation(
        f"{NAME}-watch",
        cluster_name=site.name,
        namespace=manifests.NAMESPACE,
        service_account=manifests.NAME,
        role_arn=role_arn(parent, NAME, "watch", plan.roles, plan.tags, statements, list(cluster.guards)),
        tags=plan.tags,
        opts=pulumi.ResourceOptions(parent=parent),
    )
    parent.register_outputs({})
    variables = pulumi.Output.from_input({CLUSTER_VARIABLE: site.name, "AWS_EC2_METADATA_DISABLED": "true"})
    return WatchRole([association], variables, "AWS_CONTAINER_CREDENTIALS_FULL_URI")
