"""What a recipe asks of the gate."""

from collections.abc import Collection
from typing import Any

from gpuyard.digest import digest
from gpuyard.errors import InputError
from gpuyard.recipes.constraints import BANDWIDTH, bandwidth_floor
from gpuyard.recipes.installation import Step
from gpuyard.recipes.recipe import OPERATOR, Recipe
from gpuyard.validation.model.spec import ExpectedResource, Threshold


def recipe_threshold(recipe: Recipe) -> Threshold | None:
    threshold = None
    for constraint in recipe.all_constraints:
        try:
            if floor := bandwidth_floor(constraint):
                busbw, inclusive = floor
                threshold = Threshold(busbw=busbw, inclusive=inclusive, source=constraint.where("value"))
        except InputError as error:
            raise InputError(f"{constraint.where('value')}: {error}") from None
    return threshold


def recipe_demands(
    recipe: Recipe, steps: list[Step], settled: Collection[str], operator_namespace: str | None = None
) -> dict[str, Any]:
    """GateSpec fields. `settled` names the constraints that were already enforced before deployment."""
    namespaces = {step.name: step.namespace for step in steps}
    pinned = {f"Deployment.{name}.version" for name in recipe.components if name != OPERATOR}
    return {
        "checks": recipe.checks,
        "constraints": {
            item["name"]: item["value"]
            for item in recipe.all_constraints
            if item["name"] not in {BANDWIDTH, *settled, *pinned} - {f"Deployment.{OPERATOR}.version"}
        },
        "operator_namespace": namespaces.get(OPERATOR) or operator_namespace or OPERATOR,
        # kube-system also contains workloads that the recipe did not install.
        "platform_namespaces": sorted(set(namespaces.values()) - {"kube-system"}),
        "expected_resources": [
            ExpectedResource(kind=item["kind"], name=item["name"], namespace=item.get("namespace") or step.namespace)
            for step in steps
            for item in recipe.components[step.name].get("expectedResources", [])
        ],
        "platform_digest": digest(
            {
                step.name: [step.chart and step.chart.revision, step.values, step.pre_manifests, step.manifests]
                for step in steps
            }
        ),
    }
