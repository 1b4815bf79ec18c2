"""Point every chart and image of a recipe at one registry."""

from dataclasses import replace
from typing import Any

from gpuyard.errors import InputError
from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.installation import Chart, Step
from gpuyard.support.trees import lookup, merged, nested, plain


def mirrored_image(reference: str, mirror: str | None) -> str:
    """The mirror takes the place of the registry's host: nvcr.io/nvidia/x becomes MIRROR/nvidia/x."""
    if mirror is None or f"{reference}/".startswith(f"{mirror}/"):
        return reference
    first, slash, rest = reference.partition("/")
    has_host = (slash and (":" in first or first == "localhost")) or ("." in first and (slash or ":" not in first))
    return "/".join(filter(None, [mirror, rest if has_host else reference]))


def mirrored_steps(steps: list[Step], catalog: Catalog, mirror: str) -> list[Step]:
    if unknown := [
        step.name for step in steps if step.chart and "mirrorPaths" not in catalog.registry.get(step.name, {})
    ]:
        raise InputError(
            *(
                f"mirror: the registry does not say where {name}'s chart names its images, so some would escape. "
                "List them as mirrorPaths in the registry.yaml of recipe.data."
                for name in unknown
            )
        )
    return [_mirrored(step, catalog.registry.get(step.name, {}).get("mirrorPaths", {}), mirror) for step in steps]


def _mirrored(step: Step, defaults: dict[str, str], mirror: str) -> Step:
    values = step.values
    for path, default in defaults.items():
        values = merged(values, nested(path, mirrored_image(lookup(step.values, path) or default, mirror)))
    chart = step.chart
    if chart and not chart.folder:
        chart = Chart(f"oci://{mirror}/charts", chart.name, chart.version)
    return replace(
        step,
        chart=chart,
        values=plain(values),
        pre_manifests=_in_manifests(step.pre_manifests, mirror),
        manifests=_in_manifests(step.manifests, mirror),
    )


def _in_manifests(node: Any, mirror: str) -> Any:
    if isinstance(node, list):
        return [_in_manifests(item, mirror) for item in node]
    if not isinstance(node, dict):
        return node
    result = {key: _in_manifests(value, mirror) for key, value in node.items()}
    if isinstance(node.get("image"), str):
        # NVIDIA's custom resources split a reference into repository, image and version.
        key = "repository" if isinstance(node.get("repository"), str) else "image"
        result[key] = mirrored_image(node[key], mirror)
    return result
