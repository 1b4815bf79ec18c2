"""Put a healthy network, roles or cluster in the account, under the names that a stack's config gives."""

import json
from contextlib import suppress
from typing import Any

from gpuyard.rehearsal.aws.account import Account
from gpuyard.rehearsal.aws.lustre import lustre_outputs
from gpuyard.rehearsal.aws.region import ACCOUNT, GPU_TYPES, NO_CONTROL_PLANE, GpuType
from gpuyard.rehearsal.aws.store import Resource
from gpuyard.rehearsal.unchecked_config import given, given_pools
from gpuyard.support.trees import lookup

_ROLES = {
    "cluster": ("eks", ["AmazonEKSClusterPolicy"]),
    "node": ("ec2", ["AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy", "AmazonEC2ContainerRegistryPullOnly"]),
    "expiry": ("scheduler", []),
}


def supply_aws(account: Account, config: dict[str, Any]) -> None:
    account.use_region(str(config.get("aws:region")))
    for name, described in given(config, "instanceTypes", dict).items():
        with suppress(KeyError, TypeError, ValueError):  # The program refuses it, with a better message.
            _instance_type(account, name, described)
    for addon in given(config, "cluster.addons", dict).values():
        if isinstance(addon, dict) and "version" in addon:
            account.store.region.older_addon_versions.append(str(addon["version"]))
    cluster = given(config, "cluster.name", str)
    for purpose, arn in given(config, "iam.roles", dict).items():
        _role(account, str(arn).rpartition("/")[2], purpose)
    subnets = list(map(str, given(config, "network.subnetIds", list))) or (["subnet-a", "subnet-b"] if cluster else [])
    if subnets:
        _network(account, subnets)
        for pool in given_pools(config).values():
            if "securityGroupId" in pool:
                _security_group(account, str(pool["securityGroupId"]))
            if isinstance(extra := pool.get("extraSecurityGroupIds"), list):
                for group in extra:
                    _put(account, "SecurityGroup", str(group), vpcId="vpc-supplied")
        if files := given(config, "storage.shared.id", str):
            _file_system(account, files, subnets[0])
    if cluster:
        _cluster(account, cluster, subnets, str(lookup(config, "gpuyard:cluster.version") or "1.35"))
        for key, addon in (("shared", "aws-fsx-csi-driver"), ("datasets", "aws-mountpoint-s3-csi-driver")):
            if given(config, f"storage.{key}", dict):
                account.create("Addon", {"clusterName": cluster, "addonName": addon, "addonVersion": "v2.0.0"})
    account.store.remember_supplied()


def _put(account: Account, kind: str, id: str, **inputs: Any) -> str:
    account.store.resources[id] = Resource(kind, id, inputs)
    return id


def _instance_type(account: Account, name: str, described: dict[str, Any]) -> None:
    """An instance type that GPU_TYPES lacks is simulated as the user describes it, and is offered in every zone."""
    region, cards = account.store.region, int(described["fabricDevices"])
    traits = float(described["gpuMemoryGib"]), bool(described.get("nvswitch")), bool(described.get("gpudirect"))
    kind = GpuType(int(described["gpus"]), cards, 2, range(cards), " ".join(region.zones.values()), 1, *traits, 0)
    region.gpu_types.setdefault(name, kind)


def _role(account: Account, name: str, purpose: str) -> str:
    service, policies = _ROLES.get(purpose, ("pods.eks", []))
    trust = {"Principal": {"Service": f"{service}.amazonaws.com"}, "Action": ["sts:AssumeRole", "sts:TagSession"]}
    _put(account, "Role", name, assumeRolePolicy=json.dumps({"Statement": [trust]}))
    for policy in policies:
        _put(
            account,
            "RolePolicyAttachment",
            f"{name}-{policy}",
            role=name,
            policyArn=f"arn:aws:iam::aws:policy/{policy}",
        )
    return f"arn:aws:iam::{ACCOUNT}:role/{name}"


def _network(account: Account, subnets: list[str]) -> None:
    region = account.store.region
    offered = region.zones_offering(next(iter(GPU_TYPES)))
    zones = [zone for zone in dict.fromkeys([*offered, *sorted(region.zones.values())]) if zone not in NO_CONTROL_PLANE]
    vpc = _put(account, "Vpc", "vpc-supplied", enableDnsHostnames=True, cidrBlock="10.0.0.0/16")
    _put(account, "NatGateway", "nat-supplied", subnetId="subnet-public")
    for index, subnet in enumerate([*subnets, "subnet-public"]):
        table = "rtb-public" if subnet == "subnet-public" else "rtb-private"
        _put(
            account,
            "Subnet",
            subnet,
            vpcId=vpc,
            availabilityZoneId=zones[index % len(zones)],
            cidrBlock=f"10.{index}.0.0/18",
        )
        _put(account, "RouteTableAssociation", f"{subnet}-routes", subnetId=subnet, routeTableId=table)
    for table, way in (
        ("rtb-public", {"gatewayId": "igw-supplied"}),
        ("rtb-private", {"natGatewayId": "nat-supplied"}),
    ):
        _put(account, "Route", f"{table}-default", routeTableId=table, destinationCidrBlock="0.0.0.0/0", **way)


def _security_group(account: Account, group: str) -> None:
    _put(account, "SecurityGroup", group, vpcId="vpc-supplied")
    for direction in ("Ingress", "Egress"):
        rule = {"securityGroupId": group, "referencedSecurityGroupId": group, "ipProtocol": "-1"}
        _put(account, f"SecurityGroup{direction}Rule", f"{group}-{direction}", **rule)


def _file_system(account: Account, id: str, subnet: str) -> None:
    kind = {"deploymentType": "PERSISTENT_2", "fileSystemTypeVersion": "2.15", "storageCapacity": 1200}
    files = account.store.get(_put(account, "LustreFileSystem", id, subnetIds=subnet, **kind))
    files.computed = lustre_outputs(account.store, files)


def _cluster(account: Account, name: str, subnets: list[str], version: str) -> None:
    if len(subnets) < 2:
        subnets = [*subnets, "subnet-public"]
    roles = {purpose: _role(account, f"their-{purpose}", purpose) for purpose in ("cluster", "node")}
    account.create(
        "Cluster", {"name": name, "version": version, "roleArn": roles["cluster"], "vpcConfig": {"subnetIds": subnets}}
    )
    for addon in ("vpc-cni", "eks-pod-identity-agent"):
        account.create("Addon", {"clusterName": name, "addonName": addon, "addonVersion": "v1.21.1-eksbuild.1"})
    size = dict.fromkeys(("minSize", "desiredSize", "maxSize"), 1)
    group = {"clusterName": name, "nodeGroupName": "theirs", "nodeRoleArn": roles["node"], "scalingConfig": size}
    account.create("NodeGroup", {**group, "subnetIds": subnets[:1], "instanceTypes": ["m6i.xlarge"]})
