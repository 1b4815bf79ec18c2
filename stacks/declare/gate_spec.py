"""Choose each pool's threshold."""

import pulumi

from gpuyard.errors import InputError
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.contract.cloud import PoolPlan
from gpuyard.validation.calibration.overlay import threshold_for
from gpuyard.validation.model.spec import TRANSPORT, Threshold


def pool_threshold(stack: Stack, name: str, plan: PoolPlan, *, simulated: bool) -> Threshold | None:
    given = stack.threshold
    chosen = threshold_for(stack.recipe, given, plan.nodes, plan.hardware.instance_type, simulated=simulated)
    if given and chosen != given:
        if chosen is None and TRANSPORT not in stack.recipe.checks:
            raise InputError(
                f"pools.{name}: {given.source} was measured on a smaller pool or another instance type, and the "
                "recipe has no other threshold. Give validation.minBusbw."
            )
        held = f"is held to {chosen.busbw:g} GB/s" if chosen else "has no threshold"
        pulumi.log.info(f"Pool {name} {held}: {given.source} was measured on another size of pool or instance type.")
    return chosen
