"""Install the charts, and everything else that must be in the cluster before a GPU node starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pulumi

from gpuyard.components.kubernetes.operands import Operands, OperandsArgs
from gpuyard.components.kubernetes.platform import Platform
from gpuyard.components.kubernetes.prometheus_volume import PrometheusVolume, SlurmVolume
from gpuyard.components.kubernetes.volumes import Volumes
from gpuyard.digest import digest
from gpuyard.fabric.mounts import Mount
from gpuyard.stacks.config.fields import seconds
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.contract.cloud import (
    Cloud,
    ClusterHandle,
    KeepsData,
    PoolPlan,
)
from gpuyard.stacks.declare.monitoring import MONITORING, gets_volume, with_monitoring
from gpuyard.stacks.declare.schedulers import SLURM, job_namespaces, with_pool_objects
from gpuyard.stacks.declare.slurm import declare_login, with_chart_settings
from gpuyard.stacks.declare.slurm_pods import slurm_step
from gpuyard.validation.model.spec import GateSpec

_NAME = "gpuyard"


@dataclass(frozen=True)
class Charts:
    platform: Platform
    mounts: list[pulumi.Output[Mount]]
    before_watch: list[pulumi.Resource]
    before_pools: list[pulumi.Resource]


def install_charts(
    stack: Stack,
    cloud: Cloud,
    cluster: ClusterHandle,
    plans: Mapping[str, PoolPlan],
    specs: Mapping[str, GateSpec],
    after: Sequence[pulumi.Resource],
) -> Charts:
    namespaces, ready = job_namespaces(stack), [*after, *cluster.ready]
    mounts = [
        mount.apply(lambda known: known.model_copy(update={"namespaces": namespaces}))
        for mount in cluster.mounts.values()
    ]
    steps = with_pool_objects(stack, plans, specs, mounts)
    monitoring = next((step for step in steps if step.name == MONITORING), None)
    has_volume = bool(monitoring and gets_volume(stack, monitoring, owns_cluster=cluster.owned is not None))
    steps = [with_monitoring(stack, step, has_volume=has_volume) if step is monitoring else step for step in steps]
    steps = [with_chart_settings(stack, step, specs) if step.name == SLURM else step for step in steps]
    before_charts = list(ready)
    # Before their charts, so that an update that fails halfway leaves no volume unowned.
    when_ready, slurm = pulumi.ResourceOptions(depends_on=ready), slurm_step(stack)
    if monitoring and has_volume:
        before_charts.append(PrometheusVolume(_NAME, cluster.kubeconfig, monitoring.namespace, when_ready))
    if slurm and cluster.owned is not None:
        before_charts.append(SlurmVolume(_NAME, cluster.kubeconfig, slurm.namespace, when_ready))
    platform = Platform(
        _NAME,
        {"steps": steps, "secret_components": secret_components(stack), "deleted_with": cluster.owned},
        pulumi.ResourceOptions(providers=[cluster.provider], depends_on=before_charts),
    )
    before_pools = [*ready, platform]
    if mounts:
        # Pulumi deletes the longest chains of dependencies first. While this chain is short, even a pool that does not
        # depend on the data's guard, such as a departing pool, is deleted before the volumes.
        made_by = [platform] if {step.namespace for step in stack.steps} & set(namespaces) else []
        volumes = Volumes(
            _NAME,
            {
                "kubeconfig": cluster.kubeconfig,
                "mounts": cluster.mounts,
                "namespaces": namespaces,
                "deleted_with": cluster.owned,
            },
            pulumi.ResourceOptions(providers=[cluster.provider], depends_on=[*ready, *made_by]),
        )
        before_pools.append(volumes)
    started: list[pulumi.Resource] = [platform]
    if slurm:
        is_secret = SLURM in secret_components(stack)
        started.append(declare_login(stack, slurm, cluster, mounts, before_pools, is_secret=is_secret))
    if charts := _charts_with_operands(stack):
        wait, advice = seconds(stack.config.validation.node_wait), how_to_reach(cluster)
        operands: OperandsArgs = {"kubeconfig": cluster.kubeconfig, "charts": charts, "seconds": wait, "advice": advice}
        before_pools.append(Operands(_NAME, operands, pulumi.ResourceOptions(depends_on=started)))
    if isinstance(cloud, KeepsData):
        before_pools += cloud.guard_data(list(before_pools))
    return Charts(platform, mounts, [*ready, platform], before_pools)


def how_to_reach(cluster: ClusterHandle) -> pulumi.Output[str]:
    return pulumi.Output.concat("Reach the cluster with: ", cluster.access_command)


def secret_components(stack: Stack) -> list[str]:
    """Pulumi says that an object contains a secret, but not where, so every overridden component counts."""
    if "gpuyard:recipe" not in stack.raw.secret_keys:
        return []
    return [step.name for step in stack.steps if stack.recipe.components[step.name].get("overrides")]


def _charts_with_operands(stack: Stack) -> dict[str, str]:
    """The namespaces in which an operator starts workloads, each with a digest of its charts."""
    registry, slurm = stack.recipe.catalog.registry, slurm_step(stack)
    namespaces = {step.namespace for step in stack.steps if registry.get(step.name, {}).get("startsWorkloads")}
    return {
        namespace: digest(
            [[step.chart and step.chart.revision, step.values] for step in stack.steps if step.namespace == namespace]
            + [stack.config.slurm.model_dump(exclude={"users"})] * bool(slurm and slurm.namespace == namespace)
        )
        for namespace in sorted(namespaces)
    }
