"""A managed node group of GPU instances on EFA, in one zone."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import pulumi
import pulumi_aws as aws

from gpuyard.clouds.hardware import InstanceType
from gpuyard.components.arguments import check_arguments
from gpuyard.components.aws import user_data
from gpuyard.components.aws.expiry import Expiry
from gpuyard.components.aws.gpu_pool_args import (
    TAINT_EFFECTS,
    Capacity,
    GpuPoolArgs,
    OldGroup,
    inconsistencies,
    with_defaults,
)
from gpuyard.components.aws.launch_template import (
    auto_scaling_group_of,
    launch_template,
    pinned_version,
    tag_auto_scaling_group,
)
from gpuyard.components.aws.node_group_retry import Attempt
from gpuyard.labels import GPU_RESOURCE, UNTESTED_TAINT, pool_labels

Os = Literal["amazonlinux", "ubuntu"]

# In place, EKS would move to the newest image with each new template, and it cannot go back to an older image, change
# to a custom one, or update a Capacity Block group that has nodes.
_REMAKING = ["launchTemplate", "releaseVersion", "version"]
NODE_GROUP_LABEL = "eks.amazonaws.com/nodegroup"
_TEMPLATE_DATA = [
    *("blockDeviceMappings", "capacityReservationSpecification", "imageId", "instanceMarketOptions", "instanceType"),
    *("metadataOptions", "networkInterfaces", "placement", "tagSpecifications", "userData"),
]
_GPU_TAINT = {"key": GPU_RESOURCE, "value": "true", "effect": "NoSchedule"}
_UNTESTED = {"key": UNTESTED_TAINT, "value": "true", "effect": "NoSchedule"}
# EKS acts on a condition's latest reason. DCGM's code replaces an Xid's own within minutes, and has no default action.
_REPAIR_ACTIONS = {
    "NvidiaXID63Error": "NoAction",  # NVIDIA says to ignore it.
    "DCGMError": "NoAction",  # The agent's own trouble, which can stick on a healthy node.
    "DCGMHealthCode120": "Replace",  # Xid 79: the GPU fell off the bus.
    "DCGMHealthCode101": "Replace",  # Xids 48, 74, 119, 120 and 140.
    "DCGMHealthCode80": "Replace",  # Xid 64: a row remap failed.
    "DCGMHealthCode81": "Reboot",  # Xid 95: an uncontained ECC error.
}
# By default EKS repairs all of a small pool at once.
_NODE_REPAIR: Any = {
    "enabled": True,
    "max_parallel_nodes_repaired_count": 1,
    "max_unhealthy_node_threshold_count": 1,
    "node_repair_config_overrides": [
        {
            "node_monitoring_condition": "AcceleratedHardwareReady",
            "node_unhealthy_reason": reason,
            "min_repair_wait_time_mins": 10,
            "repair_action": action,
        }
        for reason, action in _REPAIR_ACTIONS.items()
    ],
}
_FIXED_FOR_LIFE = ["amiType", "capacityType", "nodeRoleArn", "subnetIds"]


def registered_taints(own: Sequence[Mapping[str, str]]) -> list[str]:
    """Every taint of a `hold_untested` pool, in the kubelet's format. Only its last --register-with-taints counts."""
    return sorted(
        f"{taint['key']}={taint.get('value', '')}:{taint['effect']}" for taint in [_GPU_TAINT, _UNTESTED, *own]
    )


def boot_script(
    pool: str,
    os: Os,
    instance_type: InstanceType,
    cluster: str,
    service_cidr: str,
    own_script: str | None = None,
    taints: Sequence[str] = (),
    group: str | None = None,
) -> str:
    if os == "amazonlinux":
        return user_data.amazon_linux(own_script, taints)
    # The user's labels go through the API alone, so that editing them restarts nothing.
    labels = {**pool_labels(pool), NODE_GROUP_LABEL: group or pool}
    return user_data.ubuntu(cluster, service_cidr, labels, instance_type.fabric_devices, own_script, taints)


