"""IAM roles. Every role is made here, so that none escapes a company's rules."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pulumi
import pulumi_aws as aws

SERVICES = {
    "cluster": "eks",
    "node": "ec2",
    "ebs": "pods.eks",
    "storage": "pods.eks",
    "datasets": "pods.eks",
    "watch": "pods.eks",
    "expiry": "scheduler",
}
"""The AWS service that assumes each role, by the role's purpose."""

# The only way onto a node that never joined.
_SESSION_MANAGER = "AmazonSSMManagedInstanceCore"
_MANAGED_POLICIES = {
    "cluster": ["AmazonEKSClusterPolicy"],
    "node": [
        "AmazonEKSWorkerNodePolicy",
        "AmazonEC2ContainerRegistryPullOnly",
        "AmazonEKS_CNI_Policy",
        _SESSION_MANAGER,
    ],
    "ebs": ["service-role/AmazonEBSCSIDriverPolicy"],
}
_LONGEST_NAME_PREFIX = 38
KMS_ACTIONS = ("kms:Encrypt", "kms:Decrypt", "kms:ReEncrypt*", "kms:GenerateDataKey*", "kms:DescribeKey")


@dataclass(frozen=True)
class RoleRules:
    permissions_boundary: str | None = None
    path: str | None = None
    prefix: str = ""
    supplied: Mapping[str, str] = field(default_factory=dict)
    """The ARNs of existing roles to use, by purpose (a key of SERVICES). gpuyard attaches no policy to them."""
    kept: Sequence[str] = ()
    """The purposes whose roles stay declared beside a supplied one, since something still uses them."""


def policy_document(statements: Sequence[Mapping[str, Any]]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **item} for item in statements]})


def role_arn(
    parent: pulumi.Resource,
    prefix: str,
    purpose: str,
    rules: RoleRules,
    tags: Mapping[str, pulumi.Input[str]],
    statements: Sequence[Mapping[str, Any]] = (),
    after: Any = None,
) -> pulumi.Output[str]:
    """Make a role unless one is supplied. A resource that uses the ARN depends on the role's policies too."""
    if purpose in rules.supplied and purpose not in rules.kept:
        return pulumi.Output.from_input(rules.supplied[purpose])
    name, service = f"{prefix}-{purpose}", SERVICES[purpose]
    opts = pulumi.ResourceOptions(parent=parent, depends_on=after)
    actions = ["sts:AssumeRole", *(["sts:TagSession"] if service == "pods.eks" else [])]
    role = aws.iam.Role(
        name,
        name_prefix=f"{rules.prefix}{name}-"[:_LONGEST_NAME_PREFIX] if rules.prefix else None,
        path=rules.path,
        permissions_boundary=rules.permissions_boundary,
        assume_role_policy=policy_document([{"Principal": {"Service": f"{service}.amazonaws.com"}, "Action": actions}]),
        tags=tags,
        opts=opts,
    )
    attached = [
        aws.iam.RolePolicyAttachment(
            f"{name}-{policy.rpartition('/')[2]}",
            role=role.name,
            policy_arn=f"arn:aws:iam::aws:policy/{policy}",
            opts=opts,
        ).role
        for policy in _MANAGED_POLICIES.get(purpose, [])
    ]
    if statements:
        document = pulumi.Output.from_input(list(statements)).apply(policy_document)
        # A timer's old rights must last as long as the pools that they cover, and Pulumi deletes last.
        kept = opts.merge(pulumi.ResourceOptions(replace_on_changes=["policy"] if purpose == "expiry" else None))
        attached.append(aws.iam.RolePolicy(name, role=role.name, policy=document, opts=kept).role)
    return pulumi.Output.all(role.arn, *attached).apply(lambda known: rules.supplied.get(purpose, known[0]))
