"""Declare the watch, if the stack has one."""

from collections.abc import Mapping, Sequence

import pulumi

from gpuyard.components.kubernetes.watch import Watch
from gpuyard.stacks.config.fields import seconds
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.contract.cloud import Cloud, ClusterHandle, GivesWatchARole, PoolPlan, WatchRole
from gpuyard.validation.model.spec import GateSpec
from gpuyard.watch.manifests import WatchSettings, other_rights

_WAIT_SECONDS = 600


def declare_watch(
    stack: Stack,
    cloud: Cloud,
    cluster: ClusterHandle,
    plans: Mapping[str, PoolPlan],
    specs: Mapping[str, GateSpec],
    after: Sequence[pulumi.Resource],
    *,
    adds_nodes: bool,
) -> Watch | None:
    config = stack.config.watch
    if not config.enabled:
        return None
    role = cloud.watch_role() if isinstance(cloud, GivesWatchARole) else WatchRole()
    settings = WatchSettings(
        stack=f"{pulumi.get_project()}/{pulumi.get_stack()}",
        gpu_prices={
            name: round(plan.cost_per_hour / plan.nodes / plan.gpus_per_node, 2) if plan.cost_per_hour else None
            for name, plan in plans.items()
        },
        repair=config.repair,
        interval=seconds(config.interval),
        identity_variable=role.identity_variable,
    )
    wait = min(_WAIT_SECONDS, max(60, seconds(stack.config.validation.node_wait)))
    return Watch(
        "gpuyard",
        {
            "kubeconfig": cluster.kubeconfig,
            "settings": settings,
            "rights": other_rights(specs.values(), has_storage=bool(cluster.mounts), repairs=bool(config.repair)),
            "image": config.image,
            "webhook": config.webhook,
            "variables": role.variables,
            "wait_seconds": wait if adds_nodes else 0,
            "deleted_with": cluster.owned,
        },
        pulumi.ResourceOptions(providers=[cluster.provider], depends_on=[*after, *role.resources]),
    )
