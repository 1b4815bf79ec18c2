"""One program for every cloud: config, recipe, cluster, platform, pools, gates, outputs."""

import gc
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pulumi
from pulumi.runtime import config as runtime_config

from gpuyard.components.kubernetes.gate import Gate, fails_update
from gpuyard.components.kubernetes.operands import Operands
from gpuyard.components.kubernetes.platform import Platform
from gpuyard.components.kubernetes.slurm_workers import SlurmWorkers
from gpuyard.components.kubernetes.volumes import Volumes
from gpuyard.errors import ConsentNeeded, GpuyardError, InputError, StateUnreadable
from gpuyard.kube.survey import Survey, survey
from gpuyard.project.files import Project, UnreadSettings
from gpuyard.project.state import Deployment
from gpuyard.recipes.mirror import mirrored_image
from gpuyard.stacks.checks.chart_conflicts import charts_with_operands
from gpuyard.stacks.checks.prepare import checked_cloud, prepare
from gpuyard.stacks.checks.restart_consent import Restarts
from gpuyard.stacks.config.fields import seconds
from gpuyard.stacks.config.loading import Problems, RawConfig, Stack, load
from gpuyard.stacks.config.stack_file import misplaced
from gpuyard.stacks.config.unquoted_values import retyped
from gpuyard.stacks.contract.cloud import (
    AdvisesWithoutState,
    ClusterHandle,
    KeepsData,
    PoolHandle,
    PoolPlan,
    Removal,
    RemovesIdleNodes,
)
from gpuyard.stacks.conventions import is_simulated, note_stop
from gpuyard.stacks.declare.gate_spec import pool_threshold
from gpuyard.stacks.declare.outputs import WHAT_NEXT, validation_output, what_next
from gpuyard.stacks.declare.schedulers import SLURM, job_namespaces, pool_outputs, with_pool_objects
from gpuyard.validation.model.from_recipe import recipe_demands
from gpuyard.validation.model.spec import DCGM_IMAGE, GateSpec
from gpuyard.validation.model.verdict import Reason, Verdict

_NAME = "gpuyard"
_REFUSED = "gpuyard refused this configuration, and declared nothing:"


@dataclass(frozen=True)
class Built:
    """What `run` declared, for the resources that you add to the same stack."""

    cluster: ClusterHandle
    platform: Platform
    pools: Mapping[str, PoolHandle]
    gates: Mapping[str, Gate]
    """By pool. A resource that depends on one is left alone unless that gate lets the update succeed."""
    outputs: Mapping[str, Any]
    what_next: pulumi.Output[dict[str, list[str]]]
    """The verdict in a few lines. `run` exports it beside `outputs`, for people to read."""


def run() -> Built:
    """Declare the stack that Pulumi's config describes, and export its outputs."""
    # The provider SDKs load a million long-lived objects, which the default threshold would rescan again and again.
    gc.set_threshold(100_000)
    values = {**runtime_config.get_config_env(), **runtime_config.CONFIG.get()}
    raw = RawConfig(values, [key for key in values if runtime_config.is_config_secret(key)])
    try:
        _refuse_misplaced(raw)
        stack = load(pulumi.get_stack(), raw, Path(), datetime.now(UTC))
        built = declare(replace(stack, deployed=_own_state(stack)), simulated=is_simulated())
    except GpuyardError as error:
        if isinstance(error, InputError | ConsentNeeded | StateUnreadable):
            note_stop("refused")
        message = "\n  ".join([_REFUSED, *error.problems]) if isinstance(error, InputError) else str(error)
        raise pulumi.RunError(message) from None
    for name, value in {**built.outputs, WHAT_NEXT: built.what_next}.items():
        pulumi.export(name, value)
    return built


