"""Check the parts that the user supplies. They are only ever read."""

import ipaddress
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pulumi
import pulumi_aws as aws

from gpuyard.components.aws.cluster import oidc_issuer_of
from gpuyard.components.aws.roles import SERVICES
from gpuyard.components.aws.s3_location import S3Location
from gpuyard.components.aws.shared_file_system import lustre_mount
from gpuyard.errors import GpuyardError, InputError
from gpuyard.fabric.mounts import Mount
from gpuyard.recipes.constraints import satisfies
from gpuyard.stacks.config.loading import Problems
from gpuyard.stacks.contract.lookup_errors import asking, unless_absent
from gpuyard.stacks.eks.account.problems import absent_cluster
from gpuyard.stacks.eks.config.resolved import EksSettings

_WAYS_OUT = ("nat_gateway_id", "transit_gateway_id", "network_interface_id", "vpc_endpoint_id", "core_network_arn")


@dataclass(frozen=True)
class Subnet:
    id: str
    vpc_id: str
    zone_id: str
    addresses: int
    free_addresses: int
    has_route_out: bool
    is_public: bool


@dataclass(frozen=True)
class SuppliedCluster:
    name: str
    arn: str
    version: str
    endpoint: str
    certificate: str
    vpc_id: str
    subnet_ids: Sequence[str]
    security_group_id: str
    service_cidr: str
    tags: Mapping[str, str]
    oidc_issuer: str | None


def supplied_cluster(name: str, needed: Mapping[str, str]) -> SuppliedCluster:
    """`needed` names add-ons, by the setting that needs each."""
    with asking(name, absent_cluster(name)):
        found = aws.eks.get_cluster(name=name)
    problems, network = Problems(), found.kubernetes_network_configs[0]
    if found.status != "ACTIVE":
        problems.found.append(f"cluster.name: {name} is {found.status}. Wait until it is ACTIVE.")
    if network.ip_family != "ipv4":
        problems.found.append(f"cluster.name: {name} is an IPv6 cluster. Use an IPv4 one.")
    cni = installed_addon(name, "vpc-cni")
    if not cni and any(compute.enabled for compute in found.compute_configs or []):
        problems.found.append(
            f"cluster.name: {name} uses Auto Mode, whose networking does not serve managed node groups. "
            "Install the vpc-cni, kube-proxy and coredns add-ons."
        )
    if cni and not satisfies(">= 1.20", cni):
        problems.found.append(f"cluster.name: its vpc-cni is {cni}, and EFA-only interfaces need 1.20. Upgrade it.")
    for path, addon in needed.items():
        if not installed_addon(name, addon):
            problems.found.append(f"{path}: {name} lacks the {addon} add-on. Install it.")
    problems.raise_any()
    vpc = found.vpc_config
    return SuppliedCluster(
        name=name,
        arn=found.arn,
        version=found.version,
        endpoint=found.endpoint,
        certificate=found.certificate_authorities[0].data,
        vpc_id=vpc.vpc_id,
        subnet_ids=sorted(vpc.subnet_ids),
        security_group_id=vpc.cluster_security_group_id,
        service_cidr=network.service_ipv4_cidr,
        tags=found.tags or {},
        oidc_issuer=oidc_issuer_of(found.identities),
    )


def supplied_subnets(ids: Sequence[str], cluster: SuppliedCluster | None, has_mirror: bool) -> list[Subnet]:
    """The given subnets, or else the cluster's usable ones. With a mirror, a private subnet needs no route out."""
    subnets = list(map(_subnet, ids or (cluster.subnet_ids if cluster else [])))
    usable = [item for item in subnets if item.has_route_out or (has_mirror and not item.is_public)]
    remedy = "Give private subnets whose default route goes through NAT."
    problems = [
        f"network.subnetIds: {item.id} {'is public' if item.is_public else 'has no route out'}, "
        f"so nodes in it would never join. {remedy}"
        for item in subnets
        if ids and item not in usable
    ]
    if not (usable or problems):
        problems.append(f"network.subnetIds: missing, and none of the cluster's own subnets suits. {remedy}")
    if len({item.vpc_id for item in subnets} | ({cluster.vpc_id} if cluster else set())) > 1:
        problems.append("network.subnetIds: the subnets and the cluster must all be in one VPC.")
    Problems(problems).raise_any()
    return usable


def vpc_ranges(vpc_id: str) -> list[str]:
    with asking(vpc_id):
        associations = aws.ec2.get_vpc(id=vpc_id).cidr_block_associations
    return sorted(item.cidr_block for item in associations if item.state == "associated")


def rules_of(group: str) -> dict[str, aws.vpc.GetSecurityGroupRuleResult]:
    """A security group's rules, by rule id."""
    with asking(f"the rules of {group}"):
        ids = aws.vpc.get_security_group_rules(filters=[{"name": "group-id", "values": [group]}]).ids or []
        return {id: aws.vpc.get_security_group_rule(security_group_rule_id=id) for id in ids}


