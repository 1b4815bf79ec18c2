"""Ask the account what an EKS stack needs, through the stack's own provider, before anything is declared."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import pulumi
import pulumi_aws as aws

from gpuyard.components.aws.addons import MONITORING_AGENT
from gpuyard.components.aws.cluster import ADDONS, NEWEST_ADDONS
from gpuyard.components.aws.datasets import dataset_mount
from gpuyard.components.aws.kubeconfig import exec_kubeconfig
from gpuyard.components.aws.network import NO_EKS_CONTROL_PLANE
from gpuyard.components.aws.roles import RoleRules
from gpuyard.components.aws.s3_location import S3Location
from gpuyard.components.remembered import Choice
from gpuyard.components.roll_diff import PoolGroups
from gpuyard.errors import GpuyardError, InputError, Problem
from gpuyard.fabric.mounts import Mount
from gpuyard.labels import EXPIRY_TAG, OWNER_TAG, REGION_TAG, STACK_TAG, TESTBED_TAG
from gpuyard.recipes.constraints import satisfies
from gpuyard.stacks.config.loading import Problems, Stack, holds_at_boot
from gpuyard.stacks.contract.lookup_errors import asking
from gpuyard.stacks.eks.account import lookups, problems as rules
from gpuyard.stacks.eks.account.audit_log import name_and_log_days
from gpuyard.stacks.eks.account.live_state import Group, LiveState, look_up_live_state
from gpuyard.stacks.eks.account.reservations import Reservation
from gpuyard.stacks.eks.account.supplied import (
    Subnet,
    SuppliedCluster,
    require_bucket,
    require_efa_rules,
    require_group,
    require_trust,
    rules_of,
    supplied_cluster,
    supplied_file_system,
    supplied_subnets,
    vpc_ranges,
)
from gpuyard.stacks.eks.account.team_roles import groups_by_role
from gpuyard.stacks.eks.account.through_provider import ProviderAccount
from gpuyard.stacks.eks.account.token_role import token_role_problems
from gpuyard.stacks.eks.checks.immutable_settings import impossible_edits
from gpuyard.stacks.eks.checks.storage_edits import edits_that_lose_files
from gpuyard.stacks.eks.config.model import EksConfig, eks_config
from gpuyard.stacks.eks.config.resolved import EksSettings, eks_settings
from gpuyard.stacks.eks.state import EksState, group_name
from gpuyard.support.timestamps import rfc3339

_ADDRESSES_PER_NODE = 100


class Location(NamedTuple):
    """Where a pool is. State stores it as text: a zone id, and in a supplied network a space and a subnet id."""

    zone_id: str
    subnet_id: str = ""

    @classmethod
    def parse(cls, stored: str) -> "Location":
        return cls(*stored.split())


class NodeImage(NamedTuple):
    """State stores it as text, with a space between the two parts."""

    id: str
    root_device: str = "/dev/xvda"

    @classmethod
    def parse(cls, stored: str) -> "NodeImage":
        return cls(*stored.split())


@dataclass(frozen=True)
class PoolLookup:
    nodes: int
    zone: Choice
    """Each candidate is the text of a Location."""
    image: Choice
    """Each candidate is the text of a NodeImage."""
    reservation: Reservation | None
    usable_until: datetime | None
    """When the reservation's nodes are taken away."""


