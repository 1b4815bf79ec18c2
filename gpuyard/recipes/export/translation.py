"""Work out what must be added to the target's recipe so that it matches our recipe for the same query."""

from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from gpuyard.recipes.constraints import loosens, satisfies
from gpuyard.recipes.export.target import ExportTarget
from gpuyard.recipes.export.values import for_newer_chart, laid_over
from gpuyard.recipes.recipe import Recipe
from gpuyard.recipes.resolver import resolve
from gpuyard.support.files import read_text
from gpuyard.support.trees import merged, plain
from gpuyard.support.yaml_reader import parse_mappings

Tree = dict[str, Any]
_KUBERNETES = "K8s.server.version"


@dataclass
class Translation:
    """Constraints, components and phases are by name."""

    mixins: list[str] = field(default_factory=list)
    constraints: dict[str, Tree] = field(default_factory=dict)
    components: dict[str, Tree] = field(default_factory=dict)
    phases: dict[str, Tree] = field(default_factory=dict)
    values: dict[str, Tree] = field(default_factory=dict)
    """The content of each component's values file."""
    manifests: dict[str, list[Tree]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def translate(ours: Recipe, target: ExportTarget) -> Translation:
    theirs, result = resolve(target.catalog, ours.criteria, allow_partial=True), Translation()
    # Drop each constraint's remediation, which mentions chart versions that are not exported.
    bare = [{key: value for key, value in item.items() if key != "remediation"} for item in ours.constraints]
    taken = target.set_by_mixins(ours.criteria)
    result.constraints = _never_looser(theirs.constraints, [item for item in bare if item["name"] not in taken])
    for name, phase in ours.phases.items():
        result.phases[name] = _phase(phase, plain(theirs.phases.get(name, {})), target)
    own = hardware_components(ours)
    for name in own:
        _add_component(result, name, ours, theirs, target)
    _borrow_platform(result, [name for name in ours.order if name not in (*own, *theirs.components)], theirs, target)
    return result


def hardware_components(ours: Recipe) -> list[str]:
    """The components that overlays name. Components from mixins suit any GPU, so the target sets them up itself."""
    specs = [ours.catalog.overlays[name].spec for name in ours.applied_overlays]
    named = {ref["name"] for spec in specs for ref in spec.get("componentRefs", [])}
    return [name for name in ours.order if name in named]


def _never_looser(theirs: list[Any], ours: list[Any]) -> dict[str, Tree]:
    """Our constraints that the target neither has nor exceeds."""
    have = {item["name"]: item["value"] for item in theirs}
    return {
        name: plain(item)
        for item in ours
        if (name := item["name"]) not in have
        or not (have[name] == item["value"] or loosens(have[name], item["value"], name))
    }


def _phase(ours: Tree, theirs: Tree, target: ExportTarget) -> Tree:
    """The whole phase, inherited parts included, because early AICR releases replace a phase and do not merge it."""
    checks = [*theirs.get("checks", []), *(check for check in ours.get("checks", []) if check in target.checks)]
    inherited = theirs.get("constraints", [])
    constraints = {item["name"]: item for item in inherited} | _never_looser(inherited, ours.get("constraints", []))
    phase = {**theirs, **plain(ours), "checks": list(dict.fromkeys(checks)), "constraints": [*constraints.values()]}
    return {key: value for key, value in phase.items() if value}


def _add_component(result: Translation, name: str, ours: Recipe, theirs: Recipe, target: ExportTarget) -> None:
    own, other = ours.components[name], plain(theirs.components.get(name, {}))
    below, values = theirs.values(name) if other else {}, ours.values(name)
    chart = {key: own[key] for key in ("type", "source", "chart", "version", "namespace") if key in own}
    ref: Tree = {} if other else {"type": "Helm", **chart}
    floors = [item["value"] for item in ours.all_constraints if item["name"] == f"Deployment.{name}.version"]
    if "version" in other and not all(satisfies(floor, other["version"]) for floor in floors):
        ref["version"] = own["version"]
        values = plain(merged(for_newer_chart(below, ours.catalog.registry.get(name, {}).get("images", [])), values))
        result.notes.append(
            f"{name}: the catalog's {other['version']} does not meet {floors[0]}, so these recipes pin "
            f"{own['version']}. The catalog's values still apply beneath ours: check them against that chart."
        )
    if values := laid_over(below, values):
        # Only the last values file is read, so our file repeats the content of the file that it displaces.
        file = other.get("valuesFile", f"components/{name}/values.yaml")
        displaced = {} if file == f"components/{name}/values.yaml" else target.catalog.values_file(file, name)
        result.values[name] = plain(merged(displaced, values))
    # Overrides beat any values file. Early releases replace each top-level key whole.
    if contested := {key: value for key, value in other.get("overrides", {}).items() if key in values}:
        ref["overrides"] = plain(merged(contested, {key: values[key] for key in contested}))
    needs = other.get("dependencyRefs", [])
    if added := [need for need in ours.dependencies[name] if need in hardware_components(ours) and need not in needs]:
        ref["dependencyRefs"] = [*needs, *added]
    if "expectedResources" in own and other.get("namespace") in (None, own.get("namespace")):
        ref["expectedResources"] = laid_over(other.get("expectedResources"), plain(own["expectedResources"]))
    namespace = other.get("namespace") or own.get("namespace") or name
    result.components[name] = ref | _add_manifests(result, name, namespace, ours, target)


def _add_manifests(result: Translation, name: str, namespace: str, ours: Recipe, target: ExportTarget) -> Tree:
    lists: Tree = {}
    for key in ("preManifestFiles", "manifestFiles"):
        for reference in ours.components[name].get(key, []):
            # Another accelerator may have a manifest of the same name, which a file at its path would replace.
            file = f"{ours.criteria['accelerator']}-{ours.criteria['service']}-{PurePosixPath(reference).name}"
            path = f"components/{name}/manifests/{file}"
            objects = plain(parse_mappings(read_text(ours.catalog.require(reference, name), reference), reference))
            for item in objects:
                item["metadata"].setdefault("namespace", namespace)  # Only our installer fills it in.
            result.manifests[path] = objects
            lists.setdefault(key if target.has_pre_manifests else "manifestFiles", []).append(path)
            if key == "preManifestFiles" and not target.has_pre_manifests:
                result.notes.append(
                    f"{path} must exist before {name} starts. That needs preManifestFiles, from a newer format than "
                    "this catalog's, so it is under manifestFiles. AICR v0.11 applies those before the chart too. "
                    "Releases with preManifestFiles do not, nor does gpuyard, and the install would hang: "
                    "export again onto a newer catalog."
                )
    return lists


def _borrow_platform(result: Translation, missing: list[str], theirs: Recipe, target: ExportTarget) -> None:
    """Set the platform up as the target does for another accelerator, with the charts that it has tested."""
    donors = target.platform_overlays(theirs.criteria)
    if not (missing and donors):
        return
    donor = donors[0]
    for name in donor.spec.get("mixins", []):
        mixin = target.catalog.mixins.get(name)
        if mixin and any(ref["name"] in missing for ref in mixin.spec.get("componentRefs", [])):
            result.mixins.append(name)
    for ref in donor.spec.get("componentRefs", []):
        # An edit to a component that is already there may be for the donor's GPU, unless every donor makes it.
        common = len(donors) > 1 and all(ref in other.spec.get("componentRefs", []) for other in donors)
        if ref["name"] not in result.components and (common or ref["name"] not in theirs.components):
            result.components[ref["name"]] = {key: plain(value) for key, value in ref.items() if key != "name"}
    floor = [item for item in donor.spec.get("constraints", []) if item["name"] == _KUBERNETES]
    result.constraints |= _never_looser([*theirs.constraints, *result.constraints.values()], floor)
    result.notes.append(f"{theirs.criteria['platform']} is set up as in the catalog's {donor.name}.")
