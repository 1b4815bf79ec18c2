"""A resolved recipe: what to install, with which values, in what order, and under which constraints."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gpuyard import __version__
from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.criteria import ANY, FIELDS, Criteria
from gpuyard.recipes.scheduling import Scheduling
from gpuyard.recipes.schema import API_VERSIONS, COMPONENT_FIELDS, PHASES
from gpuyard.support.trees import merged, plain
from gpuyard.support.yaml_reader import YamlMap

OPERATOR = "gpu-operator"


@dataclass(frozen=True)
class Recipe:
    catalog: Catalog
    criteria: Criteria
    applied_overlays: list[str]
    constraints: list[YamlMap]
    components: dict[str, YamlMap]
    """By name, including disabled components."""
    dependencies: dict[str, list[str]]
    order: list[str]
    phases: dict[str, YamlMap]
    scheduling: Scheduling
    warnings: list[str]

    @property
    def all_warnings(self) -> list[str]:
        """The recipe's warnings, together with the warnings about its catalog."""
        return [*self.catalog.warnings, *self.warnings, *self.catalog.unused_data(self.applied_overlays)]

    @property
    def checks(self) -> list[str]:
        return list(dict.fromkeys(check for phase in self.phases.values() for check in phase.get("checks", [])))

    @property
    def all_constraints(self) -> list[YamlMap]:
        """The recipe's top-level constraints, then the constraints of its validation phases."""
        return [*self.constraints, *(item for phase in self.phases.values() for item in phase.get("constraints", []))]

    def traced_values(self, name: str) -> YamlMap:
        """A component's final Helm values, each with the place that set it."""
        component, values = self.components[name], YamlMap()
        if own := component.get("valuesFile"):
            origin, shared = component.where("valuesFile"), f"components/{name}/values.yaml"
            for reference in [shared, own] if self.catalog.find(shared, origin) else [own]:
                values = merged(values, self.catalog.values_file(reference, origin))
        values = merged(values, component.get("overrides", {}))
        return self.scheduling.applied_to(values, self.catalog.registry.get(name, {}))

    def values(self, name: str) -> dict[str, Any]:
        return plain(self.traced_values(name))

    def result(self) -> dict[str, Any]:
        """The recipe as AICR's RecipeResult."""
        return _without_empty(
            {
                "kind": "RecipeResult",
                "apiVersion": API_VERSIONS[0],
                "metadata": {"version": __version__, "appliedOverlays": self.applied_overlays},
                "criteria": {name: self.criteria.get(name, ANY) for name in FIELDS},
                "constraints": [_without_empty(constraint) for constraint in self.constraints],
                "componentRefs": [_reference(component) for component in self.components.values()],
                "deploymentOrder": self.order,
                "validation": {name: _without_empty(self.phases[name]) for name in PHASES if name in self.phases},
            }
        )


def _reference(component: YamlMap) -> dict[str, Any]:
    always = ("type", "source")
    return {key: component.get(key, "") for key in COMPONENT_FIELDS if key in always or component.get(key)}


def _without_empty(mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {key: plain(value) for key, value in mapping.items() if value}
