"""Declare the node group of one GPU pool."""

from collections.abc import Sequence
from typing import Any

import pulumi

from gpuyard.components.aws.gpu_pool import GpuPool
from gpuyard.components.aws.gpu_pool_args import Capacity
from gpuyard.components.remembered import Remembered
from gpuyard.stacks.contract.cloud import PoolHandle
from gpuyard.stacks.eks.checks.state_mismatch import confirm_size
from gpuyard.stacks.eks.declare.cluster import EksClusterHandle
from gpuyard.stacks.eks.declare.warnings import note_launch, warn_of_drift
from gpuyard.stacks.eks.node_removal import NodeRemoval
from gpuyard.stacks.eks.plan import EksPlan, Location, NodeImage
from gpuyard.support.timestamps import rfc3339


def declare_pool(
    plan: EksPlan, cluster: EksClusterHandle, name: str, after: Sequence[pulumi.Resource], *, is_unchanged: bool
) -> PoolHandle:
    config, found, site = plan.config.pools[name], plan.pools[name], cluster.site
    guarded = pulumi.ResourceOptions(depends_on=list(cluster.guards))
    zone = Remembered(f"{name}-zone", found.zone, guarded).value
    image = Remembered(f"{name}-image", found.image, guarded).value
    image_id = image.apply(lambda text: NodeImage.parse(text).id)
    capacity, group = _capacity(plan, name), plan.live.pool(name)
    # An empty group is made again over any drift, unless EKS would refuse its version.
    keep = is_unchanged and bool(group.nodes or plan.new_group_problems(name))
    pool = GpuPool(
        name,
        {
            "cluster_name": site.name,
            "cluster_version": site.version,
            "cluster_security_group_id": site.security_group_id,
            "service_cidr": site.service_cidr,
            "node_role_arn": site.node_role_arn,
            "vpc_id": site.vpc_id,
            "subnet_id": site.subnet_of(zone),
            "security_group_id": config.security_group_id,
            "extra_security_group_ids": config.extra_groups,
            "attempt": group.attempt,
            "keep_nodes": keep,
            "kms_key_arn": plan.config.kms_key_arn,
            "instance_type": plan.settings.instance_types[name],
            "nodes": found.nodes,
            "capacity": capacity,
            "os": plan.settings.os,
            "image": image_id,
            "root_device": image.apply(lambda text: NodeImage.parse(text).root_device),
            "disk_gib": config.disk_gib,
            "labels": config.labels,
            "taints": [taint.model_dump() for taint in config.taints],
            "boot_script": plan.settings.boot_scripts[name],
            "hold_untested": config.hold_untested,
            # The provider leaves a setting that is no longer given as it is.
            "auto_repair": config.auto_repair
            or (False if group.stored and group.stored.auto_repair is not None else None),
            "tags": plan.tags,
            "instance_tags": {**config.instance_tags, **plan.ownership_tags},
        },
        pulumi.ResourceOptions(
            depends_on=[
                *after,
                *cluster.timers,
                *(item.once_finished for item in after if isinstance(item, NodeRemoval)),
            ]
        ),
    )
    # A Capacity Block's group turns ACTIVE whatever becomes of its nodes.
    launching = 0 if capacity.kind == "capacity-block" else found.nodes
    note_launch(
        f"{name}-nodes", pool, group, plan.settings.instance_types[name].cost_per_hour(launching), plan.settings
    )
    if keep:
        warn_of_drift(name, group, image_id if plan.settings.os == "amazonlinux" else None, pool.template_version)
    confirmed = confirm_size(f"pools.{name}.nodes", pool.node_group, group, at_most=found.nodes)
    outputs: dict[str, Any] = {
        "instance_type": plan.settings.instance_types[name].name,
        "zone": zone.apply(lambda chosen: Location.parse(chosen).zone_id),
        "image": image_id,
        "capacity": capacity.kind,
        "node_group": pool.node_group.node_group_name,
    }
    if reservation := found.reservation:
        times = {"starts_at": reservation.start, "usable_until": found.usable_until}
        outputs |= {"reservation": reservation.id, **{key: rfc3339(at) for key, at in times.items() if at}}
    # Not the whole component, or the gate would wait for its Auto Scaling group's tags while the GPUs bill.
    return PoolHandle([pool.node_group], confirmed.apply(lambda _: pool.identity), outputs)


def _capacity(plan: EksPlan, name: str) -> Capacity:
    reservation = plan.pools[name].reservation
    if reservation is None:
        return Capacity("spot" if plan.config.pools[name].spot else "on-demand")
    if reservation.is_block:
        return Capacity("capacity-block", reservation.id, starts_at=reservation.scale_up_at(plan.stack.now))
    return Capacity("reservation", reservation.id, reservation.placement_group)
