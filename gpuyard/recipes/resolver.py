"""Resolve a query against a catalog."""

from collections.abc import Iterable, Mapping
from typing import Any

from gpuyard.errors import InputError, suggest
from gpuyard.recipes import local_charts, ordering
from gpuyard.recipes.catalog import Catalog, Overlay
from gpuyard.recipes.criteria import FIELDS, normalise
from gpuyard.recipes.matching import applied_overlays, require_served
from gpuyard.recipes.merging import Merge
from gpuyard.recipes.recipe import Recipe
from gpuyard.recipes.scheduling import Scheduling
from gpuyard.support.trees import merged
from gpuyard.support.yaml_reader import YamlMap

_DEFAULTS = {
    "Helm": {
        "source": "defaultRepository",
        "chart": "defaultChart",
        "version": "defaultVersion",
        "namespace": "defaultNamespace",
    },
    "Kustomize": {"source": "defaultSource", "path": "defaultPath", "tag": "defaultTag"},
}


class UnsupportedOverlay(InputError):
    """The recipe needs a part of the format that we do not read."""


def resolve(
    catalog: Catalog,
    criteria: Mapping[str, str | None],
    *,
    mixins: Iterable[str] = (),
    overrides: Mapping[str, Mapping[str, Any]] | None = None,
    scheduling: Scheduling | None = None,
    allow_partial: bool = False,
    setting: str = "",
) -> Recipe:
    """`overrides` contains Helm values by component. `setting` prefixes the arguments' names in messages."""
    query = normalise(criteria)
    if not query:
        raise InputError(f"Name at least one of: {', '.join(setting + name for name in FIELDS)}.")
    applied = applied_overlays(catalog, query)
    if not allow_partial:
        require_served(catalog, query, applied, setting)

    chosen = _mixins(catalog, applied, mixins, setting)
    if unsupported := [problem for item in (*applied, *chosen) for problem in item.unsupported]:
        raise UnsupportedOverlay(*unsupported)

    merge = Merge()
    for overlay in applied:
        merge.add_overlay(overlay)
    for mixin in chosen:
        merge.add_mixin(mixin, catalog.registry)
    _override(merge, catalog, overrides or {}, setting)

    components = {name: _with_defaults(merge.components[name], catalog) for name in sorted(merge.components)}
    needs = ordering.dependencies(components)
    for name in needs:
        if catalog.registry.get(name, {}).get("installsLast"):
            needs[name] = ordering.all_that_can_precede(name, needs)
    scheduling = scheduling or Scheduling()
    warnings = [*merge.loosened]
    for name, component in components.items():
        if isinstance(component.get("overrides", {}).get("enabled"), str):
            where = component["overrides"].where("enabled")
            warnings.append(f"{where}: `enabled` is text, so {name} stays enabled. Write false without quotes.")
        if name in needs:
            warnings += scheduling.warnings(catalog.registry.get(name, {}), query)
    return Recipe(
        catalog=catalog,
        criteria=query,
        applied_overlays=[overlay.name for overlay in applied],
        constraints=[merge.constraints[name] for name in sorted(merge.constraints)],
        components=components,
        dependencies=needs,
        order=ordering.deployment_order(needs),
        phases=merge.phases,
        scheduling=scheduling,
        warnings=warnings,
    )


def _mixins(catalog: Catalog, applied: list[Overlay], extra: Iterable[str], setting: str) -> list[Overlay]:
    wanted = [(name, overlay.spec.where("mixins")) for overlay in applied for name in overlay.spec.get("mixins", [])]
    wanted += [(name, f"{setting}mixins") for name in extra]
    for name, origin in wanted:
        if name not in catalog.mixins:
            raise InputError(f"{origin}: there is no mixin {name!r}. {suggest(name, catalog.mixins)}")
    return [catalog.mixins[name] for name in dict(wanted)]


def _override(merge: Merge, catalog: Catalog, overrides: Mapping[str, Mapping[str, Any]], setting: str) -> None:
    names = {alias: name for name in merge.components for alias in _aliases(catalog, name)}
    if unknown := [key for key in overrides if key not in names]:
        raise InputError(
            *(f"{setting}overrides.{key}: not in this recipe. {suggest(key, merge.components)}" for key in unknown)
        )
    for key, values in overrides.items():
        name, origin = names[key], f"{setting}overrides.{key}"
        merge.add_component(merged({}, {"name": name, "overrides": dict(values)}, origin))


def _aliases(catalog: Catalog, name: str) -> list[str]:
    return [*catalog.registry.get(name, {}).get("valueOverrideKeys", []), name]


def _with_defaults(component: YamlMap, catalog: Catalog) -> YamlMap:
    entry = catalog.registry.get(component["name"])
    result = merged(component, {}, component.origin)
    written = component.get("type", "")
    if written and written.capitalize() not in _DEFAULTS:
        raise InputError(f"{component.where('type')}: type {written!r} is unknown. {suggest(written, _DEFAULTS)}")
    if written:
        result["type"] = written.capitalize()
    if entry is not None:
        _fill_from_registry(result, entry)
    if folder := local_charts.folder_of(catalog, result):
        if "source" in component and "version" not in component:
            result.pop("version", None)  # The registry's pin is for the registry's source.
        local_charts.fill_from_chart(result, folder)
    return result


def _fill_from_registry(result: YamlMap, entry: YamlMap) -> None:
    kind = result.setdefault("type", "Kustomize" if entry.get("kustomize", {}).get("defaultSource") else "Helm")
    block = entry.get(kind.lower()) or YamlMap()
    for key, default in _DEFAULTS[kind].items():
        if key not in result and block.get(default):
            result[key] = block[default].rpartition("/")[2] if key == "chart" else block[default]
            result.origins[key] = block.where(default)
    if "manifestFiles" not in result and entry.get("manifestFiles"):
        result["manifestFiles"], result.origins["manifestFiles"] = entry["manifestFiles"], entry.where("manifestFiles")
