"""The arguments of GpuPool: their types, the combinations that are refused, and their defaults."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, Protocol, TypedDict, get_args, runtime_checkable

import pulumi
import pulumi_aws as aws

from gpuyard.clouds.hardware import InstanceType, comes_in_racks
from gpuyard.clouds.registry import instance_types, unknown_type_remedy
from gpuyard.components.aws.node_group_retry import Attempt
from gpuyard.components.aws.user_data import boot_script_problem
from gpuyard.components.remembered import Choice, Remembered

CapacityKind = Literal["on-demand", "spot", "reservation", "capacity-block"]
TAINT_EFFECTS = {"NoSchedule": "NO_SCHEDULE", "PreferNoSchedule": "PREFER_NO_SCHEDULE", "NoExecute": "NO_EXECUTE"}
# For each argument, the name of the cluster's output that supplies its default.
_FROM_CLUSTER = {
    "cluster_name": "name",
    "cluster_version": "version",
    "cluster_security_group_id": "security_group_id",
    "service_cidr": "service_cidr",
    "node_role_arn": "node_role_arn",
    "vpc_id": "vpc_id",
    "subnet_id": "subnet_ids",
}


@dataclass(frozen=True)
class Capacity:
    """How the instances are paid for."""

    kind: CapacityKind = "on-demand"
    reservation_id: pulumi.Input[str] | None = None
    placement_group: pulumi.Input[str] | None = None
    """The name of the placement group that an on-demand reservation was made in."""
    starts_at: str | None = None
    """When a Capacity Block that is still far off starts, in RFC 3339. The pool stays empty until then."""


@dataclass(frozen=True)
class OldGroup:
    """The node group that a roll is emptying. It keeps the settings that it was made with."""

    name: str
    placement_group: str | None
    """The Pulumi name of the pool's own placement group, if this group uses one."""
    uses_own_security_group: bool
    attempt: Attempt


@runtime_checkable
class EksCluster(Protocol):
    """A Cluster component, or the `cluster` that `gpuyard.run()` returns."""

    @property
    def outputs(self) -> Mapping[str, Any]: ...


class GpuPoolArgs(TypedDict):
    instance_type: InstanceType | str
    nodes: int
    cluster: NotRequired[EksCluster]
    """Supplies the next seven arguments. An argument that is also given directly overrides the cluster's value."""
    cluster_name: NotRequired[pulumi.Input[str]]
    cluster_version: NotRequired[pulumi.Input[str]]
    cluster_security_group_id: NotRequired[pulumi.Input[str]]
    service_cidr: NotRequired[pulumi.Input[str]]
    node_role_arn: NotRequired[pulumi.Input[str]]
    vpc_id: NotRequired[pulumi.Input[str]]
    subnet_id: NotRequired[pulumi.Input[str]]
    """By default, a cluster subnet in a zone that offers the instance type. Required with a reservation."""
    os: NotRequired[Literal["amazonlinux", "al2023", "ubuntu"]]
    """By default, Amazon Linux 2023."""
    image: NotRequired[pulumi.Input[str]]
    """An EKS release version on Amazon Linux, an AMI id on Ubuntu. By default, the newest at the first update."""
    root_device: NotRequired[pulumi.Input[str]]
    disk_gib: NotRequired[pulumi.Input[int]]
    tags: NotRequired[Mapping[str, pulumi.Input[str]]]
    capacity: NotRequired[Capacity]
    labels: NotRequired[Mapping[str, pulumi.Input[str]]]
    taints: NotRequired[Sequence[Mapping[str, str]]]
    """Taints to add to the GPU taint. Each has a key, an effect as Kubernetes spells it, and perhaps a value."""
    boot_script: NotRequired[str | None]
    """The text of a script that each node runs as root before it joins."""
    hold_untested: NotRequired[bool]
    """Taint each new node until a Gate has passed the node. The driver and plugins must tolerate that taint."""
    hold_new_nodes: NotRequired[bool]
    """The same through the node group's taint alone, which restarts no node. The Gate needs `holds_new_nodes`."""
    auto_repair: NotRequired[bool | None]
    """EKS's node repair, which needs the eks-node-monitoring-agent add-on. Give False to turn it off again."""
    instance_tags: NotRequired[Mapping[str, pulumi.Input[str]]]
    kms_key_arn: NotRequired[pulumi.Input[str] | None]
    security_group_id: NotRequired[pulumi.Input[str] | None]
    """An existing security group that has the rules for EFA. By default, the pool makes its own."""
    extra_security_group_ids: NotRequired[Sequence[pulumi.Input[str]]]
    attempt: NotRequired[Attempt]
    keep_nodes: NotRequired[bool]
    """Leave the running nodes as they are, whatever the provider finds changed. Scaling and labels still apply."""
    group_name: NotRequired[str]
    """The node group's name. By default, the component's."""
    placement_group: NotRequired[str | None]
    """The Pulumi name of the placement group that a pool with no reservation makes."""
    old_group: NotRequired[OldGroup | None]
    """With this, the new group starts empty and holds its nodes, and Pulumi leaves both groups' sizes alone."""