@dataclass(frozen=True)
class EksPlan:
    """All that is known of an EKS stack once the account has been asked. Every later step only reads it."""

    stack: Stack
    config: EksConfig
    settings: EksSettings
    state: EksState
    live: LiveState
    supplied_cluster: SuppliedCluster | None
    zone_ids: list[str]
    addon_versions: dict[str, str]
    pools: dict[str, PoolLookup]
    subnets: list[Subnet]
    """Empty unless the network is supplied."""
    api_cidrs: list[str]
    """The ranges to admit to the private endpoint."""
    supplied_mounts: list[Mount]
    """The user's own file system, and the data sets."""
    cluster_name: str
    log_days: int
    team_roles: Mapping[str, list[str]]
    """By IAM role, the Kubernetes groups of its teams."""
    groups: Mapping[str, PoolGroups] = field(default_factory=dict)
    """The guard's choice of node groups, for each pool that is not new."""

    def holds_at_boot(self, pool: str) -> bool:
        return holds_at_boot(self.config, self.stack.deployed, pool)

    def holds_new_nodes(self, pool: str) -> bool:
        """By default, in a pool that was made while the watch was on, for as long as the watch stays on."""
        given, before = self.config.pools[pool].hold_untested, self.stack.deployed.specs.get(pool)
        is_watched = self.config.watch.enabled and self.config.validation.enabled
        by_default = is_watched and (before is None or before.holds_new_nodes or before.holds_untested)
        return (by_default if given is None else given) and not self.holds_at_boot(pool)

    def group_names(self, pool: str) -> list[str]:
        """The groups to declare: the one with the pool's settings, and during a roll the old one."""
        number, old, _ = self.groups.get(pool, PoolGroups())
        return [group_name(pool, item) for item in (number, old) if item]

    def remembered(self, pool: str, what: str) -> tuple[str | None, str | None]:
        """The key and value of the pool's `zone` or `image`. A roll's new group starts from the old group's."""
        known = [self.state.remembered(f"{name}-{what}") for name in self.group_names(pool)]
        return next((item for item in known if item[1]), (None, None))

    @property
    def ownership_tags(self) -> dict[str, str]:
        """The tags that never change. Only these may reach instances, since an edit makes a new launch template."""
        testbed = self.config.testbed
        return {OWNER_TAG: testbed.owner, **({TESTBED_TAG: testbed.id} if testbed.id else {})}

    @property
    def tags(self) -> dict[str, str]:
        tags = {**self.config.tags, **self.ownership_tags, STACK_TAG: self.stack.name, REGION_TAG: self.settings.region}
        return tags | ({EXPIRY_TAG: rfc3339(self.config.expiry.at)} if self.config.expiry.at else {})

    @property
    def roles(self) -> RoleRules:
        iam = self.config.iam
        # The old nodes of a roll need their role until they have gone.
        is_used = self.state.has_node_role and any("iam.roles.node" in item.changes for item in self.groups.values())
        supplied = iam.roles.model_dump(exclude_none=True)
        return RoleRules(iam.permissions_boundary, iam.path, iam.prefix, supplied, ["node"] if is_used else [])

    @property
    def supplied_kubeconfig(self) -> str | None:
        cluster = self.supplied_cluster
        return self.kubeconfig(cluster.name, cluster.endpoint, cluster.certificate) if cluster else None

    def kubeconfig(self, name: str, endpoint: str, certificate: str) -> str:
        return exec_kubeconfig(name, endpoint, certificate, self.settings.region, self.settings.token_flags)

    def new_group_problems(self, pool: str) -> list[str]:
        """Why EKS would refuse to make the pool's node group in the cluster as it runs now."""
        cluster, settings = self.supplied_cluster or self.live.cluster, self.settings
        return [*rules.new_group_problems(pool, settings.os, settings.version, cluster.version)] if cluster else []


def make_plan(stack: Stack, state: EksState) -> EksPlan:
    config = eks_config(stack.config)
    cluster = supplied_cluster(config.cluster.name, config.needed_addons) if config.cluster.name else None
    settings = eks_settings(stack, cluster.version if cluster else None)
    problems, account = Problems([*token_role_problems(settings)]), ProviderAccount(settings)
    zones, subnets = lookups.ordinary_zones(account), []
    if cluster or config.network.subnet_ids:
        subnets = supplied_subnets(config.network.subnet_ids, cluster, bool(config.mirror))
    live, claimed = look_up_live_state(state), Counter[str]()
    problems.found += impossible_edits(config, state, live, subnets)
    with problems.gathering():
        require_trust(config.iam.roles.model_dump(exclude_none=True))
    reservations: dict[str, Reservation] = {}
    addons, pools = {}, {}
    for name, pool in config.pools.items():
        if pool.reservation:
            with problems.gathering():
                reservations[name] = lookups.reservation_of(account, name, pool.reservation, settings.region)
    sizes = {name: pool.nodes for name, pool in config.pools.items() if pool.nodes is not None}
    sizes = {name: reservation.count for name, reservation in reservations.items()} | sizes
    for name, pool in config.pools.items():
        instance_type, reservation = settings.instance_types[name].name, reservations.get(name)
        if reservation:
            wanted = sum(sizes[other] for other, shared in reservations.items() if shared.id == reservation.id)
            problems.found += reservation.mismatches(name, pool, instance_type, wanted, stack.now)
            if not stack.roll_request:
                problems.found += reservation.early_move(name, live.pool(name).nodes or 0)
            if reservation.zone_id not in zones.values():
                problems.found.append(f"pools.{name}.reservation: {reservation.zone_id} is not an ordinary zone.")
        elif pool.reservation:
            continue
        with problems.gathering():
            zone = (
                Choice.fixed(reservation.zone_id)
                if reservation
                else _zone(account, zones, name, pool.zone, instance_type)
            )
            zone = _in_subnets(name, zone, sizes[name], subnets, live, claimed) if subnets else zone
            until = reservation and _usable_until(state, settings, name, reservation, live.pool(name))
            pools[name] = PoolLookup(sizes[name], zone, _image(account, name, pool.image, settings), reservation, until)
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
            # An installed version may stay after EKS has stopped offering it.
            if addon in addons and given.version not in (None, state.addon_version(addon)):
                problems.found += _pin_problems(addon, given.version, settings)
        with problems.gathering():
            lookups.require_x86(account, config.cluster.system_instance_type, settings.region)
        if subnets and len({item.zone_id for item in subnets} - set(NO_EKS_CONTROL_PLANE)) < 2:
            problems.found.append(
                "network.subnetIds: a new cluster needs subnets in two zones that EKS supports. Add one."
            )
    if config.repairs_itself:
        with problems.gathering():
            chosen = None if cluster else config.addons[MONITORING_AGENT].version or addons.get(MONITORING_AGENT)
            _require_agent(cluster, chosen)
    problems.raise_any()
    api_cidrs = [] if cluster else _api_cidrs(config, state, subnets, live)
    mounts, zone_ids = _supplied_mounts(config, state, settings, subnets), sorted(zones.values())
    own_name, log_days = (cluster.name, 0) if cluster else name_and_log_days(state, config.cluster.audit_log_days)
    roles = groups_by_role(config, state, own_name if cluster or live.cluster else None)
    found = zone_ids, addons, pools, subnets, api_cidrs, mounts, own_name, log_days, roles
    return EksPlan(stack, config, settings, state, live, cluster, *found)


