"""Declare the node group of one GPU pool."""

from collections.abc import Sequence
from typing import Any

import pulumi

from gpuyard.components.aws.gpu_pool import GpuPool
from gpuyard.components.aws.gpu_pool_args import Capacity, OldGroup
from gpuyard.components.aws.node_group_retry import Attempt
from gpuyard.components.remembered import Choice, Remembered
from gpuyard.stacks.contract.cloud import PoolHandle
from gpuyard.stacks.eks.account.live_state import Group
from gpuyard.stacks.eks.checks.state_mismatch import confirm_size
from gpuyard.stacks.eks.declare.cluster import EksClusterHandle
from gpuyard.stacks.eks.declare.warnings import note_launch, warn_of_drift
from gpuyard.stacks.eks.node_removal import NodeRemoval
from gpuyard.stacks.eks.plan import EksPlan, Location, NodeImage
from gpuyard.stacks.eks.pool_plan import pool_access
from gpuyard.support.timestamps import rfc3339
from gpuyard.validation.model.spec import Roll


def declare_pool(
    plan: EksPlan, cluster: EksClusterHandle, name: str, after: Sequence[pulumi.Resource], *, is_unchanged: bool
) -> PoolHandle:
    config, found, site = plan.config.pools[name], plan.pools[name], cluster.site
    guarded = pulumi.ResourceOptions(depends_on=list(cluster.guards))
    group_name, roll = plan.group_names(name)[0], pool_access(plan, name)[1]

    def remembered(what: str, choice: Choice) -> pulumi.Output[str]:
        if roll:
            key, value = plan.state.remembered(f"{roll.source}-{what}")
            Remembered(f"{roll.source}-{what}", Choice(key or "", [value or ""]), guarded)
            choice = Choice(choice.key, [choice.settle(*plan.remembered(name, what))])
        return Remembered(f"{group_name}-{what}", choice, guarded).value

    zone, image = remembered("zone", found.zone), remembered("image", found.image)
    image_id = image.apply(lambda text: NodeImage.parse(text).id)
    capacity, group = _capacity(plan, name), plan.live.group(group_name)
    # An empty group is made again over any drift, unless EKS would refuse its version.
    keep = is_unchanged and bool(
        group.nodes or (roll and group.live and not group.hopeless) or plan.new_group_problems(name)
    )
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
            "group_name": group_name,
            "placement_group": _placement_group(plan, group_name, roll),
            "old_group": roll and _old_group(plan, roll.source),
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
            "hold_untested": plan.holds_at_boot(name),
            "hold_new_nodes": plan.holds_new_nodes(name),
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
    launching = 0 if capacity.kind == "capacity-block" or roll else found.nodes
    note_launch(
        f"{group_name}-nodes", pool, group, plan.settings.instance_types[name].cost_per_hour(launching), plan.settings
    )
    if keep:
        warn_of_drift(name, group, image_id if plan.settings.os == "amazonlinux" else None, pool.template_version)
    # During a roll, state does not follow the groups' sizes.
    confirmed = confirm_size(
        f"pools.{name}.nodes", pool.node_group, Group(None) if roll else group, at_most=found.nodes
    )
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
        # Pulumi cannot raise the size of a roll's group in the schedule's place, so that group keeps its schedule.
        current, *old = plan.group_names(name)
        starts_at = reservation.scale_up_at(
            plan.stack.now, is_scheduled=bool(old) and plan.state.has_start_scheduled(current)
        )
        return Capacity("capacity-block", reservation.id, starts_at=starts_at)
    return Capacity("reservation", reservation.id, reservation.placement_group)


def _placement_group(plan: EksPlan, group: str, roll: Roll | None) -> str | None:
    """A roll's new nodes join the old ones' placement group, unless they are in another zone or of another type."""
    shared = plan.state.template_of(roll.source).placement_group if roll and not roll.is_apart else None
    return plan.state.template_of(group).placement_group or shared


def _old_group(plan: EksPlan, name: str) -> OldGroup:
    template, stored = plan.state.template_of(name), plan.live.group(name).stored
    attempt = Attempt(stored.attempt if stored else 1)
    return OldGroup(name, template.placement_group, template.uses_own_security_group, attempt)