def require_group(path: str, group: str, vpc_id: str) -> None:
    with asking(group, f"{path}: {group} does not exist. Check the id."):
        found = aws.ec2.get_security_group(id=group)
    if found.vpc_id != vpc_id:
        raise InputError(f"{path}: {group} is not in {vpc_id}. Give a group of that VPC.")


def require_efa_rules(pool: str, group: str, vpc_id: str) -> None:
    path = f"pools.{pool}.securityGroupId"
    require_group(path, group, vpc_id)
    rules = rules_of(group).values()
    present = {
        rule.is_egress for rule in rules if rule.ip_protocol == "-1" and rule.referenced_security_group_id == group
    }
    problems = [
        f"{path}: {group} has no {direction} rule for all traffic that names the group itself. "
        "Add one: 0.0.0.0/0 does not match EFA."
        for is_egress, direction in ((False, "inbound"), (True, "outbound"))
        if is_egress not in present
    ]
    Problems(problems).raise_any()


def require_trust(roles: Mapping[str, str]) -> None:
    problems = Problems()
    for purpose, arn in roles.items():
        path, service = f"iam.roles.{purpose}", f"{SERVICES[purpose]}.amazonaws.com"
        with problems.gathering():
            with asking(arn, f"{path}: {arn} does not exist. Check the ARN."):
                trust = aws.iam.get_role(name=arn.rpartition("/")[2]).assume_role_policy
            if f'"{service}"' not in trust:
                raise InputError(f"{path}: {arn} does not trust {service}. Add that to its trust policy.")
    problems.raise_any()


def installed_addon(cluster: str, addon: str) -> str | None:
    found = unless_absent(f"the {addon} add-on", lambda: aws.eks.get_addon(cluster_name=cluster, addon_name=addon))
    return found.addon_version if found else None


def _subnet(id: str) -> Subnet:
    with asking(id, f"network.subnetIds: {id} does not exist here. Check the id and aws:region."):
        found = aws.ec2.get_subnet(id=id)
    with asking(f"the routes of {id}"):
        # A subnet with no table of its own uses the VPC's main one.
        tables = aws.ec2.get_route_tables(filters=[{"name": "association.subnet-id", "values": [id]}]).ids
        main = [{"name": "association.main", "values": ["true"]}]
        tables = tables or aws.ec2.get_route_tables(vpc_id=found.vpc_id, filters=main).ids
        routes = aws.ec2.get_route_table(route_table_id=tables[0]).routes if tables else []
    default = next((route for route in routes or [] if route.cidr_block == "0.0.0.0/0"), None)
    gateway = (default and default.gateway_id) or ""
    has_route_out = any(getattr(default, way, None) for way in _WAYS_OUT) or gateway.startswith(("vgw-", "vpce-"))
    addresses = ipaddress.ip_network(found.cidr_block).num_addresses
    free = int(found.available_ip_address_count)
    return Subnet(
        id, found.vpc_id, found.availability_zone_id, addresses, free, has_route_out, gateway.startswith("igw-")
    )


def supplied_file_system(id: str, vpc_id: str, settings: EksSettings) -> Mount:
    """Through boto3, since the provider has no lookup for Lustre."""
    path = "storage.shared.id"
    with asking(id, f"{path}: {id} is not in {settings.region} for this account. Check the id and aws:region."):
        (found,) = settings.clients(attempts=3)("fsx").describe_file_systems(FileSystemIds=[id])["FileSystems"]
    if found["FileSystemType"] != "LUSTRE":
        raise InputError(f"{path}: {id} is FSx for {found['FileSystemType']}. Give one for Lustre.")
    if found["Lifecycle"] not in ("AVAILABLE", "UPDATING", "MISCONFIGURED"):
        raise InputError(f"{path}: {id} is {found['Lifecycle']}. Give one that is AVAILABLE.")
    if found["VpcId"] != vpc_id:
        raise InputError(f"{path}: {id} is in {found['VpcId']}, and the nodes are in {vpc_id}. Give one in their VPC.")
    if found.get("FileSystemTypeVersion") == "2.10":
        raise InputError(f"{path}: {id} runs Lustre 2.10, which Amazon Linux 2023 cannot mount. Upgrade it.")
    return lustre_mount(id, found["DNSName"], found["LustreConfiguration"]["MountName"])


def require_bucket(path: str, url: str, region: str) -> None:
    bucket = S3Location.parse(url).bucket
    try:
        with asking(bucket, f"{path}: there is no bucket {bucket} in {region}. Check its name and its region."):
            home = aws.s3.get_bucket(bucket=bucket).bucket_region
    except InputError:
        raise
    except GpuyardError as error:
        # The deployer may lack the access to the bucket that the jobs have.
        pulumi.log.warn(f"{path}: not checked. The bucket must exist, in {region}. {error}")
        return
    if home != region:
        raise InputError(f"{path}: {bucket} is in {home}. Give a bucket in {region}.")
