"""Declare a stack's shared file system, its data sets and its checkpoint bucket."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pulumi

from gpuyard.components.aws.checkpoints import Checkpoints
from gpuyard.components.aws.data_guard import DataGuard
from gpuyard.components.aws.shared_file_system import SharedFileSystem
from gpuyard.components.remembered import Choice, Remembered
from gpuyard.fabric.mounts import Mount
from gpuyard.stacks.eks.checks.state_mismatch import confirm_file_system
from gpuyard.stacks.eks.declare.site import Site
from gpuyard.stacks.eks.plan import EksPlan, Location
from gpuyard.stacks.eks.state import NAME, SHARED, SHARED_ZONE
from gpuyard.support.trees import lookup


@dataclass(frozen=True)
class Storage:
    file_system: SharedFileSystem | None
    mounts: dict[str, pulumi.Output[Mount]]
    outputs: dict[str, Any] | None
    """The `storage` entry of the stack's `cluster` output."""


def declare_storage(plan: EksPlan, site: Site, after: Sequence[pulumi.Resource]) -> Storage:
    storage, shared, made = plan.config.storage, plan.config.storage.shared, None
    described: dict[str, Any] | None = {"id": shared.id} if shared.id else None
    mounts = {mount.name: pulumi.Output.from_input(mount) for mount in plan.supplied_mounts}
    if shared.size_gib:
        guarded = pulumi.ResourceOptions(depends_on=list(after))
        zone = Remembered(SHARED_ZONE, Choice.fixed(_location(plan)), guarded).value
        made = SharedFileSystem(
            NAME,
            {
                "vpc_id": site.vpc_id,
                "subnet_id": site.subnet_of(zone),
                "client_group_id": site.security_group_id,
                "owns_client_group": site.owned is not None,
                "size_gib": shared.size_gib,
                "throughput": shared.throughput,
                "bucket": shared.bucket,
                # A testbed inherits its stack's bucket, and CI must not overwrite what production keeps there.
                "exports": not plan.config.testbed.id,
                "kms_key_arn": plan.config.kms_key_arn,
                "tags": plan.tags,
            },
            guarded,
        )
        if plan.state.file_system:
            confirm_file_system(made.file_system, plan.settings)
        mounts = {"shared": made.mount, **mounts}
        described = {"id": made.id, "zone": zone.apply(lambda chosen: Location.parse(chosen).zone_id)}
        described |= {"size_gib": shared.size_gib, "bucket": shared.bucket}
    earlier = lookup(plan.stack.deployed.outputs, "cluster.storage") or {}
    outputs = {
        "namespace": storage.namespace,
        # The first namespace's checkpoint folders have no namespace in their names, so no other may take its place.
        "first_namespace": earlier.get("first_namespace") or earlier.get("namespace") or storage.namespace,
        "shared": described,
        "datasets": storage.datasets,
        "claims": pulumi.Output.all(*mounts.values()).apply(lambda known: {item.path: item.claim for item in known}),
        "cost_per_hour": round(shared.cost_per_hour, 2),
    }
    return Storage(made, mounts, outputs if mounts else None)


def guard_file_system(plan: EksPlan, made: SharedFileSystem, after: Sequence[pulumi.Resource]) -> DataGuard:
    storage, opts = plan.config.storage, pulumi.ResourceOptions(depends_on=[made, *after])
    is_testbed = bool(plan.config.testbed.id)
    copy, is_disposable = None if is_testbed else storage.shared.bucket, storage.delete_on_destroy or is_testbed
    return DataGuard(SHARED, made.id, copy, is_disposable, plan.state.vanished_file_system, opts)


def _location(plan: EksPlan) -> str:
    """The file system is made where the first pool is, and then stays there."""
    pools = {name: pool.zone.settle(*plan.remembered(name, "zone")) for name, pool in sorted(plan.pools.items())}
    own = plan.state.remembered(SHARED_ZONE)[1] if plan.state.file_system else None
    location = own or next(iter(pools.values()))
    home = Location.parse(location).zone_id
    for name in (name for name, other in pools.items() if Location.parse(other).zone_id != home):
        pulumi.log.warn(f"pools.{name} is not in {home}, where /shared is. Traffic between zones is billed.")
    return location


def declare_checkpoints(plan: EksPlan, site: Site) -> dict[str, Any]:
    storage = plan.config.storage
    is_disposable = storage.delete_on_destroy or bool(plan.config.testbed.id)
    checkpoints = Checkpoints(
        NAME,
        {
            "cluster_name": site.name,
            "namespace": storage.namespace,
            "service_account": storage.service_account,
            "teams": sorted(plan.config.teams),
            "delete_on_destroy": is_disposable,
            "kms_key_arn": plan.config.kms_key_arn,
            "roles": plan.roles,
            "tags": plan.tags,
        },
    )
    return {
        "bucket": checkpoints.bucket.bucket,
        "namespace": storage.namespace,
        "service_account": storage.service_account,
        "survives_destroy": not is_disposable,
    }
