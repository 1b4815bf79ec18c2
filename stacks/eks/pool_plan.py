"""Describe an EKS pool to the program: its nodes, its fabric, and the settings whose edit restarts the nodes."""

import json
import shlex

from gpuyard.clouds.registry import profile_for
from gpuyard.components.aws.gpu_pool import NODE_GROUP_LABEL, boot_script, registered_taints
from gpuyard.components.remembered import Choice
from gpuyard.labels import POOL_LABEL
from gpuyard.stacks.contract.cloud import PoolPlan
from gpuyard.stacks.eks.definition import EKS
from gpuyard.stacks.eks.plan import EksPlan, NodeImage
from gpuyard.support.timestamps import rfc3339
from gpuyard.topology.labels import levels_of
from gpuyard.validation.model.spec import CloudAccess, Hardware, Published, Roll
from gpuyard.validation.model.verdict import Reason

_REPLACING_THE_CLUSTER = ("aws:region", "cluster.name", "iam.path", "iam.prefix", "iam.roles.cluster")


def pool_plan(plan: EksPlan, name: str) -> PoolPlan:
    found, settings = plan.pools[name], plan.settings
    hardware, pending = settings.instance_types[name], None
    if (reservation := found.reservation) and reservation.is_waiting:
        start = f" at {rfc3339(reservation.start)}" if reservation.start else " later"
        remedy = "The nodes then arrive by themselves. Run `pulumi up` once they have, to measure them."
        pending = Reason(code="not-started", message=f"Capacity Block {reservation.id} starts{start}.", remedy=remedy)
    terminate = "aws autoscaling terminate-instance-in-auto-scaling-group --no-should-decrement-desired-capacity"
    account, group = shlex.join(settings.account_flags), plan.live.pool(name)
    groups = plan.live.groups_of(name)
    return PoolPlan(
        nodes=found.nodes,
        selector={POOL_LABEL: name},
        gpus_per_node=hardware.gpus,
        devices_per_node=hardware.fabric_devices,
        fabric=profile_for(hardware),
        published=Published.of(hardware),
        hardware=Hardware.of(hardware),
        replace_command=f"{terminate} --instance-id {{instance_id}} {account}",
        reboot_command=f"aws ec2 reboot-instances --instance-ids {{instance_id}} {account}",
        restarted_by=_restarted_by(plan, name),
        cost_per_hour=hardware.cost_per_hour(found.nodes),
        pending=pending,
        topology_labels=levels_of(hardware),
        running=plan.live.nodes_of(name),
        observed=_observed(plan, name),
        cluster_replaced_by=[*_REPLACING_THE_CLUSTER, *([] if plan.config.kms_key_arn else ["kmsKeyArn"])],
        usable_until=found.usable_until,
        cloud=_cloud_access(plan, name, reservation and reservation.id),
        holds_untested=plan.holds_at_boot(name),
        holds_new_nodes=plan.holds_new_nodes(name),
        is_reserved=reservation is not None,
        repairs_itself=plan.config.pools[name].auto_repair,
        remade_because=group.hopeless or "" if len(groups) < 2 else "",
        groups={number: max(item.instances or 0, item.size) for number, item in groups.items() if item.live},
        irreversible=["cluster.version"],
    )


def pool_access(plan: EksPlan, name: str) -> tuple[CloudAccess, Roll | None]:
    """For a plan that has its node groups."""
    reservation, (target, *old) = plan.config.pools[name].reservation, plan.group_names(name)
    if not old:
        return _cloud_access(plan, name, reservation), None
    changes, before = plan.groups[name].changes, plan.state.template_of(old[0]).reservation
    # On-demand instances fill an open reservation by themselves, and must then give up their slots one by one.
    found = plan.pools[name].reservation
    is_another = found is not None and found.id != before and (found.is_block or before is not None)
    differs = {path.removeprefix(f"pools.{name}.") for path in changes}
    return _cloud_access(plan, name, reservation), Roll(
        label=NODE_GROUP_LABEL,
        source=old[0],
        target=target,
        changes=list(changes),
        is_apart=bool(differs & {"zone", "instanceType", "securityGroupId"}),
        changes_hardware="instanceType" in differs,
        fills_at_once=is_another,
        is_reserved=reservation is not None,
        source_cloud=_cloud_access(plan, name, before),
    )


def _cloud_access(plan: EksPlan, name: str, reservation: str | None) -> CloudAccess:
    groups = ",".join(plan.group_names(name))
    given = {"reservation": reservation, "node_groups": groups if groups != name else None}
    settings = plan.settings.account | {key: value for key, value in given.items() if value}
    return CloudAccess(node_actions=EKS.node_actions or "", settings=settings)


def _observed(plan: EksPlan, name: str) -> dict[str, str]:
    """EKS can roll a group's image and version by itself, as its console does."""
    live = plan.live.pool(name).live
    if not (live and live.ami_type and live.ami_type.startswith("AL2023") and plan.settings.os == "amazonlinux"):
        return {}
    return {
        f"pools.{name}.image": " ".join(NodeImage(live.release_version)),
        "cluster.version": json.dumps(live.version),
    }


def _restarted_by(plan: EksPlan, name: str) -> dict[str, Choice]:
    pool, found, settings = plan.config.pools[name], plan.pools[name], plan.settings
    hardware, path = settings.instance_types[name], f"pools.{name}"
    fixed = {
        "aws:region": settings.region,
        "network.cidr": plan.config.network.cidr,
        "network.subnetIds": [item.vpc_id for item in plan.subnets[:1]],
        "cluster.name": plan.config.cluster.name,
        "cluster.version": settings.version,
        "kmsKeyArn": plan.config.kms_key_arn,
        "iam.path": plan.config.iam.path,
        "iam.prefix": plan.config.iam.prefix,
        "iam.roles.cluster": plan.config.iam.roles.cluster,
        "iam.roles.node": plan.config.iam.roles.node,
        f"{path}.securityGroupId": pool.security_group_id,
        "recipe.os": settings.os,
        "testbed": plan.ownership_tags,
        f"{path}.instanceType": [hardware.name, hardware.interfaces],
        f"{path}.spot": pool.spot,
        f"{path}.reservation": pool.reservation,
        f"{path}.diskGib": pool.disk_gib,
        f"{path}.instanceTags": pool.instance_tags,
        f"the {settings.os} boot script": boot_script(name, settings.os, hardware, "", "10.0.0.0/24"),
    }
    choices = {key: Choice.fixed(json.dumps(value, sort_keys=True)) for key, value in fixed.items()}
    # Stacks of 0.1.0 had none of these.
    added = {
        "extraSecurityGroupIds": pool.extra_groups,
        "taints": sorted([taint.key, taint.value] for taint in pool.taints if taint.effect == "NoExecute"),
        # The kubelet then registers with every taint, so they are all in the user data.
        "holdUntested": registered_taints([taint.model_dump() for taint in pool.taints])
        if plan.holds_at_boot(name)
        else [],
        "bootScript": list(filter(None, [settings.boot_scripts[name]])),
    }
    choices |= {f"{path}.{key}": Choice.fixed(json.dumps(value), formerly="[]") for key, value in added.items()}
    return {**choices, f"{path}.zone": found.zone, f"{path}.image": found.image}
