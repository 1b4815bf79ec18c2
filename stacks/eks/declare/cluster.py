"""Declare what an EKS stack has before its GPU pools: the cluster, the expiry timer and the storage."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import pulumi

from gpuyard.components.aws.expiry import Expiry, ExpiryArgs
from gpuyard.labels import EXPIRY_TAG
from gpuyard.stacks.contract.cloud import ClusterHandle
from gpuyard.stacks.eks.declare.site import Site, new_site, supplied_site
from gpuyard.stacks.eks.declare.storage import Storage, declare_checkpoints, declare_storage
from gpuyard.stacks.eks.declare.warnings import node_access
from gpuyard.stacks.eks.plan import EksPlan
from gpuyard.stacks.eks.state import NAME
from gpuyard.support.timestamps import rfc3339


@dataclass(frozen=True, kw_only=True)
class EksClusterHandle(ClusterHandle):
    site: Site
    storage: Storage
    guards: Sequence[pulumi.Resource]
    """What must be saved in state before any AWS resource changes."""
    timers: Sequence[Expiry]
    expiry: ExpiryArgs | None
    """The stack's timer. A GpuPool that the user puts on this cluster sets one like it."""


def declare_cluster(plan: EksPlan, after: Sequence[pulumi.Resource], *, keep: bool) -> EksClusterHandle:
    config, settings, supplied = plan.config, plan.settings, plan.supplied_cluster
    site = supplied_site(plan, supplied, after) if supplied else new_site(plan, after, keep=keep)
    expiry = _expiry(plan, site, rfc3339(config.expiry.at)) if config.expiry.at else None
    timers, storage = [Expiry(NAME, expiry)] if expiry else [], declare_storage(plan, site, after)
    update = ["aws", "eks", "update-kubeconfig", "--region", settings.region, *settings.token_flags]
    outputs = {
        "service": "eks",
        "name": site.name,
        "region": settings.region,
        "version": settings.version,
        "endpoint": site.endpoint,
        "arn": site.arn,
        "vpc_id": site.vpc_id,
        "subnet_ids": site.subnet_ids,
        "security_group_id": site.security_group_id,
        "service_cidr": site.service_cidr,
        "node_role_arn": site.node_role_arn,
        "oidc_issuer": site.oidc_issuer,
        "cost_per_hour": round(settings.base_cost_per_hour, 2),
        "expires_at": plan.tags.get(EXPIRY_TAG),
        "checkpoints": declare_checkpoints(plan, site) if config.storage.checkpoints else None,
        "storage": storage.outputs,
    }
    access = pulumi.Output.concat(shlex.join(update), " --name ", site.name)
    common = (
        site.kubeconfig,
        site.provider,
        site.ready,
        site.owned,
        access,
        outputs,
        node_access(settings),
        storage.mounts,
    )
    for_anybody = pulumi.Output.concat(f"aws eks update-kubeconfig --region {settings.region} --name ", site.name)
    return EksClusterHandle(
        *common, for_anybody, site=site, storage=storage, guards=after, timers=timers, expiry=expiry
    )


def _expiry(plan: EksPlan, site: Site, deadline: str) -> ExpiryArgs:
    declared = [group for pool in plan.pools for group in plan.group_names(pool)]
    # A group that is no longer declared runs until an update succeeds, so it needs a timer for this deadline too.
    removed = sorted({name.removesuffix("-nodes") for name in plan.state.groups} - set(declared))
    untimed = [group for group in removed if plan.state.made_group(group) and plan.state.expiry_of(group) != deadline]
    return {
        "at": deadline,
        "cluster_name": site.name,
        "cluster_arn": site.arn,
        "node_groups": [*declared, *untimed],
        "roles": plan.roles,
        "tags": plan.tags,
    }
