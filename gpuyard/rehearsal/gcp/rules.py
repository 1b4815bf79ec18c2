"""What Google Cloud refuses, and what it replaces."""

import ipaddress
from collections.abc import Iterator
from typing import NamedTuple

from gpuyard.rehearsal.provider import Props
from gpuyard.support.trees import lookup

A4 = "a4-highgpu-8g"

# Inputs that change in place. The lists come from our reading of the provider.
_MUTABLE = {
    "Cluster": "minMasterVersion masterAuthorizedNetworksConfig maintenancePolicy nodeLocations deletionProtection",
    "NodePool": "nodeCount upgradeSettings nodeLocations nodeConfig",
    "Firewall": "allows sourceRanges",
}
_MUTABLE_NODE_CONFIG = ("labels", "taints", "machineType", "diskSizeGb", "diskType", "imageType")


class Resource(NamedTuple):
    kind: str
    id: str
    outputs: Props


class Resources(dict[str, Resource]):
    """The simulated project's resources, by id."""

    def find(self, kind: str, **outputs: object) -> list[Props]:
        return [item.outputs for item in self.values() if item.kind == kind and outputs.items() <= item.outputs.items()]


def filled_in(kind: str, inputs: Props) -> Props:
    """GKE adds an A4's local disks to a pool that does not mention them."""
    if kind != "NodePool" or lookup(inputs, "nodeConfig.machineType") != A4:
        return inputs
    return {**inputs, "nodeConfig": {"ephemeralStorageLocalSsdConfig": {"localSsdCount": 32}, **inputs["nodeConfig"]}}


def replacing_inputs(kind: str, olds: Props, news: Props) -> list[str]:
    olds = filled_in(kind, olds)
    fixed = [key for key in _changed(olds, news) if key not in _MUTABLE.get(kind, "").split()]
    if kind == "NodePool" and _changed(olds["nodeConfig"], news["nodeConfig"]) - set(_MUTABLE_NODE_CONFIG):
        fixed.append("nodeConfig")
    return fixed


def _changed(old: Props, new: Props) -> set[str]:
    return {key for key in old | new if old.get(key) != new.get(key)}


def roce_zone(network: Props) -> str | None:
    profile = network.get("networkProfile", "").rpartition("/")[2]
    return profile.removesuffix("-vpc-roce") if profile.endswith("-vpc-roce") else None


def rule_problems(resources: Resources, kind: str, inputs: Props) -> Iterator[str]:
    on_roce = inputs.get("network") in resources and roce_zone(resources[inputs["network"]].outputs)
    if on_roce and (kind != "Subnetwork" or inputs.get("privateIpGoogleAccess")):
        yield "a RoCE VPC takes plain subnets and nothing else"
    if kind == "Network" and roce_zone(inputs) and inputs.get("autoCreateSubnetworks", True):
        yield "a RoCE VPC cannot make its own subnets"
    if kind == "Subnetwork" and on_roce and not on_roce.startswith(f"{inputs['region']}-"):
        yield f"the VPC serves {on_roce} alone"
    if kind == "Cluster":
        yield from _cluster_problems(resources, inputs)
    if kind == "NodePool":
        yield from _pool_problems(resources, inputs)


def _cluster_problems(resources: Resources, inputs: Props) -> Iterator[str]:
    if inputs.get("enableMultiNetworking") and inputs.get("datapathProvider") != "ADVANCED_DATAPATH":
        yield "multi-networking needs Dataplane V2"
    if lookup(inputs, "networkPolicy.enabled") and inputs.get("datapathProvider") == "ADVANCED_DATAPATH":
        yield "network policy conflicts with Dataplane V2"
    ranges = {item["rangeName"] for item in resources[inputs["subnetwork"]].outputs.get("secondaryIpRanges", [])}
    if missing := set(inputs.get("ipAllocationPolicy", {}).values()) - ranges:
        yield f"the subnet has no secondary range {min(missing)}"


def _pool_problems(resources: Resources, inputs: Props) -> Iterator[str]:
    cluster, config = resources[inputs["cluster"]].outputs, inputs["nodeConfig"]
    routers = [router["name"] for router in resources.find("Router", network=cluster["network"])]
    has_nat = any(nat["router"] in routers for nat in resources.find("RouterNat"))
    if lookup(cluster, "privateClusterConfig.enablePrivateNodes") and not has_nat:
        yield "private nodes cannot pull images without Cloud NAT"
    if config.get("machineType") == A4:
        reserved = lookup(config, "reservationAffinity.consumeReservationType") == "SPECIFIC_RESERVATION"
        if not (reserved or config.get("spot") or config.get("flexStart")):
            yield f"{A4} needs a reservation, Spot or flex-start"
        if config.get("diskType") != "hyperdisk-balanced":
            yield f"{A4} boots only from hyperdisk-balanced"
    primary = resources[cluster["subnetwork"]].outputs
    taken = [item["ipCidrRange"] for item in [primary, *primary.get("secondaryIpRanges", [])]]
    for extra in lookup(inputs, "networkConfig.additionalNodeNetworkConfigs", []):
        networks = resources.find("Network", name=extra["network"])
        subnets = networks and resources.find("Subnetwork", name=extra["subnetwork"], network=networks[0]["id"])
        if not cluster.get("enableMultiNetworking"):
            yield "additional networks need multi-networking"
        elif not subnets:
            yield f"no network named {extra['network']} has a subnet named {extra['subnetwork']}"
        elif roce_zone(networks[0]) and inputs.get("nodeLocations") != [roce_zone(networks[0])]:
            yield f"{extra['network']} serves {roce_zone(networks[0])} alone"
        elif any(
            ipaddress.ip_network(subnets[0]["ipCidrRange"]).overlaps(ipaddress.ip_network(cidr)) for cidr in taken
        ):
            yield f"{extra['subnetwork']} overlaps another range of the pool"
        taken += [subnet["ipCidrRange"] for subnet in subnets]
