"""The network and cluster that pools join: each either made here or supplied."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pulumi
import pulumi_kubernetes as k8s

from gpuyard.components.aws.cluster import Addon, Cluster
from gpuyard.components.aws.network import NO_EKS_CONTROL_PLANE, Network
from gpuyard.components.aws.roles import RoleRules, role_arn
from gpuyard.components.remembered import Choice, Remembered
from gpuyard.stacks.eks.account.live_state import NAME, SYSTEM_GROUP
from gpuyard.stacks.eks.account.supplied import SuppliedCluster
from gpuyard.stacks.eks.checks.state_mismatch import confirm_size, confirmed_version
from gpuyard.stacks.eks.config.model import EksConfig
from gpuyard.stacks.eks.config.resolved import EksSettings
from gpuyard.stacks.eks.declare.warnings import note_launch
from gpuyard.stacks.eks.plan import Lookups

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
    """Those that nodes can use."""
    subnet_of: Callable[[pulumi.Output[str]], Text]
    """From the remembered value of a pool's zone."""
    kubeconfig: pulumi.Output[str]
    provider: k8s.Provider
    ready: Sequence[pulumi.Resource]
    owned: pulumi.Resource | None


@dataclass(frozen=True)
class Rules:
    """What holds for every AWS resource of the stack."""

    tags: Mapping[str, str]
    ownership: Mapping[str, str]
    """The tags that never change. Only those may reach instances, since an edit makes a new launch template version."""
    roles: RoleRules


def _named_subnet(zone: pulumi.Output[str]) -> Text:
    return zone.apply(lambda chosen: chosen.split()[1])


def supplied_site(
    cluster: SuppliedCluster,
    subnets: Sequence[str],
    kubeconfig: str,
    version: str,
    rules: Rules,
    after: Sequence[pulumi.Resource],
) -> Site:
    access = pulumi.ComponentResource("gpuyard:aws:ClusterAccess", NAME)
    secret = pulumi.Output.secret(kubeconfig)
    child = pulumi.ResourceOptions(parent=access)
    site = Site(
        name=cluster.name,
        arn=cluster.arn,
        version=version,
        endpoint=cluster.endpoint,
        vpc_id=cluster.vpc_id,
        security_group_id=cluster.security_group_id,
        service_cidr=cluster.service_cidr,
        node_role_arn=role_arn(access, NAME, "node", rules.roles, rules.tags, after=list(after)),
        oidc_issuer=cluster.oidc_issuer,
        subnet_ids=subnets,
        subnet_of=_named_subnet,
        kubeconfig=secret,
        provider=k8s.Provider(NAME, kubeconfig=secret, cluster_identifier=cluster.endpoint, opts=child),
        ready=[access],
        owned=None,
    )
    access.register_outputs({})
    return site


def new_site(
    config: EksConfig,
    settings: EksSettings,
    lookups: Lookups,
    rules: Rules,
    after: Sequence[pulumi.Resource],
    *,
    keep: bool,
    addons: Mapping[str, Addon],
) -> Site:
    guarded = pulumi.ResourceOptions(depends_on=list(after))
    if lookups.subnets:
        vpc_id, subnet_of = lookups.subnets[0].vpc_id, _named_subnet
        for_nodes: pulumi.Input[Sequence[str]] = [item.id for item in lookups.subnets]
        suitable = " ".join(sorted(item.id for item in lookups.subnets if item.zone_id not in NO_EKS_CONTROL_PLANE))
        # A subnet that is added later for a pool must not disturb the control plane.
        subnet_ids = Remembered(f"{NAME}-cluster-subnets", Choice(vpc_id, [suitable]), guarded).value.apply(str.split)
    else:
        network = Network(
            NAME,
            {"region": settings.region, "cidr": config.network.cidr, "zone_ids": lookups.zone_ids, "tags": rules.tags},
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
            "addon_versions": lookups.addon_versions,
            "addons": addons,
            "system_nodes": config.cluster.system_nodes,
            "system_instance_type": config.cluster.system_instance_type,
            "admin_roles": list(dict.fromkeys(config.cluster.admin_roles)),
            "public_cidrs": config.cluster.public_cidrs,
            "api_cidrs": lookups.api_cidrs,
            "system_attempt": lookups.running.system.attempt,
            "keep_cluster": keep,
            "aws_flags": settings.token_flags,
            "roles": rules.roles,
            "kms_key_arn": config.kms_key_arn,
            "tags": rules.tags,
            "instance_tags": {**config.cluster.instance_tags, **rules.ownership},
        },
        pulumi.ResourceOptions(depends_on=list(after)),
    )
    eks, running = cluster.eks, lookups.running
    note_launch(SYSTEM_GROUP, cluster, running.system, settings.system_cost_per_hour, settings)
    confirm_size("cluster.systemNodes", cluster.system_pool, running.system)
    return Site(
        name=eks.name,
        arn=eks.arn,
        version=confirmed_version(eks, running),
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