def declare(stack: Stack, *, simulated: bool = False, surveyor: Callable[[str], Survey] = survey) -> Built:
    cloud, plans, facts, operator_namespace = prepare(stack, surveyor)
    demands = recipe_demands(stack.recipe, stack.steps, facts, operator_namespace)
    thresholds = {name: pool_threshold(stack, name, plan, simulated=simulated) for name, plan in plans.items()}
    restarts = Restarts(_NAME, stack, cloud, plans, demands["operator_namespace"])
    removal = Removal(restarts.may_end_jobs, demands["operator_namespace"])
    # Surplus GPUs go before anything else has had the chance to fail.
    first = [restarts.guard, *([cloud.scale_in(removal)] if isinstance(cloud, RemovesIdleNodes) else [])]
    specs = {
        name: _gate_spec(stack, {**demands, "threshold": thresholds[name]}, name, plan, simulated)
        for name, plan in plans.items()
    }
    cluster, secret = cloud.cluster(first), _secret_components(stack)
    namespaces = job_namespaces(stack)
    mounts = [
        mount.apply(lambda known: known.model_copy(update={"namespaces": namespaces}))
        for mount in cluster.mounts.values()
    ]
    platform = Platform(
        _NAME,
        {
            "steps": with_pool_objects(stack, plans, specs, mounts),
            "secret_components": secret,
            "deleted_with": cluster.owned,
        },
        pulumi.ResourceOptions(providers=[cluster.provider], depends_on=[*first, *cluster.ready]),
    )
    stored = stack.deployed.outputs.get("pools", {})
    departing = {name: {**stored.get(name, {}), "departing": True} for name in restarts.departing}
    running = _still_running(plans, departing, is_owned=bool(cluster.owned))
    reach = pulumi.Output.concat("Reach the cluster with: ", cluster.access_command)
    advice = pulumi.Output.concat(f"{running}`pulumi up` measures again.\n", reach)
    repair = shlex.join(["gpuyard", "repair", "--stack", _stack_name()])
    repairs = {name: repair for name, spec in specs.items() if spec.cloud}
    before_pools = [*first, *cluster.ready, platform]
    if charts := charts_with_operands(stack):
        wait = seconds(stack.config.validation.node_wait)
        before_pools.append(
            Operands(
                _NAME,
                {"kubeconfig": cluster.kubeconfig, "charts": charts, "seconds": wait, "advice": reach},
                pulumi.ResourceOptions(depends_on=[platform]),
            )
        )
    if mounts:
        # Pulumi deletes the longest chains of dependencies first. While this one is short, even a pool that does not
        # depend on the data's guard, such as a departing one, is deleted before it.
        made_by = [platform] if {step.namespace for step in stack.steps} & set(namespaces) else []
        before_pools.append(
            Volumes(
                _NAME,
                {
                    "kubeconfig": cluster.kubeconfig,
                    "mounts": cluster.mounts,
                    "namespaces": namespaces,
                    "deleted_with": cluster.owned,
                },
                pulumi.ResourceOptions(providers=[cluster.provider], depends_on=[*first, *cluster.ready, *made_by]),
            )
        )
    if isinstance(cloud, KeepsData):
        before_pools += cloud.guard_data(list(before_pools))
    handles, gates, pools, required = {}, {}, {}, stack.config.validation.required
    for name, plan in plans.items():
        handles[name] = pool = cloud.pool(name, before_pools)
        restarts.mark_applied(name, [platform, *pool.ready])
        gates[name] = gate = Gate(
            name,
            {
                "kubeconfig": cluster.kubeconfig,
                "spec": specs[name],
                "mounts": mounts,
                "pool_identity": pool.identity,
                "required": required,
                "advice": advice,
                "node_advice": cluster.node_access,
                "repair_command": repairs.get(name, ""),
            },
            pulumi.ResourceOptions(depends_on=[platform, *pool.ready]),
        )
        if slurm := next((step for step in stack.steps if step.name == SLURM), None):
            SlurmWorkers(
                name,
                {
                    "kubeconfig": cluster.kubeconfig,
                    "spec": specs[name],
                    "mounts": mounts,
                    "slurm": slurm,
                    "accepted": gate.accepted,
                    "is_secret": SLURM in secret,
                    "deleted_with": cluster.owned,
                },
                pulumi.ResourceOptions(providers=[cluster.provider]),
            )
        gate.verdict.apply(lambda verdict: fails_update(verdict, required) and note_stop("gate"))
        pools[name] = {"nodes": plan.nodes, "cost_per_hour": plan.cost_per_hour, **pool.outputs}
        pools[name] |= pool_outputs(stack.steps, name, plan)
    if isinstance(cloud, RemovesIdleNodes):
        cloud.empty(restarts.departing, removal, list(gates.values()))
    verdicts = {name: gate.verdict for name, gate in gates.items()}

    def with_departing(known: list[Verdict]) -> dict[str, Any]:
        """An update that fails deletes nothing."""
        return pools | departing if any(fails_update(verdict, required) for verdict in known) else pools

    outputs = {
        "kubeconfig": cluster.kubeconfig,
        "cluster": cluster.outputs,
        "pools": pulumi.Output.all(*verdicts.values()).apply(with_departing) if departing else pools,
        "recipe": {
            "criteria": stack.recipe.criteria,
            "applied_overlays": stack.recipe.applied_overlays,
            "deployment_order": stack.recipe.order,
            "charts": {step.name: step.chart.version for step in stack.steps if step.chart},
            "mirror": stack.config.mirror,
        },
        "validation": pulumi.Output.all(**verdicts).apply(validation_output),
    }
    summary = pulumi.Output.all(**verdicts).apply(
        lambda known: what_next(known, repairs, running, stack.deployed.outputs.get(WHAT_NEXT), required=required)
    )
    return Built(cluster, platform, handles, gates, outputs, summary)


