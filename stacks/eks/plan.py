"""Ask the account what an EKS stack needs, through the stack's own provider, before anything is declared."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import pulumi
import pulumi_aws as aws

from gpuyard.components.aws.addons import MONITORING_AGENT
from gpuyard.components.aws.cluster import ADDONS, NEWEST_ADDONS
from gpuyard.components.aws.network import MAX_ZONE_NUMBER, NO_EKS_CONTROL_PLANE, zone_number
from gpuyard.components.remembered import Choice
from gpuyard.errors import GpuyardError, InputError, Problem
from gpuyard.recipes.constraints import holds
from gpuyard.stacks.config.loading import Problems, Stack
from gpuyard.stacks.contract.lookup_errors import asking
from gpuyard.stacks.eks.account import problems as rules
from gpuyard.stacks.eks.account.live_state import Group, Running, look_up_running, stored_addon
from gpuyard.stacks.eks.account.reservations import Reservation
from gpuyard.stacks.eks.account.supplied import (
    Subnet,
    SuppliedCluster,
    require_efa_rules,
    require_group,
    require_trust,
    rules_of,
    supplied_subnets,
    vpc_ranges,
)
from gpuyard.stacks.eks.account.token_role import token_role_problems
from gpuyard.stacks.eks.checks.immutable_settings import impossible_edits
from gpuyard.stacks.eks.config.model import eks_config
from gpuyard.stacks.eks.config.resolved import EksSettings
from gpuyard.support.trees import lookup

_ADDRESSES_PER_NODE = 100


@dataclass(frozen=True)
class PoolLookup:
    nodes: int
    zone: Choice
    """Each candidate is a zone id, and in a supplied network also a subnet, with a space between."""
    image: Choice
    """Each candidate is an image and its root device, with a space between."""
    reservation: Reservation | None
    usable_until: datetime | None
    """When the reservation's nodes are taken away."""


@dataclass(frozen=True)
class Lookups:
    zone_ids: list[str]
    addon_versions: dict[str, str]
    pools: dict[str, PoolLookup]
    subnets: list[Subnet]
    """Empty unless the network is supplied."""
    api_cidrs: list[str]
    """The ranges to admit to the private endpoint."""
    running: Running


def look_up(stack: Stack, settings: EksSettings, cluster: SuppliedCluster | None) -> Lookups:
    problems, config = Problems([*token_role_problems(settings)]), eks_config(stack.config)
    zones, subnets = _zones(), []
    if cluster or config.network.subnet_ids:
        subnets = supplied_subnets(config.network.subnet_ids, cluster, bool(config.mirror))
    running, claimed = look_up_running(stack.deployed), Counter[str]()
    problems.found += impossible_edits(stack, running, subnets)
    with problems.gathering():
        require_trust(config.iam.roles.model_dump(exclude_none=True))
    reservations: dict[str, Reservation] = {}
    addons, pools = {}, {}
    for name, pool in config.pools.items():
        if pool.reservation:
            with problems.gathering():
                reservations[name] = _reservation(name, pool.reservation, settings)
    sizes = {name: pool.nodes for name, pool in config.pools.items() if pool.nodes is not None}
    sizes = {name: reservation.count for name, reservation in reservations.items()} | sizes
    for name, pool in config.pools.items():
        instance_type, reservation = settings.instance_types[name].name, reservations.get(name)
        if reservation:
            wanted = sum(sizes[other] for other, shared in reservations.items() if shared.id == reservation.id)
            problems.found += reservation.mismatches(name, pool, instance_type, wanted, stack.now)
            problems.found += reservation.early_move(name, running.pool(name).nodes or 0)
            if reservation.zone_id not in zones.values():
                problems.found.append(f"pools.{name}.reservation: {reservation.zone_id} is not an ordinary zone.")
        elif pool.reservation:
            continue
        with problems.gathering():
            zone = Choice.fixed(reservation.zone_id) if reservation else _zone(name, pool.zone, instance_type, zones)
            zone = _in_subnets(name, zone, sizes[name], subnets, running.pool(name), claimed) if subnets else zone
            until = reservation and _usable_until(stack, settings, name, reservation, running.pool(name))
            pools[name] = PoolLookup(sizes[name], zone, _image(name, pool.image, settings), reservation, until)
            if pool.security_group_id:
                require_efa_rules(name, pool.security_group_id, subnets[0].vpc_id)
            for group in pool.extra_security_group_ids:
                require_group(f"pools.{name}.extraSecurityGroupIds", group, subnets[0].vpc_id)
        if cluster and "terraform-aws-modules" in cluster.tags and not pool.extra_security_group_ids:
            pulumi.log.warn(
                f"pools.{name}.extraSecurityGroupIds: terraform-aws-eks admits DNS only from its own node security "
                "group. Unless you have opened port 53 yourself, give its node_security_group_id here."
            )
    if cluster:
        problems.found += rules.node_version_problems(settings.version, cluster.version)
    else:
        for addon in (*ADDONS, *config.addons):
            with problems.gathering():
                addons[addon] = _addon_version(addon, settings.version)
        for addon, given in config.addons.items():
            # One that is installed may stay after EKS has stopped offering it.
            if addon in addons and given.version not in (None, stored_addon(stack.deployed, addon).get("addonVersion")):
                problems.found += _pin_problems(addon, given.version, settings)
        with problems.gathering():
            _require_system_type(config.cluster.system_instance_type, settings.region)
        if subnets and len({item.zone_id for item in subnets} - set(NO_EKS_CONTROL_PLANE)) < 2:
            problems.found.append(
                "network.subnetIds: a new cluster needs subnets in two zones that EKS supports. Add one."
            )
    if config.repairs_itself:
        with problems.gathering():
            chosen = None if cluster else config.addons[MONITORING_AGENT].version or addons.get(MONITORING_AGENT)
            _require_agent(cluster, chosen)
    problems.raise_any()
    return Lookups(
        sorted(zones.values()), addons, pools, subnets, [] if cluster else _api_cidrs(stack, subnets, running), running
    )


