"""Turn each pool's plan and the recipe into the GateSpec by which the gate judges that pool."""

from collections.abc import Mapping
from typing import Any

import pulumi

from gpuyard.errors import InputError
from gpuyard.recipes.mirror import mirrored_image
from gpuyard.recipes.preconditions import Fact
from gpuyard.stacks.config.fields import seconds
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.contract.cloud import (
    Cloud,
    PoolPlan,
    RollsPools,
)
from gpuyard.stacks.declare.schedulers import SLURM
from gpuyard.validation.calibration.overlay import threshold_for
from gpuyard.validation.model.from_recipe import recipe_demands
from gpuyard.validation.model.reasons import reason
from gpuyard.validation.model.spec import DCGM_IMAGE, TRANSPORT, GateSpec, Threshold
from gpuyard.validation.model.verdict import Reason


def gate_specs(
    stack: Stack,
    plans: Mapping[str, PoolPlan],
    facts: Mapping[str, Fact],
    operator_namespace: str | None,
    *,
    simulated: bool,
) -> dict[str, GateSpec]:
    demands = recipe_demands(stack.recipe, stack.steps, facts, operator_namespace)
    return {name: _gate_spec(stack, demands, name, plan, simulated) for name, plan in plans.items()}


def with_node_groups(spec: GateSpec, cloud: Cloud) -> GateSpec:
    """Add what follows from the guard's choice of node groups."""
    if not isinstance(cloud, RollsPools):
        return spec
    access, roll = cloud.access(spec.pool)
    halfway = roll and reason("rolling", f"Its nodes are moving from the group {roll.source} to {roll.target}.")
    return spec.model_copy(update={"cloud": access, "roll": roll, "pending": halfway or spec.pending})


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
        tolerations=[*stack.config.pools[name].tolerations, *plan.tolerations],
        racks=plan.racks,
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
        holds_new_nodes=plan.holds_new_nodes,
        repair_budget=validation.repair,
        cloud=plan.cloud,
        repairs_itself=plan.repairs_itself,
        runs_slurm=any(step.name == SLURM for step in stack.steps),
        **{**demands, "threshold": _threshold(stack, name, plan, simulated=simulated)},
    )


def _threshold(stack: Stack, name: str, plan: PoolPlan, *, simulated: bool) -> Threshold | None:
    given = stack.threshold
    chosen = threshold_for(stack.recipe, given, plan.nodes, plan.hardware.instance_type, simulated=simulated)
    if given and chosen != given:
        if chosen is None and TRANSPORT not in stack.recipe.checks:
            raise InputError(
                f"pools.{name}: {given.source} was measured on a smaller pool or another instance type, and the "
                "recipe has no other threshold. Give validation.minBusbw."
            )
        demand = f"must reach {chosen.busbw:g} GB/s" if chosen else "has no threshold"
        pulumi.log.info(f"Pool {name} {demand}: {given.source} was measured on another size of pool or instance type.")
    return chosen
