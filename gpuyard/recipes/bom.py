"""The bill of materials: the charts, and the images that are known without rendering the charts."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from gpuyard import __version__
from gpuyard.errors import InputError
from gpuyard.recipes.installation import Chart, chart_of, steps
from gpuyard.recipes.recipe import Recipe
from gpuyard.support.trees import lookup

_PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")


@dataclass(frozen=True)
class BomEntry:
    component: str
    chart: Chart | None
    images: tuple[str, ...]


def bill_of_materials(recipes: Iterable[Recipe]) -> list[BomEntry]:
    images: dict[tuple[str, Chart | None], set[str]] = {}
    for recipe in recipes:
        for name in recipe.order:
            images.setdefault((name, chart_of(recipe, name)), set()).update(_registry_images(recipe, name))
        with suppress(InputError):  # Another catalog's manifests may be templates or absent, so images are unknown.
            for step in steps(recipe):
                images[step.name, step.chart].update(_manifest_images([step.pre_manifests, step.manifests]))
    items = [BomEntry(name, chart, tuple(sorted(found))) for (name, chart), found in images.items()]
    return sorted(items, key=lambda item: (item.component, item.chart.version if item.chart else ""))


def _registry_images(recipe: Recipe, name: str) -> Iterator[str]:
    """Fill in each image's `{version}` from the chart and `{path}` from a Helm value. Skip images with gaps left."""
    known = {**recipe.values(name), "version": recipe.components[name].get("version")}
    for image in recipe.catalog.registry.get(name, {}).get("images", []):
        if all(lookup(known, path) for path in _PLACEHOLDER.findall(image)):
            yield _PLACEHOLDER.sub(lambda match: str(lookup(known, match[1])), image)


def _manifest_images(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and isinstance(image := node.get("image"), str):
        split = isinstance(node.get("repository"), str) and "version" in node
        yield f"{node['repository']}/{image}:{node['version']}" if split else image
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _manifest_images(child)


def markdown(items: list[BomEntry]) -> str:
    lines = ["| Component | Chart | Version | Known images |", "|---|---|---|---|"]
    for item in items:
        chart = [_code(item.chart.address), _code(item.chart.version)] if item.chart else ["none", ""]
        images = "<br>".join(map(_code, item.images)) or "not listed"
        lines.append(f"| {' | '.join([_code(item.component), *chart, images])} |")
    return "\n".join(lines) + "\n"


def _code(text: str) -> str:
    return "`" + " ".join(text.replace("`", "'").replace("|", "\\|").split()) + "`"


def cyclonedx(items: list[BomEntry]) -> dict[str, Any]:
    """CycloneDX 1.6, without a timestamp, so that one catalog always gives one document."""
    components: dict[str, dict[str, Any]] = {}
    dependencies = []
    for item in items:
        reference = f"component:{item.component}" + (f"@{item.chart.version}" if item.chart else "")
        components[reference] = {"type": "application", "name": item.component}
        if item.chart and item.chart.folder:
            local = {"gpuyard:folder": item.chart.address, "gpuyard:digest": item.chart.digest}
            properties = [{"name": name, "value": value} for name, value in local.items()]
            components[reference] |= {"version": item.chart.version, "properties": properties}
        elif item.chart:
            source = {"type": "distribution", "url": item.chart.address}
            components[reference] |= {"version": item.chart.version, "externalReferences": [source]}
        components |= {f"image:{image}": _container(image) for image in item.images}
        dependencies.append({"ref": reference, "dependsOn": [f"image:{image}" for image in item.images]})
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {"tools": {"components": [{"type": "application", "name": "gpuyard", "version": __version__}]}},
        "components": [{"bom-ref": reference, **fields} for reference, fields in components.items()],
        "dependencies": dependencies,
    }


def _container(image: str) -> dict[str, Any]:
    tagged, _, pinned = image.partition("@")
    repository, colon, tag = tagged.rpartition(":")
    if not colon or "/" in tag:
        repository, tag = tagged, "latest"
    version = f"@{quote(pinned, safe='')}" if pinned else ""
    purl = f"pkg:oci/{repository.rpartition('/')[2]}{version}?repository_url={quote(repository)}&tag={quote(tag)}"
    return {"type": "container", "name": repository, "version": pinned or tag, "purl": purl}
