"""Merge overlays and mixins, one after another, without changing any of them."""

from dataclasses import dataclass, field

from gpuyard.errors import InputError
from gpuyard.recipes.catalog import Overlay
from gpuyard.recipes.constraints import loosens
from gpuyard.support.trees import leaves, merged
from gpuyard.support.yaml_reader import YamlMap

_UNIONS = ("dependencyRefs", "preManifestFiles", "manifestFiles")
_MIXIN_MAY_SET = ("namespace", *_UNIONS)


@dataclass
class Merge:
    constraints: dict[str, YamlMap] = field(default_factory=dict)
    components: dict[str, YamlMap] = field(default_factory=dict)
    phases: dict[str, YamlMap] = field(default_factory=dict)
    loosened: list[str] = field(default_factory=list)

    def add_overlay(self, overlay: Overlay) -> None:
        self._add_constraints(self.constraints, overlay.spec.get("constraints", []))
        for component in overlay.spec.get("componentRefs", []):
            self.add_component(component)
        for name, phase in overlay.spec.get("validation", {}).items():
            self._add_phase(name, phase)

    def add_mixin(self, mixin: Overlay, registry: dict[str, YamlMap]) -> None:
        """A mixin may add to the recipe, but may not redefine what the overlays chose."""
        for constraint in mixin.spec.get("constraints", []):
            if earlier := self.constraints.get(constraint["name"]):
                raise InputError(
                    f"{constraint.origin}: mixin {mixin.name!r} sets {constraint['name']}, "
                    f"which {earlier.origin} already sets. Keep one of them."
                )
        for component in mixin.spec.get("componentRefs", []):
            if component["name"] in self.components:
                safe = registry.get(component["name"], {}).get("mixinSafeOverridePaths", [])
                _require_additive(mixin, component, self.components[component["name"]], safe)
        self.add_overlay(mixin)

    def add_component(self, later: YamlMap) -> None:
        result = merged(self.components.get(later["name"], {}), {}, later.origin)
        for key, value in later.items():
            if key in _UNIONS:
                value = list(dict.fromkeys([*result.get(key, []), *value]))
            elif key == "overrides":
                value = merged(result.get(key, {}), value, later.origin)
            if value:
                result[key], result.origins[key] = value, later.where(key)
        self.components[later["name"]] = result

    def _add_constraints(self, by_name: dict[str, YamlMap], later: list[YamlMap]) -> None:
        for constraint in later:
            earlier = by_name.get(constraint["name"])
            if earlier and loosens(earlier["value"], constraint["value"], constraint["name"]):
                self.loosened.append(
                    f"{constraint.where('value')}: {constraint['name']} {constraint['value']!r} "
                    f"loosens {earlier['value']!r} from {earlier.where('value')}."
                )
            by_name[constraint["name"]] = constraint

    def _add_phase(self, name: str, later: YamlMap) -> None:
        result = merged(self.phases.get(name, {}), {}, later.origin)
        for key, value in later.items():
            # An empty list clears what was inherited; any other list adds to it.
            if key == "checks" and value:
                value = list(dict.fromkeys([*result.get(key, []), *value]))
            elif key == "constraints" and value:
                by_name = {constraint["name"]: constraint for constraint in result.get(key, [])}
                self._add_constraints(by_name, value)
                value = list(by_name.values())
            if value != "":
                result[key], result.origins[key] = value, later.where(key)
        self.phases[name] = result


def _require_additive(mixin: Overlay, component: YamlMap, existing: YamlMap, safe_paths: list[str]) -> None:
    changes = [
        (key, component.where(key))
        for key, value in component.items()
        if key not in (*_MIXIN_MAY_SET, "overrides") and value != existing.get(key)
    ]
    changes += [
        (f"overrides.{path}", origin)
        for path, _, origin in leaves(component.get("overrides") or YamlMap())
        if not any(f"{path}.".startswith(f"{safe}.") for safe in safe_paths)
    ]
    if changes:
        raise InputError(
            *(
                f"{origin}: mixin {mixin.name!r} changes {key} of the existing component {component['name']!r}. "
                f"A mixin may set only {', '.join(_MIXIN_MAY_SET)} and the registry's mixinSafeOverridePaths."
                for key, origin in changes
            )
        )
