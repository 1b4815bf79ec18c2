"""Check a whole catalog, by resolving each overlay with its own criteria."""

from collections.abc import Collection, Iterator

from gpuyard.errors import InputError
from gpuyard.recipes import constraints, installation
from gpuyard.recipes.catalog import Catalog, Overlay
from gpuyard.recipes.criteria import ANY
from gpuyard.recipes.matching import chain
from gpuyard.recipes.merging import Merge
from gpuyard.recipes.preconditions import check_constraints, driver_problems
from gpuyard.recipes.recipe import OPERATOR, Recipe
from gpuyard.recipes.resolver import resolve
from gpuyard.recipes.scheduling import Scheduling

# A deployment always gives selectors, so lint supplies some to avoid warnings that they are missing.
_SELECTED = Scheduling(accelerated_selector={"lint": "yes"}, workload_selector={"lint": "yes"})


def lint(catalog: Catalog, implemented_checks: Collection[str]) -> list[str]:
    findings: list[str] = []
    for overlay in [*catalog.overlays.values(), *catalog.mixins.values()]:
        findings += _own_text(catalog, overlay, implemented_checks)
    for overlay in catalog.overlays.values():
        try:
            for finding in _resolved(catalog, overlay):
                findings.append(finding)
        except InputError as error:
            findings += error.problems
    return sorted(set(findings))


def _own_text(catalog: Catalog, overlay: Overlay, implemented_checks: Collection[str]) -> Iterator[str]:
    """Faults in one overlay's own text, which a later overlay could hide from every resolved recipe."""
    yield from overlay.unsupported
    phases = overlay.spec.get("validation", {}).values()
    for phase in phases:
        for check in phase.get("checks", []):
            if check not in implemented_checks:
                yield f"{phase.where('checks')}: nothing implements the check {check!r}, so it would never run."
    for section in (overlay.spec, *phases):
        for constraint in section.get("constraints", []):
            try:
                constraints.bandwidth_floor(constraint)
                if not constraints.is_metric(constraint["name"]):
                    constraints.satisfies(constraint["value"], "1.0.0")
            except InputError as error:
                yield f"{constraint.where('value')}: {error}"
    for component in overlay.spec.get("componentRefs", []):
        for key in ("valuesFile", "preManifestFiles", "manifestFiles"):
            references = component.get(key) or []
            for reference in [references] if isinstance(references, str) else references:
                try:
                    catalog.require(reference, component.where(key))
                except InputError as error:
                    yield from error.problems


def _resolved(catalog: Catalog, overlay: Overlay) -> Iterator[str]:
    inherited = Merge()
    for link in chain(catalog, overlay):
        inherited.add_overlay(link)
    yield from inherited.loosened
    if not overlay.criteria:
        return
    recipe = resolve(catalog, overlay.criteria, scheduling=_SELECTED, allow_partial=True)
    yield from recipe.warnings
    yield from check_constraints(recipe, {}).problems
    written = overlay.spec["criteria"]
    if ANY not in (written.get("service"), written.get("intent")):
        yield from (f"{overlay.origin}: {overlay.name} has no {lack}." for lack in _below_floor(recipe))
    installation.steps(recipe)
    yield from driver_problems(recipe)


def _below_floor(recipe: Recipe) -> Iterator[str]:
    """The validation phases, checks and constraints that AICR's strict rules require and the recipe lacks."""
    query = recipe.criteria
    if "conformance" not in recipe.phases:
        yield "conformance phase"
    if "accelerator" not in query:
        return
    deployment = recipe.phases.get("deployment", {})
    if "gpu-operator-version" not in deployment.get("checks", []):
        yield "gpu-operator-version check in its deployment phase"
    if all(item["name"] != f"Deployment.{OPERATOR}.version" for item in deployment.get("constraints", [])):
        yield f"Deployment.{OPERATOR}.version constraint in its deployment phase"
    served = query.get("intent") == "inference" and query.get("platform") in ("dynamo", "nim")
    measured = query.get("service") != "kind" and (query.get("intent") == "training" or served)
    if measured and "performance" not in recipe.phases:
        yield "performance phase"