class GpuPool(pulumi.ComponentResource):
    """GPU nodes on EFA for an EKS cluster.

    The node group takes the component's name, so that an expiry timer can name it before it exists.
    """

    node_group: aws.eks.NodeGroup
    template_version: pulumi.Output[str]
    identity: pulumi.Output[str]
    """Changes whenever an update replaces the nodes."""

    def __init__(self, name: str, args: GpuPoolArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check_arguments(self, name, args, GpuPoolArgs, inconsistencies)
        super().__init__("gpuyard:aws:GpuPool", name, None, opts)
        # Nodes cannot join before the cluster's add-ons are there.
        cluster = args.get("cluster")
        ready = [cluster] if isinstance(cluster, pulumi.Resource) else list(getattr(cluster, "ready", []))
        child = pulumi.ResourceOptions(parent=self, depends_on=opts.depends_on if opts else None)
        child = child.merge(pulumi.ResourceOptions(depends_on=ready))
        full = with_defaults(name, args, child)
        if expiry := getattr(cluster, "expiry", None):
            timer = Expiry(
                name, expiry | {"node_groups": [args.get("group_name", name)]}, pulumi.ResourceOptions(parent=self)
            )
            child = child.merge(pulumi.ResourceOptions(depends_on=[timer]))
            # The timer may delete only a group that has the stack's own tags.
            stack_tags = {key: tag for key, tag in expiry["tags"].items() if key.startswith("gpuyard:")}
            full["tags"] = {**full["tags"], **stack_tags}
        self._declare(name, full, child)

    def _declare(self, pool: str, args: Mapping[str, Any], child: pulumi.ResourceOptions) -> None:
        name, capacity, nodes = args.get("group_name", pool), args.get("capacity", Capacity()), args["nodes"]
        old: OldGroup | None = args.get("old_group")
        supplied = args.get("security_group_id")
        is_needed = not supplied or (old and old.uses_own_security_group)
        own, rules = _efa_security_group(f"{pool}-efa", args, child) if is_needed else (None, [])
        placement = None if capacity.reservation_id else args.get("placement_group", f"{name}-placement")
        placements = {
            item: aws.ec2.PlacementGroup(item, strategy="cluster", tags=args["tags"], opts=child)
            for item in dict.fromkeys(filter(None, [placement, old and old.placement_group]))
        }
        settings = {
            **args,
            "security_group_id": supplied or own,
            "purchase": _purchase(capacity, placements.get(placement or "")),
        }
        after = child.merge(pulumi.ResourceOptions(depends_on=[*rules, *placements.values()]))

        kept = [*_REMAKING, *_FIXED_FOR_LIFE] if args.get("keep_nodes") else []
        template = _template(pool, name, settings, child)
        self.node_group = self._group(pool, name, settings, template, after, kept)
        if old:
            frozen = _template(
                pool, old.name, settings, child.merge(pulumi.ResourceOptions(ignore_changes=_TEMPLATE_DATA))
            )
            fixed = [*_REMAKING, *_FIXED_FOR_LIFE, "taints"]
            self._group(pool, old.name, {**settings, "attempt": old.attempt}, frozen, after, fixed)
        if capacity.starts_at and nodes:
            # Left to fail its launches for a day, the Auto Scaling group may be suspended, and then never fills.
            aws.autoscaling.Schedule(
                f"{name}-start",
                autoscaling_group_name=auto_scaling_group_of(self.node_group),
                scheduled_action_name="gpuyard-capacity-block-start",
                start_time=capacity.starts_at,
                min_size=0,
                desired_capacity=nodes,
                max_size=nodes,
                opts=pulumi.ResourceOptions(parent=self, deleted_with=self.node_group),
            )
        self.template_version = pulumi.Output.from_input(pinned_version(template)["version"])
        self.identity = pulumi.Output.concat(self.node_group.arn, " ", self.template_version, " ", args["image"])
        self.register_outputs({"nodeGroup": self.node_group.node_group_name})

    def _group(
        self,
        pool: str,
        name: str,
        args: Mapping[str, Any],
        template: aws.ec2.LaunchTemplate,
        opts: pulumi.ResourceOptions,
        ignored: Sequence[str],
    ) -> aws.eks.NodeGroup:
        capacity, attempt, nodes = args.get("capacity", Capacity()), args.get("attempt", Attempt()), args["nodes"]
        is_rolling = "old_group" in args
        holds = [_UNTESTED] if args.get("hold_untested") or args.get("hold_new_nodes") or is_rolling else []
        eks_image = {
            "ami_type": "AL2023_x86_64_NVIDIA",
            "version": args["cluster_version"],
            "release_version": args["image"],
        }
        group = aws.eks.NodeGroup(
            f"{name}-nodes",
            node_group_name=name,
            cluster_name=args["cluster_name"],
            node_role_arn=args["node_role_arn"],
            subnet_ids=[args["subnet_id"]],
            capacity_type={"spot": "SPOT", "capacity-block": "CAPACITY_BLOCK"}.get(capacity.kind, "ON_DEMAND"),
            launch_template=pinned_version(template),
            scaling_config={
                "min_size": 0,
                "desired_size": 0 if capacity.starts_at or is_rolling else nodes,
                "max_size": max(1, nodes),
            },
            # Terminate first, since a full reservation has no spare slot. A job needs every node, so all go at once.
            update_config={"update_strategy": "MINIMAL", "max_unavailable_percentage": 100},
            labels={**args.get("labels", {}), **pool_labels(pool)},
            taints=[
                {"key": taint["key"], "value": taint.get("value") or None, "effect": TAINT_EFFECTS[taint["effect"]]}
                for taint in [_GPU_TAINT, *args.get("taints", []), *holds]
            ],
            node_repair_config={True: _NODE_REPAIR, False: {"enabled": False}, None: None}[args.get("auto_repair")],
            tags={**args["tags"], **attempt.tags},
            opts=opts.merge(attempt.options).merge(
                pulumi.ResourceOptions(
                    delete_before_replace=True,
                    replace_on_changes=None if ignored else _REMAKING,
                    # Any change to the scaling, even to its maximum, would send a stale size again.
                    ignore_changes=[*ignored, *(["scalingConfig"] if is_rolling else [])] or None,
                )
            ),
            **({} if args["os"] == "ubuntu" else eks_image),
        )
        tag_auto_scaling_group(f"{name}-nodes", group, args["tags"], self)
        return group


def _template(pool: str, name: str, args: Mapping[str, Any], opts: pulumi.ResourceOptions) -> aws.ec2.LaunchTemplate:
    # The node group's taints can arrive after the first pods do.
    at_start = registered_taints(args.get("taints", [])) if args.get("hold_untested") else []
    script = pulumi.Output.all(args["cluster_name"], args["service_cidr"]).apply(
        lambda known: boot_script(
            pool, args["os"], args["instance_type"], known[0], known[1], args.get("boot_script"), at_start, name
        )
    )
    return launch_template(
        f"{name}-nodes",
        root_device=args["root_device"],
        disk_gib=args["disk_gib"],
        tags=args["tags"],
        instance_tags=args.get("instance_tags", {}),
        kms_key_arn=args.get("kms_key_arn"),
        opts=opts,
        instance_type=args["instance_type"].name,
        image_id=args["image"] if args["os"] == "ubuntu" else None,
        user_data=script.apply(lambda text: base64.b64encode(text.encode()).decode()),
        network_interfaces=[
            {
                "network_card_index": interface.card,
                "device_index": interface.device,
                "interface_type": interface.type,
                # Once a template names any group, EKS stops adding the cluster's.
                "security_groups": [
                    args["cluster_security_group_id"],
                    args["security_group_id"],
                    *args.get("extra_security_group_ids", []),
                ],
                "delete_on_termination": "true",
            }
            for interface in args["instance_type"].interfaces
        ],
        **args["purchase"],
    )


def _efa_security_group(
    name: str, args: Mapping[str, Any], opts: pulumi.ResourceOptions
) -> tuple[pulumi.Input[str], list[pulumi.Resource]]:
    """EFA traffic is not IP, so only rules that name the group itself match it, and both directions are needed."""
    group = aws.ec2.SecurityGroup(
        name, vpc_id=args["vpc_id"], description="EFA between GPU nodes", tags={"Name": name, **args["tags"]}, opts=opts
    )
    rules = [
        rule(
            f"{name}-{direction}",
            security_group_id=group.id,
            referenced_security_group_id=group.id,
            ip_protocol="-1",
            tags=args["tags"],
            opts=opts,
        )
        for direction, rule in (("in", aws.vpc.SecurityGroupIngressRule), ("out", aws.vpc.SecurityGroupEgressRule))
    ]
    return group.id, list(rules)


def _purchase(capacity: Capacity, own_placement: aws.ec2.PlacementGroup | None) -> dict[str, Any]:
    if own_placement:
        return {"placement": {"group_name": own_placement.name}}
    # A placement group of our own would be refused on a Capacity Block, and would strand a reservation's capacity.
    target = {"capacity_reservation_target": {"capacity_reservation_id": capacity.reservation_id}}
    return {
        "capacity_reservation_specification": target,
        "instance_market_options": {"market_type": "capacity-block"} if capacity.kind == "capacity-block" else None,
        "placement": {"group_name": capacity.placement_group} if capacity.placement_group else None,
    }
