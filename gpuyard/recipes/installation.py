"""Turn a recipe into plain steps that an installer can follow, reading its manifest files."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuyard.errors import InputError
from gpuyard.recipes import local_charts
from gpuyard.recipes.recipe import Recipe
from gpuyard.support.files import read_text
from gpuyard.support.trees import lookup, plain
from gpuyard.support.yaml_reader import YamlMap, parse_mappings

# What AICR's templates use. `{{ $labels.node }}` in a Prometheus rule is ordinary text.
_GO_TEMPLATE = re.compile(r"\{\{-|\{\{[^}]*\.(Values|Release|Chart)\b|\{\{\s*(/\*|\$\w+\s*:=)|^\s*\{\{", re.MULTILINE)


@dataclass(frozen=True)
class Chart:
    repository: str
    name: str
    version: str
    folder: Path | None = None
    """The folder of a local chart. `repository` is then the chart's path within the catalog."""
    digest: str = ""
    """A digest of a local chart's files, which can change while the version stays the same."""

    @property
    def revision(self) -> str:
        """Changes whenever the chart does."""
        return f"{self.version} {self.digest}" if self.digest else self.version

    @property
    def is_oci(self) -> bool:
        return self.repository.startswith("oci://")

    @property
    def address(self) -> str:
        return self.repository if self.folder else f"{self.repository.rstrip('/')}/{self.name}"


@dataclass(frozen=True)
class Step:
    """How to install one component: `pre_manifests`, then the chart, then `manifests`."""

    name: str
    namespace: str
    chart: Chart | None
    values: dict[str, Any]
    pre_manifests: list[dict[str, Any]]
    manifests: list[dict[str, Any]]
    needs: list[str]


def steps(recipe: Recipe) -> list[Step]:
    result, problems = [], []
    for name in recipe.order:
        try:
            result.append(_step(recipe, name))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return result


def chart_of(recipe: Recipe, name: str) -> Chart | None:
    component = recipe.components[name]
    if component.get("type") == "Kustomize" or not component.get("source"):
        return None
    folder = local_charts.folder_of(recipe.catalog, component)
    digest = local_charts.content_digest(folder) if folder else ""
    return Chart(component["source"], component.get("chart") or name, component.get("version", ""), folder, digest)


def _step(recipe: Recipe, name: str) -> Step:
    component = recipe.components[name]
    chart = chart_of(recipe, name)
    if component.get("type") == "Kustomize" or component.get("patches"):
        raise InputError(
            f"{component.origin}: {name} uses Kustomize, which is not installed. Use a chart or manifests."
        )
    if chart and not re.fullmatch(r"v?\d+\.\d+\.\d+([-+][\w.+-]+)?", chart.version):
        raise InputError(
            f"{component.where('version')}: {name} has version {chart.version!r}. "
            "Pin one exact chart version, so that an unchanged stack never upgrades."
        )
    if chart and chart.folder:
        local_charts.require_installable(chart.folder)
    pre_manifests, manifests = (_objects(recipe, component, key) for key in ("preManifestFiles", "manifestFiles"))
    if not (chart or pre_manifests or manifests):
        raise InputError(f"{component.origin}: {name} has nothing to install. Give it a source or manifestFiles.")
    namespace = component.get("namespace") or name
    return Step(name, namespace, chart, recipe.values(name), pre_manifests, manifests, recipe.dependencies[name])


def _objects(recipe: Recipe, component: YamlMap, key: str) -> list[dict[str, Any]]:
    objects = []
    for reference in component.get(key, []):
        path = recipe.catalog.require(reference, component.where(key))
        file = recipe.catalog.name_of(path)
        text = read_text(path, file)
        if template := _GO_TEMPLATE.search(text):
            line = text.count("\n", 0, template.end()) + 1
            raise InputError(f"{file}:{line}: this manifest is a Go template. Replace it with plain YAML.")
        for document in parse_mappings(text, file):
            for field in ("apiVersion", "kind", "metadata.name"):
                if not isinstance(lookup(document, field), str):
                    raise InputError(f"{document.origin}: a Kubernetes object needs {field}, as text.")
            objects.append(plain(document))
    return objects
