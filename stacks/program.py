"""One program for every cloud: config, recipe, cluster, platform, pools, gates, outputs."""

import gc
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pulumi
from pulumi.runtime import config as runtime_config

from gpuyard.components.kubernetes.gate import Gate
from gpuyard.components.kubernetes.operands import Operands
from gpuyard.components.kubernetes.platform import Platform
from gpuyard.components.kubernetes.slurm_workers import SlurmWorkers
from gpuyard.components.remembered import Choice
from gpuyard.components.restart_guard import RestartGuard
from gpuyard.deployment import Deployment
from gpuyard.errors import GpuyardError, InputError
from gpuyard.project import Project, UnreadSettings
from gpuyard.recipes.mirror import mirrored_image
from gpuyard.recipes.recipe import OPERATOR
from gpuyard.recipes.trees import lookup
from gpuyard.stacks.charts import charts_with_operands, uninstall_losses
from gpuyard.stacks.cloud import PoolPlan
from gpuyard.stacks.conventions import REFUSED, is_simulated
from gpuyard.stacks.fields import seconds
from gpuyard.stacks.loading import NAMESPACE, Problems, RawConfig, Stack, load
from gpuyard.stacks.preparation import prepare
from gpuyard.stacks.schedulers import SLURM, pool_outputs, with_pool_objects
from gpuyard.stacks.stack_files import misplaced
from gpuyard.validation.from_recipe import recipe_demands
from gpuyard.validation.spec import GateSpec
from gpuyard.validation.survey import Survey, survey
from gpuyard.validation.verdict import Reason, across_pools

_NAME = "gpuyard"
# gpu-operator's values that shape the driver and toolkit pods. The upgrade policy is not one of them.
_DRIVER_VALUES = ("driver", "toolkit", "daemonsets", "gds", "gdrcopy", "cdi", "hostPaths")
# Pulumi prints outputs after the diagnosis, and these would scroll it away. `gpuyard status` has them.
_BULKY = {"curve", "pairs", "placement"}


def run() -> None:
    """Declare the stack that Pulumi's config describes, and export its outputs."""
    # The provider SDKs load a million long-lived objects, which the default threshold would rescan again and again.
    gc.set_threshold(100_000)
    values = {**runtime_config.get_config_env(), **runtime_config.CONFIG.get()}
    raw = RawConfig(values, [key for key in values if runtime_config.is_config_secret(key)])
    try:
        _refuse_misplaced(raw)
        stack = load(pulumi.get_stack(), raw, Path(), datetime.now(UTC))
        outputs = build(replace(stack, deployed=_own_state()), simulated=is_simulated())
    except InputError as error:
        raise pulumi.RunError("\n  ".join([REFUSED, *error.problems])) from None
    except GpuyardError as error:
        raise pulumi.RunError(str(error)) from None
    for name, value in outputs.items():
        pulumi.export(name, value)


