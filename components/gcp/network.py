"""The three VPCs of an A4 cluster: the primary one, a second gVNIC one, and RoCE with a subnet for each adapter."""

import ipaddress
from typing import NamedTuple, TypedDict

import pulumi
import pulumi_gcp as gcp

from gpuyard.components.arguments import check_arguments

POD_RANGE, SERVICE_RANGE = "pods", "services"

_MTU = 8896
_EVERY_NODE = "192.168.0.0/16"
_PRIMARY, _GVNIC, _ROCE = "192.168.0.0/18", "192.168.64.0/18", "192.168.128.0/18"
_SECONDARY = {POD_RANGE: "10.4.0.0/14", SERVICE_RANGE: "10.0.32.0/20"}


class NetworkArgs(TypedDict):
    project: str
    region: str
    zone: str
    """The RoCE VPC serves this zone alone."""


class Attachment(NamedTuple):
    """Where one further interface of a node goes."""

    name: str
    """The name by which pods ask for this network."""
    vpc: pulumi.Input[str]
    subnet: pulumi.Input[str]
    device_mode: str


class Network(pulumi.ComponentResource):
    primary: gcp.compute.Subnetwork
    attachments: list[Attachment]
    """In the order of a node's interfaces."""

    def __init__(self, name: str, args: NetworkArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check_arguments(self, name, args, NetworkArgs)
        super().__init__("gpuyard:gcp:Network", name, None, opts)
        child = pulumi.ResourceOptions(parent=self, depends_on=opts.depends_on if opts else None)
        region = args["region"]

        def vpc(role: str, profile: str | None = None) -> gcp.compute.Network:
            return gcp.compute.Network(
                f"{name}-{role}",
                auto_create_subnetworks=False,
                mtu=_MTU,
                routing_mode="REGIONAL",
                network_profile=profile,
                opts=child,
            )

        def attach(role: str, network: gcp.compute.Network, cidr: str, device_mode: str) -> Attachment:
            subnet = gcp.compute.Subnetwork(
                f"{name}-{role}", network=network.id, region=region, ip_cidr_range=cidr, opts=child
            )
            return Attachment(role, network.name, subnet.name, device_mode)

        ordinary = {role: vpc(role) for role in ("primary", "gvnic")}
        self.primary = gcp.compute.Subnetwork(
            f"{name}-primary",
            network=ordinary["primary"].id,
            region=region,
            ip_cidr_range=_PRIMARY,
            secondary_ip_ranges=[{"range_name": key, "ip_cidr_range": cidr} for key, cidr in _SECONDARY.items()],
            private_ip_google_access=True,
            opts=child,
        )
        for role, network in ordinary.items():
            gcp.compute.Firewall(
                f"{name}-{role}-internal",
                network=network.id,
                source_ranges=[_EVERY_NODE],
                allows=[{"protocol": protocol} for protocol in ("tcp", "udp", "icmp")],
                opts=child,
            )
        router = gcp.compute.Router(f"{name}-router", network=ordinary["primary"].id, region=region, opts=child)
        gcp.compute.RouterNat(
            f"{name}-nat",
            router=router.name,
            region=region,
            nat_ip_allocate_option="AUTO_ONLY",
            source_subnetwork_ip_ranges_to_nat="ALL_SUBNETWORKS_ALL_IP_RANGES",
            opts=child,
        )
        # A RoCE VPC admits all traffic by itself, and takes no firewall rule, router or Private Google Access.
        # The API gives the profile back as this URL.
        profiles = f"https://www.googleapis.com/compute/beta/projects/{args['project']}/global/networkProfiles"
        roce = vpc("roce", f"{profiles}/{args['zone']}-vpc-roce")
        ranges = ipaddress.IPv4Network(_ROCE).subnets(prefixlen_diff=3)
        self.attachments = [
            attach("gvnic-1", ordinary["gvnic"], _GVNIC, "NetDevice"),
            *(attach(f"rdma-{number}", roce, str(cidr), "RDMA") for number, cidr in enumerate(ranges)),
        ]
        self.register_outputs({})