def _usable_until(stack: Stack, settings: EksSettings, pool: str, block: Reservation, group: Group) -> datetime | None:
    """Through boto3, since the provider has no lookup for a group's scheduled actions."""
    is_in_use = lookup(stack.deployed.outputs, f"pools.{pool}.reservation") == block.id
    if not (block.is_block and is_in_use and group.scaling_group):
        return block.usable_until
    from gpuyard.stacks.eks.account.scaling_group import ScalingGroup  # Other previews need no boto3.

    try:
        scaling = ScalingGroup(settings.clients(attempts=2), group.scaling_group)
        until, warning = scaling.end_of_block(block, settings.account_flags)
    except GpuyardError as error:
        until, warning = block.usable_until, f"the time of EKS's scale-down was not checked. {error}"
    if warning:
        pulumi.log.warn(f"pools.{pool}.reservation: {warning}")
    return until


def _require_agent(cluster: SuppliedCluster | None, version: str | None) -> None:
    what = f"pools.<name>.autoRepair: it needs the {MONITORING_AGENT} add-on, v1.7.3 or later"
    if cluster:
        with asking(f"the add-ons of {cluster.name}", f"{what}, and a supplied cluster is never changed. Add it."):
            version = aws.eks.get_addon(cluster_name=cluster.name, addon_name=MONITORING_AGENT).addon_version
    # On a cluster of ours, the tolerations that 1.7.3 brings are configured.
    if version and not holds(">= 1.7.3" if cluster else ">= 1.7.0", version.partition("-")[0]):
        raise InputError(f"{what}, and not {version}, which would replace healthy P6 nodes. Use a newer one.")


def _api_cidrs(stack: Stack, subnets: list[Subnet], running: Running) -> list[str]:
    inside = vpc_ranges(subnets[0].vpc_id) if subnets else [stack.config.network.cidr]
    wanted = list(dict.fromkeys([*inside, *eks_config(stack.config).cluster.api_cidrs]))
    ours = stack.deployed.all("aws:vpc/securityGroupIngressRule:SecurityGroupIngressRule").values()
    if running.cluster and (new := set(wanted) - {rule["inputs"].get("cidrIpv4") for rule in ours}):
        # EC2 refuses a rule that someone has already added by hand.
        for rule in rules_of(running.cluster.vpc_config.cluster_security_group_id).values():
            if (rule.is_egress, rule.ip_protocol, rule.from_port, rule.to_port) == (False, "tcp", 443, 443):
                wanted = [cidr for cidr in wanted if cidr != rule.cidr_ipv4 or cidr not in new]
    return wanted


def _zones() -> dict[str, str]:
    """Ids by name. Local Zones are left out, and impaired zones are not: their subnets must stay."""
    with asking("the region's zones"):
        found = aws.get_availability_zones(filters=[{"name": "opt-in-status", "values": ["opt-in-not-required"]}])
    zones = zip(found.names, found.zone_ids, strict=True)
    return {name: zone for name, zone in zones if zone_number(zone) <= MAX_ZONE_NUMBER}


def _offered(instance_type: str) -> list[str]:
    with asking(f"where {instance_type} is offered"):
        found = aws.ec2.get_instance_type_offerings(
            location_type="availability-zone-id", filters=[{"name": "instance-type", "values": [instance_type]}]
        )
    return sorted(found.locations or [])


def _zone(pool: str, wanted: str | None, instance_type: str, zones: dict[str, str]) -> Choice:
    offered = [zone for zone in _offered(instance_type) if zone in zones.values()]
    Problems([*rules.zone_problems(pool, wanted, instance_type, offered, zones)]).raise_any()
    return Choice.fixed(wanted) if wanted else Choice(f"any in {min(zones)[:-1]} with {instance_type}", offered)