def build(stack: Stack, *, simulated: bool = False, surveyor: Callable[[str], Survey] = survey) -> dict[str, Any]:
    cloud, plans, facts, operator_namespace = prepare(stack, surveyor)
    demands = recipe_demands(stack.recipe, stack.steps, facts, operator_namespace)
    # Another cloud guards other settings, so none of the old ones would be seen to change.
    maker = "attach" if stack.config.attach.is_set else stack.config.recipe.service
    shared = {"recipe.service or attach.kubeconfig": Choice.fixed(maker), **_driver_settings(stack)}
    guard = RestartGuard(
        _NAME,
        {
            "pools": {
                name: {"nodes": plan.nodes, "settings": {**plan.restarted_by, **shared}} for name, plan in plans.items()
            },
            "deletions": list(uninstall_losses(stack)),
            "consent": stack.config.allow_restart,
            "consent_key": "allowRestart" if pulumi.get_project() == NAMESPACE else f"{NAMESPACE}:allowRestart",
        },
    )
    specs = {name: _gate_spec(stack, demands, name, plan, simulated) for name, plan in plans.items()}
    cluster, secret = cloud.cluster([guard]), _secret_components(stack)
    platform = Platform(
        _NAME,
        {
            "steps": with_pool_objects(stack, plans, specs),
            "secret_components": secret,
            "deleted_with": cluster.owned,
        },
        pulumi.ResourceOptions(providers=[cluster.provider], depends_on=[guard, *cluster.ready]),
    )
    cost = sum(plan.cost_per_hour or 0 for plan in plans.values())
    price = f", at up to ${cost:,.2f} an hour" if cost else ""
    running = f"The GPU nodes are still running{price}; `pulumi destroy` stops them. " if cost or cluster.owned else ""
    reach = pulumi.Output.concat("Reach the cluster with: ", cluster.access_command)
    advice = pulumi.Output.concat(f"{running}`pulumi up` measures again.\n", reach, "\n", cluster.node_access)
    before_pools = [guard, *cluster.ready, platform]
    if charts := charts_with_operands(stack):
        wait = seconds(stack.config.validation.node_wait)
        before_pools.append(
            Operands(
                _NAME,
                {"kubeconfig": cluster.kubeconfig, "charts": charts, "seconds": wait, "advice": reach},
                pulumi.ResourceOptions(depends_on=[platform]),
            )
        )
    pools, verdicts = {}, {}
    for name, plan in plans.items():
        pool = cloud.pool(name, before_pools)
        gate = Gate(
            name,
            {
                "kubeconfig": cluster.kubeconfig,
                "spec": specs[name],
                "pool_identity": pool.identity,
                "required": stack.config.validation.required,
                "advice": advice,
            },
            pulumi.ResourceOptions(depends_on=[platform, *pool.ready]),
        )
        if slurm := next((step for step in stack.steps if step.name == SLURM), None):
            SlurmWorkers(
                name,
                {
                    "kubeconfig": cluster.kubeconfig,
                    "spec": specs[name],
                    "slurm": slurm,
                    "accepted": gate.accepted,
                    "is_secret": SLURM in secret,
                    "deleted_with": cluster.owned,
                },
                pulumi.ResourceOptions(providers=[cluster.provider]),
            )
        verdicts[name] = gate.verdict
        pools[name] = {"nodes": plan.nodes, "cost_per_hour": plan.cost_per_hour, **pool.outputs}
        pools[name] |= pool_outputs(stack.steps, name, plan)
    return {
        "kubeconfig": cluster.kubeconfig,
        "cluster": cluster.outputs,
        "pools": pools,
        "recipe": {
            "criteria": stack.recipe.criteria,
            "applied_overlays": stack.recipe.applied_overlays,
            "deployment_order": stack.recipe.order,
            "charts": {step.name: step.chart.version for step in stack.steps if step.chart},
            "mirror": stack.config.mirror,
        },
        "validation": pulumi.Output.all(**verdicts).apply(lambda known: across_pools(known, without=_BULKY)),
    }


def _own_state() -> Deployment:
    """What earlier updates made. The engine's own call for this crashes it on a stack that has no state yet."""
    organization, stack = pulumi.get_organization(), pulumi.get_stack()
    # That is what every self-managed backend calls it, and the older ones take only a bare name.
    name = stack if organization == "organization" else f"{organization}/{pulumi.get_project()}/{stack}"
    try:
        return Deployment.of(name, secrets=False)
    except InputError as error:
        pulumi.log.warn(f"The stack's state cannot be read, so edits are not held against what is running. {error}")
        return Deployment({}, is_known=False)


def _refuse_misplaced(raw: RawConfig) -> None:
    problems = list(misplaced(raw, pulumi.get_project()))
    try:
        Project.require(Path()).stack_config(pulumi.get_stack())
    except InputError as error:
        # Config may come from elsewhere, so a file that is absent or that we cannot read is no fault.
        problems += error.problems if isinstance(error, UnreadSettings) else ()
    Problems(problems).raise_any()


def _secret_components(stack: Stack) -> list[str]:
    """Pulumi says that an object holds a secret, but not where, so every overridden component counts."""
    if "gpuyard:recipe" not in stack.raw.secret_keys:
        return []
    return [name for name, component in stack.recipe.components.items() if component.get("overrides")]


def _driver_settings(stack: Stack) -> Mapping[str, Choice]:
    """Where the operator owns the driver, a change to its pod evicts GPU work just as a reboot does."""
    step = next((step for step in stack.steps if step.name == OPERATOR), None)
    owned = step is not None and lookup(step.values, "driver.enabled", True)
    settings: dict[str, Any] = dict.fromkeys(["chart version", "namespace", "pre-manifests", *_DRIVER_VALUES])
    if step and owned:
        settings |= {key: step.values.get(key) for key in _DRIVER_VALUES}
        settings["driver"] = {key: value for key, value in (settings["driver"] or {}).items() if key != "upgradePolicy"}
        settings["chart version"] = step.chart and step.chart.version
        settings |= {"namespace": step.namespace, "pre-manifests": step.pre_manifests}
    return {
        f"recipe.overrides.{OPERATOR}.{key}" if key in _DRIVER_VALUES else f"{OPERATOR}'s {key}": Choice.fixed(
            json.dumps(value, sort_keys=True)
        )
        for key, value in settings.items()
    }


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
        threshold=stack.threshold,
        published=plan.published,
        replace_command=plan.replace_command,
        timeout_seconds=seconds(validation.timeout),
        node_wait_seconds=seconds(validation.node_wait),
        skipped=skipped,
        pending=plan.pending,
        simulated=simulated,
        **demands,
    )
