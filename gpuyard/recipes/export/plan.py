"""Choose the overlays to export, and the files to write them to."""

from dataclasses import dataclass, field
from typing import Any

from gpuyard.errors import InputError, some, suggest
from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.constraints import BANDWIDTH
from gpuyard.recipes.criteria import Criteria, normalise
from gpuyard.recipes.export.target import ExportTarget
from gpuyard.recipes.export.translation import Translation, Tree, translate
from gpuyard.recipes.resolver import resolve

REGISTRY = "registry.yaml"


@dataclass
class Export:
    files: dict[str, list[Tree]] = field(default_factory=dict)
    """The YAML documents of each file, by its path in the catalog."""
    overlays: dict[str, Criteria] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def plan_export(ours: Catalog, onto: Catalog, service: str, accelerator: str) -> Export:
    """Every overlay names the accelerator and every file is new, so no other accelerator's recipe can change."""
    target, export = ExportTarget(onto), Export()
    done: dict[str, Translation] = {}
    for name, criteria in _chosen(ours, target, service, accelerator).items():
        if "platform" in criteria and not target.platform_overlays(criteria):
            where = f"{criteria['platform']} on {criteria['service']}"
            export.left_out.append(f"the overlay {name}: the catalog has no platform {where}.")
            continue
        translation = translate(resolve(ours, criteria), target)
        above = [other for other in done if export.overlays[other].items() <= criteria.items()]
        # The OS decides who owns the driver, so a parent that names the OS leaves the smallest difference.
        parent = max(above, key=lambda other: ("os" in export.overlays[other], len(export.overlays[other])), default="")
        spec = {"base": parent or target.parent_for(criteria), "criteria": criteria}
        spec |= _difference(export, name, translation, done.get(parent, Translation()))
        header = {"kind": "RecipeMetadata", "apiVersion": target.api_version, "metadata": {"name": name}}
        export.files[f"overlays/{name}.yaml"] = [{**header, "spec": spec}]
        export.files |= translation.manifests
        export.notes += translation.notes
        if target.is_first_format and BANDWIDTH in translation.phases.get("performance", {}).get("checks", []):
            export.notes.append(f"AICR v0.11 runs {BANDWIDTH} only on H100, and passes at 90% of the threshold.")
        done[name], export.overlays[name] = translation, criteria
    taken = [name for name in done if name in onto.overlays] or [path for path in export.files if onto.find(path, path)]
    if taken:
        raise InputError(f"--onto: the catalog already has {some(taken)}. Export onto a copy without them.")
    # AICR's --data demands a registry, even one that adds nothing.
    export.files[REGISTRY] = [{"kind": "ComponentRegistry", "apiVersion": target.api_version, "components": []}]
    usage = f"{REGISTRY} is empty, and only for --data. Do not copy it over the catalog's."
    export.notes = [*dict.fromkeys(export.notes), usage]
    return export


def _chosen(ours: Catalog, target: ExportTarget, service: str, accelerator: str) -> dict[str, Criteria]:
    """The overlays to export, parents first. Like the target's parents, each has an intent; others are merged in."""
    asked = normalise({"service": service, "accelerator": accelerator})
    found = {
        name: item.criteria
        for name, item in ours.overlays.items()
        if item.criteria and {"service", "accelerator", "intent"} <= item.criteria.keys()
    }
    for key, typed in (("service", service), ("accelerator", accelerator)):
        known = {criteria[key] for criteria in found.values()}
        found = {name: criteria for name, criteria in found.items() if criteria[key] == asked.get(key)}
        if not found:
            raise InputError(f"--{key}: there is no overlay to export for {typed!r}. {suggest(typed, known)}")
    if asked["service"] not in target.named("service"):
        raise InputError(f"--onto: the catalog has no overlay for {service!r} to build on. Give a newer catalog.")
    if not target.accepts(asked["accelerator"]):
        raise InputError(f"--onto: this version of AICR has no accelerator {accelerator!r}. Give a newer catalog.")
    return dict(sorted(found.items(), key=lambda item: (len(item[1]), item[0])))


def _difference(export: Export, name: str, own: Translation, parent: Translation) -> Tree:
    """Only what differs from the parent. Early AICR merges siblings in any order, so a repeat could undo an edit."""
    refs = []
    for component, fields in own.components.items():
        ref = _changed(fields, parent.components.get(component, {}))
        if component in _changed(own.values, parent.values):
            ref["valuesFile"] = f"components/{component}/values-{name}.yaml"
            export.files[ref["valuesFile"]] = [own.values[component]]
        if ref or component not in parent.components:
            refs.append({"name": component, **ref})
    spec = {
        "mixins": [mixin for mixin in own.mixins if mixin not in parent.mixins],
        "constraints": list(_changed(own.constraints, parent.constraints).values()),
        "componentRefs": refs,
        "validation": {key: phase for key, phase in _changed(own.phases, parent.phases).items() if phase},
    }
    return {key: value for key, value in spec.items() if value}


def _changed(own: dict[str, Any], parent: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in own.items() if key not in parent or parent[key] != value}
