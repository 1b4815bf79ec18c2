"""The network and cluster that pools join: each either made here or supplied."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pulumi
import pulumi_kubernetes as k8s

from gpuyard.components.aws.addons import MOUNTPOINT_DRIVER
from gpuyard.components.aws.cluster import Addon, Cluster, access_entry
from gpuyard.components.aws.datasets import DatasetReader
from gpuyard.components.aws.network import NO_EKS_CONTROL_PLANE, Network
from gpuyard.components.aws.roles import role_arn
from gpuyard.components.aws.s3_location import S3Location
from gpuyard.components.remembered import Choice, Remembered
from gpuyard.stacks.eks.account.supplied import SuppliedCluster
from gpuyard.stacks.eks.checks.state_mismatch import confirm_size, confirmed_version
from gpuyard.stacks.eks.declare.warnings import note_launch
from gpuyard.stacks.eks.plan import EksPlan, Location
from gpuyard.stacks.eks.state import NAME, SYSTEM_GROUP

Text = pulumi.Input[str]


@dataclass(frozen=True)
class Site:
    name: Text
    arn: Text
    version: Text
    endpoint: Text
    vpc_id: Text
    security_group_id: Text
    service_cidr: Text
    node_role_arn: Text
    oidc_issuer: pulumi.Input[str | None]
    subnet_ids: pulumi.Input[Sequence[str]]
    """The subnets that nodes can use."""
    subnet_of: Callable[[pulumi.Output[str]], Text]
    """Returns a pool's subnet id, given the remembered value of the pool's zone."""
    kubeconfig: pulumi.Output[str]
    provider: k8s.Provider
    ready: Sequence[pulumi.Resource]
    owned: pulumi.Resource | None


def _named_subnet(zone: pulumi.Output[str]) -> Text:
    return zone.apply(lambda chosen: Location.parse(chosen).subnet_id)


def supplied_site(plan: EksPlan, cluster: SuppliedCluster, after: Sequence[pulumi.Resource]) -> Site:
    access = pulumi.ComponentResource("gpuyard:aws:ClusterAccess", NAME)
    secret = pulumi.Output.secret(plan.supplied_kubeconfig or "")
    child = pulumi.ResourceOptions(parent=access)
    site = Site(
        name=cluster.name,
        arn=cluster.arn,
        version=plan.settings.version,
        endpoint=cluster.endpoint,
        vpc_id=cluster.vpc_id,
        security_group_id=cluster.security_group_id,
        service_cidr=cluster.service_cidr,
        node_role_arn=role_arn(access, NAME, "node", plan.roles, plan.tags, after=list(after)),
        oidc_issuer=cluster.oidc_issuer,
        subnet_ids=[item.id for item in plan.subnets],
        subnet_of=_named_subnet,
        kubeconfig=secret,
        provider=k8s.Provider(NAME, kubeconfig=secret, cluster_identifier=cluster.endpoint, opts=child),
        ready=[access],
        owned=None,
    )
    for arn, groups in plan.team_roles.items():
        access_entry(
            NAME, cluster.name, arn, groups, plan.tags, child.merge(pulumi.ResourceOptions(depends_on=list(after)))
        )
    access.register_outputs({})
    return site


def new_site(plan: EksPlan, after: Sequence[pulumi.Resource], *, keep: bool) -> Site:
    config, settings, addons = plan.config, plan.settings, further_addons(plan, after)
    guarded = pulumi.ResourceOptions(depends_on=list(after))
    if plan.subnets:
        vpc_id, subnet_of = plan.subnets[0].vpc_id, _named_subnet
        for_nodes: pulumi.Input[Sequence[str]] = [item.id for item in plan.subnets]
        suitable = " ".join(sorted(item.id for item in plan.subnets if item.zone_id not in NO_EKS_CONTROL_PLANE))
        # A subnet that is added later for a pool must not disturb the control plane.
        subnet_ids = Remembered(f"{NAME}-cluster-subnets", Choice(vpc_id, [suitable]), guarded).value.apply(str.split)
    else:
        network = Network(
            NAME,
            {"region": settings.region, "cidr": config.network.cidr, "zone_ids": plan.zone_ids, "tags": plan.tags},
            guarded,
        )
        vpc_id, subnet_of, subnet_ids = network.vpc_id, network.private_subnet_id, network.cluster_subnet_ids
        for_nodes = network.private_subnet_ids.apply(lambda by_zone: [by_zone[zone] for zone in sorted(by_zone)])
        # Nodes need the route out to join, and must go before it does.
        after = [*after, network]
    cluster = Cluster(
        NAME,
        {
            "region": settings.region,
            "version": settings.version,
            "subnet_ids": subnet_ids,
            "addon_versions": plan.addon_versions,
            "addons": addons,
            "system_nodes": config.cluster.system_nodes,
            "system_instance_type": config.cluster.system_instance_type,
            "admin_roles": list(dict.fromkeys(config.cluster.admin_roles)),
            "groups_by_role": plan.team_roles,
            "cluster_name": plan.cluster_name,
            "audit_log_days": plan.log_days,
            "enforces_network_policies": bool(config.teams) and config.recipe.platform == "dynamo",
            "public_cidrs": config.cluster.public_cidrs,
            "api_cidrs": plan.api_cidrs,
            "system_attempt": plan.live.system.attempt,
            "keep_cluster": keep,
            "adopts_objects": plan.state.has_stopped_at_data(runs_slurm=config.recipe.platform == "slurm"),
            "aws_flags": settings.token_flags,
            "roles": plan.roles,
            "kms_key_arn": config.kms_key_arn,
            "tags": plan.tags,
            "instance_tags": {**config.cluster.instance_tags, **plan.ownership_tags},
        },
        pulumi.ResourceOptions(depends_on=list(after)),
    )
    eks, live = cluster.eks, plan.live
    note_launch(SYSTEM_GROUP, cluster, live.system, settings.system_cost_per_hour, settings)
    confirm_size("cluster.systemNodes", cluster.system_pool, live.system)
    return Site(
        name=eks.name,
        arn=eks.arn,
        version=confirmed_version(eks, live),
        endpoint=eks.endpoint,
        vpc_id=vpc_id,
        security_group_id=cluster.security_group_id,
        service_cidr=cluster.service_cidr,
        node_role_arn=cluster.node_role_arn,
        oidc_issuer=cluster.oidc_issuer,
        subnet_ids=for_nodes,
        subnet_of=subnet_of,
        kubeconfig=cluster.kubeconfig,
        provider=cluster.provider,
        ready=[cluster],
        owned=eks,
    )


def further_addons(plan: EksPlan, after: Sequence[pulumi.Resource]) -> dict[str, Addon]:
    config = plan.config
    addons = {
        name: Addon(
            addon.version,
            addon.configuration or ({} if plan.state.addon_is_configured(name) else None),
            (addon.service_account, addon.role_arn) if addon.service_account and addon.role_arn else None,
        )
        for name, addon in config.addons.items()
    }
    # The Lustre driver needs no role or region: it uses those only to make file systems, and we give it ours.
    if config.storage.datasets:
        reader = DatasetReader(
            NAME,
            {
                "locations": list(map(S3Location.parse, config.storage.datasets.values())),
                "kms_key_arn": config.kms_key_arn,
                "roles": plan.roles,
                "tags": plan.tags,
            },
            pulumi.ResourceOptions(depends_on=list(after)),
        )
        addons[MOUNTPOINT_DRIVER] = addons[MOUNTPOINT_DRIVER]._replace(identity=reader.identity)
    return addons
