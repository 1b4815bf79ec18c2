"""A VPC with a private and a public subnet in each zone, one NAT gateway and an S3 endpoint."""

import ipaddress
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

import pulumi
import pulumi_aws as aws

from gpuyard.components.arguments import check_arguments
from gpuyard.components.remembered import Choice, Remembered

MAX_ZONE_NUMBER = 7
NO_EKS_CONTROL_PLANE = ("use1-az3", "usw1-az2", "cac1-az3")


class NetworkArgs(TypedDict):
    region: str
    cidr: str
    zone_ids: Sequence[str]
    """Such as use2-az1. Names such as us-east-2a differ between accounts."""
    tags: Mapping[str, pulumi.Input[str]]


def zone_number(zone_id: str) -> int:
    return int(zone_id.rpartition("-az")[2])


def subnet_ranges(cidr: str, zone_id: str) -> tuple[str, str]:
    """A zone's private and public ranges. They depend on the zone's id alone, so adding a zone moves no subnet."""
    *private, shared = ipaddress.ip_network(cidr).subnets(prefixlen_diff=3)
    index = zone_number(zone_id) - 1
    return str(private[index]), str(list(shared.subnets(prefixlen_diff=3))[index])


def _inconsistencies(args: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    zones = args.get("zone_ids", [])
    if bad := [zone for zone in zones if not re.fullmatch(rf"[a-z]+\d-az[1-{MAX_ZONE_NUMBER}]", str(zone))]:
        yield "zone_ids", f"{bad[0]!r} is refused.", "Give zone ids, such as use2-az1."
    elif len(set(zones) - set(NO_EKS_CONTROL_PLANE)) < 2:
        yield "zone_ids", "a cluster needs two zones that EKS supports.", "Add one."
    try:
        is_roomy = 16 <= ipaddress.IPv4Network(args.get("cidr", "")).prefixlen <= 22
    except ValueError:
        is_roomy = False
    if not is_roomy:
        yield "cidr", f"{args.get('cidr')!r} is refused.", "Give an IPv4 range from /16 to /22, such as 10.0.0.0/16."


class Network(pulumi.ComponentResource):
    """A VPC for an EKS cluster. It has subnets in every zone, so that a pool can move without touching it."""

    vpc_id: pulumi.Output[str]
    private_subnet_ids: pulumi.Output[dict[str, str]]
    """By zone id."""
    cluster_subnet_ids: pulumi.Output[list[str]]

    def __init__(self, name: str, args: NetworkArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check_arguments(self, name, args, NetworkArgs, _inconsistencies)
        super().__init__("gpuyard:aws:Network", name, None, opts)
        child = pulumi.ResourceOptions(parent=self, depends_on=opts.depends_on if opts else None)
        zones = sorted(args["zone_ids"])

        def tags(role: str, extra: Mapping[str, str] | None = None) -> dict[str, pulumi.Input[str]]:
            return {"Name": f"{name}-{role}", **args["tags"], **(extra or {})}

        vpc = aws.ec2.Vpc(
            f"{name}-vpc",
            cidr_block=args["cidr"],
            enable_dns_hostnames=True,
            enable_dns_support=True,
            tags=tags("vpc"),
            opts=child,
        )
        tables, subnets = {}, {"private": {}, "public": {}}
        for position, (kind, balancer) in enumerate((("private", "internal-elb"), ("public", "elb"))):
            tables[kind] = aws.ec2.RouteTable(f"{name}-{kind}", vpc_id=vpc.id, tags=tags(kind), opts=child)
            for zone in zones:
                subnet = aws.ec2.Subnet(
                    f"{name}-{kind}-{zone}",
                    vpc_id=vpc.id,
                    availability_zone_id=zone,
                    cidr_block=subnet_ranges(args["cidr"], zone)[position],
                    tags=tags(f"{kind}-{zone}", {f"kubernetes.io/role/{balancer}": "1"}),
                    opts=child,
                )
                aws.ec2.RouteTableAssociation(
                    f"{name}-{kind}-{zone}", subnet_id=subnet.id, route_table_id=tables[kind].id, opts=child
                )
                subnets[kind][zone] = subnet.id

        pair = ",".join([zone for zone in zones if zone not in NO_EKS_CONTROL_PLANE][:2])
        cluster_zones = Remembered(f"{name}-cluster-zones", Choice(args["region"], [pair]), child).value
        internet = aws.ec2.InternetGateway(f"{name}-internet", vpc_id=vpc.id, tags=tags("internet"), opts=child)
        address = aws.ec2.Eip(f"{name}-nat", domain="vpc", tags=tags("nat"), opts=child)
        nat = aws.ec2.NatGateway(
            f"{name}-nat",
            allocation_id=address.id,
            subnet_id=cluster_zones.apply(lambda chosen: subnets["public"][chosen.split(",")[0]]),
            tags=tags("nat"),
            opts=child.merge(pulumi.ResourceOptions(depends_on=[internet])),
        )
        for kind, target in (("public", {"gateway_id": internet.id}), ("private", {"nat_gateway_id": nat.id})):
            aws.ec2.Route(
                f"{name}-{kind}",
                aws.ec2.RouteArgs(route_table_id=tables[kind].id, destination_cidr_block="0.0.0.0/0", **target),
                # The provider cannot delete a route whose table a sweep has taken.
                child.merge(pulumi.ResourceOptions(deleted_with=tables[kind])),
            )
        # Datasets, checkpoints and ECR layers then bypass the NAT gateway and its charge per gigabyte.
        aws.ec2.VpcEndpoint(
            f"{name}-s3",
            vpc_id=vpc.id,
            service_name=f"com.amazonaws.{args['region']}.s3",
            vpc_endpoint_type="Gateway",
            route_table_ids=[tables["private"].id],
            tags=tags("s3"),
            opts=child,
        )

        self._private = subnets["private"]
        self.vpc_id = vpc.id
        self.private_subnet_ids = pulumi.Output.all(**self._private)
        self.cluster_subnet_ids = cluster_zones.apply(
            lambda chosen: pulumi.Output.all(*(self._private[zone] for zone in chosen.split(",")))
        )
        self.register_outputs({"vpcId": self.vpc_id})

    def private_subnet_id(self, zone_id: pulumi.Input[str]) -> pulumi.Output[str]:
        """One zone's private subnet. Unlike `private_subnet_ids`, it is known in a preview when a zone is added."""
        return pulumi.Output.from_input(zone_id).apply(lambda zone: self._private[zone])
