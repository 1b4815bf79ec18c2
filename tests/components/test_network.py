import ipaddress
import itertools

import pytest

from gpuyard.components.aws.network import Network, subnet_ranges
from tests.aws_mocks import alone

ZONES = ["use1-az6", "use1-az3", "use1-az2", "use1-az4"]


def network(zones=ZONES):
    args = {"region": "us-east-1", "cidr": "10.0.0.0/16", "zone_ids": zones, "tags": {}}
    return alone(lambda: Network("net", args).cluster_subnet_ids)


def test_the_control_plane_avoids_zones_that_eks_refuses():
    assert network().result == ["net-private-use1-az2-id", "net-private-use1-az4-id"]


def test_a_subnet_depends_on_its_own_zone_alone():
    few, many = ({item.name: item.inputs for item in network(zones).all("Subnet")} for zones in (ZONES[2:], ZONES))
    assert few == {name: many[name] for name in few}


@pytest.mark.parametrize("cidr", ["10.0.0.0/16", "172.16.64.0/18"])
def test_ranges_never_overlap(cidr):
    ranges = [ipaddress.ip_network(text) for number in range(1, 8) for text in subnet_ranges(cidr, f"x-az{number}")]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(ranges, 2))
    assert all(item.subnet_of(ipaddress.ip_network(cidr)) for item in ranges)


def test_private_subnets_reach_out_through_nat_and_s3_through_its_endpoint():
    program = network()
    nat = program.one("NatGateway")
    assert program.one("Route", "net-private").inputs["natGatewayId"] == "net-nat-id"
    assert nat.inputs["subnetId"] == "net-public-use1-az2-id"
    assert program.waits_for(nat, program.one("InternetGateway"))
    assert program.one("VpcEndpoint").inputs["routeTableIds"] == ["net-private-id"]