def inconsistencies(args: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    offered = args["cluster"].outputs if "cluster" in args else {}
    for key, output in _FROM_CLUSTER.items():
        if key not in args and output not in offered:
            yield key, "missing.", "Give it, or an EKS cluster as `cluster`."
    kind, sold = args.get("instance_type"), (item for item in instance_types().values() if item.service == "eks")
    on_eks = [item.name for item in sold if not comes_in_racks(item.accelerator)]
    if isinstance(kind, str) and kind not in on_eks:
        yield "instance_type", f"{kind} is not known.", f"{unknown_type_remedy(kind, on_eks)} Or give an InstanceType."
    elif isinstance(kind, InstanceType) and comes_in_racks(kind.accelerator):
        yield "instance_type", f"{kind.name} comes in racks.", unknown_type_remedy(kind.name, on_eks)
    elif isinstance(kind, InstanceType) and kind.service != "eks":
        yield "instance_type", f"{kind.name} is sold by {kind.service}.", f"Use one of {', '.join(on_eks)}."
    if args.get("nodes", 0) < 0:
        yield "nodes", f"{args['nodes']} is refused.", "Give 0 or more."
    image, is_ubuntu = args.get("image"), args.get("os") == "ubuntu"
    if isinstance(image, str) and image.startswith("ami-") != is_ubuntu:
        yield "image", f"{image!r} does not suit the os.", "Give an AMI id on Ubuntu, and a release version otherwise."
    for taint in args.get("taints", []):
        if not (
            isinstance(taint, Mapping)
            and taint.keys() - {"value"} == {"key", "effect"}
            and taint["effect"] in TAINT_EFFECTS
        ):
            yield "taints", f"{taint!r} is refused.", f"Give a key, and an effect of {', '.join(TAINT_EFFECTS)}."
    if args.get("auto_repair") and is_ubuntu:
        yield "auto_repair", "EKS's agent raises a false alarm on Ubuntu.", "Leave it out."
    if "boot_script" in args and (problem := boot_script_problem(args["boot_script"])):
        yield "boot_script", *problem
    yield from _of_capacity(args.get("capacity", Capacity()), "subnet_id" in args)


def _of_capacity(capacity: Capacity, has_subnet: bool) -> Iterator[tuple[str, str, str]]:
    kind, reservation = capacity.kind, capacity.reservation_id
    if kind not in get_args(CapacityKind):
        yield "capacity", f"{kind!r} is not a kind.", f"Use one of {', '.join(get_args(CapacityKind))}."
    elif reservation is None and kind in ("reservation", "capacity-block"):
        yield "capacity", f"a {kind} with no id would start on-demand nodes.", "Give its reservation_id."
    elif reservation is not None and kind == "spot":
        yield "capacity", "spot instances cannot use a reservation.", "Change the kind, or leave out the id."
    if isinstance(reservation, str) and not re.match(r"cr-\w+", reservation):
        yield "capacity", f"{reservation!r} is no reservation id.", "Give one such as cr-0123456789abcdef0."
    if capacity.placement_group is not None and (reservation is None or kind == "capacity-block"):
        yield "capacity", "only an on-demand reservation has a placement_group.", "Leave it out."
    if capacity.starts_at and kind != "capacity-block":
        yield "capacity", "only a capacity-block has starts_at.", "Leave it out."
    if reservation is not None and not has_subnet:
        yield "subnet_id", "missing.", "Give a subnet in the reservation's zone."


def image_parameter(os: str, version: str) -> str:
    """The SSM parameter that names today's GPU image."""
    if os == "ubuntu":
        return f"/aws/service/canonical/ubuntu/eks/24.04/{version}/stable/current/amd64/hvm/ebs-gp3/ami-id"
    return f"/aws/service/eks/optimized-ami/{version}/amazon-linux-2023/x86_64/nvidia/recommended/release_version"


def with_defaults(name: str, given: GpuPoolArgs, child: pulumi.ResourceOptions) -> dict[str, Any]:
    """Fill in the missing arguments. Lookups are remembered in state, so that a new image or zone replaces no node."""
    args: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    offered, lookup = args["cluster"].outputs if "cluster" in args else {}, pulumi.InvokeOptions(parent=child.parent)
    own = {key: offered[output] for key, output in _FROM_CLUSTER.items() if key not in (*args, "subnet_id")}
    args = {"disk_gib": 300, "tags": {}, **own, **args, "os": "ubuntu" if args.get("os") == "ubuntu" else "amazonlinux"}
    args["instance_type"] = kind = instance_types().get(args["instance_type"], args["instance_type"])

    def remembered(what: str, key: Any, today: Any) -> pulumi.Output[str]:
        return Remembered(f"{name}-{what}", Choice(key, [today]), child).value

    if "subnet_id" not in args:
        subnet = pulumi.Output.from_input(offered["subnet_ids"]).apply(lambda ids: _subnet_for(kind.name, ids, lookup))
        args["subnet_id"] = remembered("subnet", pulumi.Output.concat(args["vpc_id"], " ", kind.name), subnet)
    if "image" not in args:
        parameter = pulumi.Output.from_input(args["cluster_version"]).apply(lambda at: image_parameter(args["os"], at))
        newest = pulumi.Output.unsecret(aws.ssm.get_parameter_output(name=parameter, opts=lookup).value)
        args["image"] = remembered("image", parameter, newest)
    if "root_device" not in args and args["os"] == "ubuntu":
        filters: Any = [{"name": "image-id", "values": [args["image"]]}]
        args["root_device"] = aws.ec2.get_ami_output(
            filters=filters, include_deprecated=True, opts=lookup
        ).root_device_name
    return {"root_device": "/dev/xvda", **args}


def _subnet_for(instance_type: str, subnets: Sequence[str], opts: pulumi.InvokeOptions) -> str:
    zones = aws.ec2.get_instance_type_offerings(
        location_type="availability-zone-id", filters=[{"name": "instance-type", "values": [instance_type]}], opts=opts
    ).locations
    for subnet in sorted(subnets):
        if aws.ec2.get_subnet(id=subnet, opts=opts).availability_zone_id in (zones or []):
            return subnet
    raise pulumi.RunError(
        f"subnet_id: none of the cluster's subnets is in a zone that offers {instance_type}. Give one."
    )