def _in_subnets(
    pool: str, zones: Choice, nodes: int, subnets: list[Subnet], group: Group, claimed: Counter[str]
) -> Choice:
    """`claimed` counts the addresses that other pools are about to take, by subnet."""
    near = [item for item in subnets if item.zone_id in zones.candidates]
    if not near:
        raise InputError(f"network.subnetIds: pool {pool} needs a subnet in {' or '.join(zones.candidates)}. Add one.")
    roomy = [item for item in near if item.addresses >= nodes * _ADDRESSES_PER_NODE]
    if not roomy:
        raise InputError(
            f"pools.{pool}.nodes: {nodes} nodes take about {nodes * _ADDRESSES_PER_NODE} addresses, "
            f"and {near[0].id} has {near[0].addresses}. Give a larger subnet in network.subnetIds."
        )
    # The key leaves out what is free, which changes by the hour and must never move a pool.
    key = " ".join([zones.key, *sorted(item.id for item in roomy)])
    home = [item for item in roomy if item.id in lookup(group.stored, "inputs.subnetIds", [])]
    needed = max(0, nodes - (group.instances or 0 if home else 0)) * _ADDRESSES_PER_NODE
    chosen = next(
        (item for item in home or roomy if not needed or item.free_addresses - claimed[item.id] >= needed), None
    )
    if chosen is None:
        short = (home or roomy)[0]
        raise InputError(
            f"pools.{pool}.nodes: the new nodes take about {needed} addresses, and {short.id} has only "
            f"{short.free_addresses - claimed[short.id]} free. Free some, or give another subnet in network.subnetIds."
        )
    claimed[chosen.id] += needed
    return Choice(key, [f"{item.zone_id} {item.id}" for item in sorted(roomy, key=lambda item: item != chosen)])


def _image(pool: str, wanted: str | None, settings: EksSettings) -> Choice:
    image = wanted
    if image is None:
        with asking("the node image", rules.absent_image(settings.os, settings.version)):
            image = aws.ssm.get_parameter(name=settings.image_parameter).value
    root_device = "/dev/xvda"
    if settings.os == "ubuntu":
        # The wrong name would add a second disk and leave the root small.
        with asking(image, rules.absent_ami(pool, image, settings.region)):
            found = aws.ec2.get_ami(filters=[{"name": "image-id", "values": [image]}], include_deprecated=True)
        root_device = found.root_device_name
    return Choice(f"{settings.region} {wanted or settings.image_parameter}", [f"{image} {root_device}"])


def _addon_version(addon: str, version: str) -> str:
    with asking(
        f"the {addon} add-on", rules.absent_version(version) if addon in ADDONS else rules.absent_addon(addon, version)
    ):
        return aws.eks.get_addon_version(
            addon_name=addon, kubernetes_version=version, most_recent=addon in NEWEST_ADDONS
        ).version


def _pin_problems(addon: str, pinned: str | None, settings: EksSettings) -> list[Problem]:
    """Through boto3, since the provider looks up only the default version and the newest."""
    from gpuyard.stacks.eks.clients import AWS_ERRORS  # Other previews need no boto3.

    which = {"addonName": addon, "kubernetesVersion": settings.version}
    try:
        listed = list(settings.clients(attempts=3).every("eks", "describe_addon_versions", "addons", **which))
    except AWS_ERRORS as error:
        pulumi.log.warn(f"cluster.addons.{addon}.version: not checked. {error}")
        return []
    return list(rules.addon_problems(addon, pinned, settings.version, listed))


def _require_system_type(name: str, region: str) -> None:
    architectures = []
    with suppress(InputError), asking(name, "absent"):
        architectures = aws.ec2.get_instance_type(instance_type=name).supported_architectures
    Problems([*rules.system_type_problems(name, region, architectures)]).raise_any()


def _reservation(pool: str, reservation_id: str, settings: EksSettings) -> Reservation:
    with asking(reservation_id, rules.absent_reservation(pool, reservation_id, settings.region)):
        # Despite its name and its documentation, this lookup does not filter out on-demand reservations.
        found = aws.ec2.get_capacity_block_reservation(id=reservation_id)
    reservation = Reservation(
        id=reservation_id,
        is_block=found.reservation_type == "capacity-block",
        state=found.state,
        instance_type=found.instance_type,
        zone_id=found.availability_zone_id,
        count=int(found.instance_count or 0),
        available=int(found.available_instance_count or 0),
        platform=found.instance_platform,
        tenancy=found.tenancy,
        start=datetime.fromisoformat(found.start_date) if found.start_date else None,
        end=datetime.fromisoformat(found.end_date) if found.end_date else None,
        placement_group_arn=found.placement_group_arn or None,
    )
    return (
        _with_bought_count(reservation, settings) if reservation.is_waiting and not reservation.count else reservation
    )


def _with_bought_count(reservation: Reservation, settings: EksSettings) -> Reservation:
    """The provider drops `aws:` tags, and one of those holds the size of a block that has not started."""
    from gpuyard.stacks.eks.clients import AWS_ERRORS  # Other previews need no boto3.

    with suppress(*AWS_ERRORS):
        ec2 = settings.clients(attempts=3)("ec2")
        for entry in ec2.describe_capacity_reservations(CapacityReservationIds=[reservation.id])[
            "CapacityReservations"
        ]:
            return Reservation.from_api(entry)
    return reservation
