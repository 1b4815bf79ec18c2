"""Checks on a recipe that can run before anything is deployed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gpuyard.clouds.registry import find_definition
from gpuyard.errors import InputError
from gpuyard.recipes.constraints import is_too_coarse, satisfies
from gpuyard.recipes.recipe import OPERATOR, Recipe
from gpuyard.support.trees import leaves


@dataclass(frozen=True)
class Fact:
    """A known value, such as the Kubernetes version, against which a recipe's constraints are checked."""

    value: str
    source: str
    """The setting to change if the value is refused."""


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def check_constraints(recipe: Recipe, facts: Mapping[str, Fact]) -> Findings:
    """Evaluate each constraint whose subject is known, from `facts` or from the recipe's own chart versions."""
    known = {
        f"Deployment.{name}.version": Fact(component["version"], component.where("version"))
        for name, component in recipe.components.items()
        if "version" in component
    } | dict(facts)
    findings = Findings()
    for constraint in recipe.all_constraints:
        name, expression, origin = constraint["name"], constraint["value"], constraint.where("value")
        if fact := known.get(name):
            try:
                met = satisfies(expression, fact.value)
            except InputError as error:
                findings.problems.append(f"{origin}: {name}: {error}")
                continue
            rule = f"{name} {expression!r} ({origin})"
            if not met:
                remedy = constraint.get("remediation", "Choose a value that meets it.")
                advisory = constraint.get("severity", "").lower() in ("warning", "info")
                target = findings.warnings if advisory else findings.problems
                target.append(f"{fact.source}: {fact.value} does not meet {rule}. {remedy}")
            elif is_too_coarse(expression, fact.value):
                findings.warnings.append(f"{fact.source}: {fact.value} has too few parts to settle {rule}.")
    return findings


def driver_problems(recipe: Recipe) -> Iterator[str]:
    """The driver needs exactly one owner: the node image or gpu-operator."""
    if OPERATOR not in recipe.order:
        return
    settings = {path: (value, origin) for path, value, origin in leaves(recipe.traced_values(OPERATOR))}
    service, system = recipe.criteria.get("service", ""), recipe.criteria.get("os")
    cloud = find_definition(service)
    for part, in_image in (cloud.images_bring.get(system, {}) if cloud else {}).items():
        enabled, origin = settings.get(f"{part}.enabled", (True, recipe.components[OPERATOR].origin))
        if enabled is not (not in_image):
            owners = "two owners: the node image and the operator" if in_image else "no owner"
            yield (
                f"{origin}: the {part} has {owners} on {service} with {system or 'the default OS'}. "
                f"Set {OPERATOR}'s {part}.enabled to {str(not in_image).lower()}."
            )