def _supplied_mounts(config: EksConfig, state: EksState, settings: EksSettings, subnets: list[Subnet]) -> list[Mount]:
    storage, mounts = config.storage, []
    problems = Problems([*edits_that_lose_files(config, state, settings.region, subnets)])
    buckets = {f"storage.datasets.{name}": url for name, url in storage.datasets.items()}
    for path, url in {"storage.shared.bucket": storage.shared.bucket, **buckets}.items():
        if url:
            with problems.gathering():
                require_bucket(path, url, settings.region)
    if storage.shared.id:
        with problems.gathering():
            mounts.append(supplied_file_system(storage.shared.id, subnets[0].vpc_id, settings))
    problems.raise_any()
    datasets = sorted(storage.datasets.items())
    return [*mounts, *(dataset_mount(name, S3Location.parse(url), settings.region) for name, url in datasets)]


def _usable_until(
    state: EksState, settings: EksSettings, pool: str, block: Reservation, group: Group
) -> datetime | None:
    """Through boto3, since the provider has no lookup for a group's scheduled actions."""
    if not (
        block.is_block and state.template_of(state.current_group(pool)).reservation == block.id and group.scaling_group
    ):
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
    if version and not satisfies(">= 1.7.3" if cluster else ">= 1.7.0", version.partition("-")[0]):
        raise InputError(f"{what}, and not {version}, which would replace healthy P6 nodes. Use a newer one.")


def _api_cidrs(config: EksConfig, state: EksState, subnets: list[Subnet], live: LiveState) -> list[str]:
    inside = vpc_ranges(subnets[0].vpc_id) if subnets else [config.network.cidr]
    wanted = list(dict.fromkeys([*inside, *config.cluster.api_cidrs]))
    if live.cluster and (new := set(wanted) - state.admitted_cidrs):
        # EC2 refuses a rule that someone has already added by hand.
        for rule in rules_of(live.cluster.vpc_config.cluster_security_group_id).values():
            if (rule.is_egress, rule.ip_protocol, rule.from_port, rule.to_port) == (False, "tcp", 443, 443):
                wanted = [cidr for cidr in wanted if cidr != rule.cidr_ipv4 or cidr not in new]
    return wanted


def _zone(account: lookups.Account, zones: dict[str, str], pool: str, wanted: str | None, type: str) -> Choice:
    offered = lookups.offered_zones(account, zones, pool, wanted, type)
    return Choice.fixed(wanted) if wanted else Choice(f"any in {min(zones)[:-1]} with {type}", offered)


def _in_subnets(
    pool: str, zones: Choice, nodes: int, subnets: list[Subnet], live: LiveState, claimed: Counter[str]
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
    # The key leaves out the count of free addresses, which changes by the hour and must never move a pool.
    key = " ".join([zones.key, *sorted(item.id for item in roomy)])
    stored = live.pool(pool).stored
    home = [item for item in roomy if stored and item.id in stored.subnet_ids]
    needed = max(0, nodes - (live.nodes_of(pool) or 0 if home else 0)) * _ADDRESSES_PER_NODE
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


def _image(account: lookups.Account, pool: str, wanted: str | None, settings: EksSettings) -> Choice:
    image = NodeImage(wanted or lookups.newest_image(account, settings))
    if settings.os == "ubuntu":
        # The wrong device name would add a second disk and leave the root disk small.
        image = NodeImage(image.id, lookups.root_device_of(account, pool, image.id, settings.region))
    return Choice(f"{settings.region} {wanted or settings.image_parameter}", [" ".join(image)])


def _addon_version(addon: str, version: str) -> str:
    with asking(
        f"the {addon} add-on", rules.absent_version(version) if addon in ADDONS else rules.absent_addon(addon, version)
    ):
        return aws.eks.get_addon_version(
            addon_name=addon, kubernetes_version=version, most_recent=addon in NEWEST_ADDONS
        ).version


def _pin_problems(addon: str, pinned: str | None, settings: EksSettings) -> list[Problem]:
    """Through boto3, since the provider looks up only the default version and the newest."""
    from gpuyard.stacks.eks.account.through_boto3 import Boto3Account  # Other previews need no boto3.
    from gpuyard.stacks.eks.clients import AWS_ERRORS

    try:
        listed = Boto3Account(settings.clients(attempts=3)).addon_versions(addon, settings.version)
    except AWS_ERRORS as error:
        pulumi.log.warn(f"cluster.addons.{addon}.version: not checked. {error}")
        return []
    return list(rules.addon_problems(addon, pinned, settings.version, listed))