def _still_running(plans: Mapping[str, PoolPlan], departing: Mapping[str, Any], *, is_owned: bool) -> str:
    """What a failed update leaves billing."""
    costs = [
        *(plan.cost_per_hour for plan in plans.values() if not plan.is_reserved),
        *(pool.get("cost_per_hour") for pool in departing.values() if not pool.get("reservation")),
    ]
    cost, reserved = sum(filter(None, costs)), [name for name, plan in plans.items() if plan.is_reserved]
    if not (cost or is_owned or reserved):
        return ""
    price = f", at up to ${cost:,.2f} an hour" if cost else ""
    removed = "".join(
        f"That includes pool {name}, which is deleted only by an update that succeeds. "
        "To stop it now, put it back with nodes: 0. "
        for name in departing
    )
    paid = (
        f"The reservation of pool {', '.join(reserved)} is paid for whether or not its nodes run. " if reserved else ""
    )
    if reserved and not cost:
        return f"The GPU nodes are still running. {paid}{removed}"
    which = "The other GPU nodes" if reserved else "The GPU nodes"
    return f"{paid}{which} are still running{price}; `pulumi destroy` stops them. {removed}"


def _stack_name() -> str:
    """As `--stack` takes it."""
    organization, stack = pulumi.get_organization(), pulumi.get_stack()
    # That is what every self-managed backend calls it, and the older ones take only a bare name.
    return stack if organization == "organization" else f"{organization}/{pulumi.get_project()}/{stack}"


def _own_state(stack: Stack) -> Deployment:
    """What earlier updates made. The engine's own call for this crashes it on a stack that has no state yet."""
    try:
        return Deployment.of(_stack_name(), secrets=False)
    except InputError as error:
        lines = [
            "gpuyard cannot read the stack's state, so it cannot tell what this update would restart or delete:",
            f"  {error}",
            "Nothing was touched. Make `pulumi stack export` work, and run again. `pulumi destroy` works without it.",
        ]
    with suppress(InputError):  # The config's own faults can wait until the state is readable.
        cloud = checked_cloud(stack)
        lines += cloud.how_to_stop_gpus() if isinstance(cloud, AdvisesWithoutState) else []
    raise StateUnreadable("\n".join(lines))


def _refuse_misplaced(raw: RawConfig) -> None:
    problems = list(misplaced(raw, pulumi.get_project()))
    try:
        project = Project.require(Path())
        project.stack_config(pulumi.get_stack())
        problems += retyped(project, pulumi.get_stack())
    except InputError as error:
        # Config may come from elsewhere, so a file that is absent or that we cannot read is no fault.
        problems += error.problems if isinstance(error, UnreadSettings) else ()
    Problems(problems).raise_any()


def _secret_components(stack: Stack) -> list[str]:
    """Pulumi says that an object holds a secret, but not where, so every overridden component counts."""
    if "gpuyard:recipe" not in stack.raw.secret_keys:
        return []
    return [step.name for step in stack.steps if stack.recipe.components[step.name].get("overrides")]


def _gate_spec(stack: Stack, demands: Mapping[str, Any], name: str, plan: PoolPlan, simulated: bool) -> GateSpec:
    validation, skipped = stack.config.validation, None
    if not validation.enabled:
        skipped = Reason(code="disabled", message="validation.enabled is false, so nothing was measured.")
    elif not plan.nodes:
        skipped = Reason(code="empty-pool", message=f"pools.{name}.nodes is 0, so there is nothing to measure.")
    image, mirror = validation.image or plan.fabric.image, stack.config.mirror
    return GateSpec(
        pool=name,
        selector=plan.selector,
        nodes=plan.nodes,
        gpus_per_node=plan.gpus_per_node,
        devices_per_node=plan.devices_per_node,
        fabric=plan.fabric.model_copy(update={"image": mirrored_image(image, mirror)}),
        tolerations=stack.config.pools[name].tolerations,
        published=plan.published,
        hardware=plan.hardware,
        replace_command=plan.replace_command,
        reboot_command=plan.reboot_command,
        holds_pair_bar=not validation.min_busbw,
        dcgm_level=validation.dcgm_level,
        dcgm_image=mirrored_image(DCGM_IMAGE, mirror),
        timeout_seconds=seconds(validation.timeout),
        node_wait_seconds=seconds(validation.node_wait),
        skipped=skipped,
        pending=plan.pending,
        simulated=simulated,
        quarantines=not stack.config.attach.is_set,
        holds_untested=plan.holds_untested,
        repair_budget=validation.repair,
        cloud=plan.cloud,
        repairs_itself=plan.repairs_itself,
        **demands,
    )
