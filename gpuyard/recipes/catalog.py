"""Load a catalog folder, with an optional data folder layered over it."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from gpuyard.errors import InputError, some, suggest
from gpuyard.recipes import schema
from gpuyard.recipes.criteria import Criteria, normalise
from gpuyard.recipes.side_files import is_side_file
from gpuyard.support.trees import lookup
from gpuyard.support.yaml_reader import YamlMap, read_mapping

BUILT_IN = Path(__file__).parent.parent / "overlays"
ROOT = "base"
CHART_FILE = "Chart.yaml"

_NOT_OVERLAYS = {"components", "checks", "validators"}
_SHAPES = {"RecipeMetadata": schema.OVERLAY, "RecipeMixin": schema.MIXIN}


@dataclass(frozen=True)
class Overlay:
    """An overlay or a mixin."""

    name: str
    file: Path
    origin: str
    spec: YamlMap
    criteria: Criteria | None
    """If None, the overlay matches no query, but can still be another overlay's parent."""
    unsupported: tuple[str, ...] = ()
    """Messages about keys that gpuyard cannot read. They fail only the recipes that use this overlay."""

    @property
    def parent(self) -> str | None:
        return None if self.name == ROOT else self.spec.get("base") or ROOT


class Catalog:
    """Overlays, mixins and registry entries by name. Nothing changes them once loaded."""

    def __init__(self, folder: Path | None = None, data: Path | None = None, *, added: Sequence[Path] = ()) -> None:
        """`added` are the overlay folders of cloud plugins. They are layered above the catalog and below `data`."""
        self._layers = [folder or BUILT_IN, *added, *([data] if data else [])]
        self._data = data
        self._paths: dict[str, Path | None] = {}
        self._values: dict[str, YamlMap] = {}
        self.overlays: dict[str, Overlay] = {}
        self.mixins: dict[str, Overlay] = {}
        self.registry: dict[str, YamlMap] = {}
        self.warnings: list[str] = []

        documents: list[tuple[Path, Path]] = []
        for layer in self._layers:
            paths = list(_yaml_files(layer))
            if layer != BUILT_IN:  # The built-in catalog has no side files, and the search reads each file again.
                paths = [path for path in paths if not is_side_file(path, layer, is_data=layer == data)]
            files = [(path.relative_to(layer).with_suffix(""), path) for path in paths]
            # A data file replaces the catalog's file at the same path. Registries merge by entry instead.
            replaced = {stem for stem, _ in files} - {Path("registry")}
            documents = [(stem, path) for stem, path in documents if stem not in replaced] + files
        problems = [problem for _, path in documents for problem in self._load(path)]
        if not problems and ROOT not in self.overlays:
            problems.append(f"{self._layers[0]}: no overlay is named {ROOT!r}. A catalog needs that root.")
        if data and not any(path.is_relative_to(data) for _, path in documents) and not self._replaces_a_file(data):
            problems.append(
                f"{data}: it contains no overlay, and replaces no file of the catalog, so it would have no effect. "
                "Overlays end in .yaml or .yml, and lie outside components/."
            )
        if problems:
            raise InputError(*problems)

    def _replaces_a_file(self, data: Path) -> bool:
        """Whether the data folder replaces a catalog file or gives a component's values, neither needing an overlay."""
        files = [path.relative_to(data) for path in data.rglob("*") if os.path.isfile(path)]
        replaces = any(os.path.isfile(layer / file) for file in files for layer in self._layers[:-1])
        return replaces or any(len(file.parts) == 3 and file.match("components/*/values.yaml") for file in files)

    def unused_data(self, applied: Sequence[str]) -> list[str]:
        """A warning if the data folder has overlays and none applies, as when a criterion is misspelt."""
        own = [name for name, item in self.overlays.items() if self._data and item.file.is_relative_to(self._data)]
        if not own or set(own) & set(applied):
            return []
        return [f"{self._data}: none of its overlays applies to this recipe. Check the criteria of {some(own)}."]

    def name_of(self, path: Path) -> str:
        """The path to show in messages. A built-in file's path is relative, so it is the same on every machine."""
        return str(path.relative_to(BUILT_IN.parent) if path.is_relative_to(BUILT_IN) else path)

    def find(self, reference: str, origin: str) -> Path | None:
        if reference not in self._paths:
            self._paths[reference] = self._search(reference, origin)
        return self._paths[reference]

    def _search(self, reference: str, origin: str) -> Path | None:
        parts = PurePosixPath(reference)
        if parts.is_absolute() or ".." in parts.parts:
            raise InputError(f"{origin}: {reference} points outside the catalog. Give a path below its root.")
        for layer in reversed(self._layers):
            path = layer / reference
            if os.path.isfile(path):
                if not path.resolve().is_relative_to(layer.resolve()):
                    raise InputError(f"{origin}: {reference} is a link that leaves the catalog. Copy the file in.")
                return path
        return None

    def require(self, reference: str, origin: str) -> Path:
        path = self.find(reference, origin)
        if path is None:
            raise InputError(f"{origin}: the file {reference} is not in the catalog.")
        return path

    def values_file(self, reference: str, origin: str) -> YamlMap:
        if reference not in self._values:
            path = self.require(reference, origin)
            self._values[reference] = read_mapping(path, self.name_of(path))
        return self._values[reference]

    def _load(self, path: Path) -> list[str]:
        try:
            document = read_mapping(path, self.name_of(path))
        except InputError as error:
            return list(error.problems)
        if not document:
            self.warnings.append(f"{self.name_of(path)}: it is empty, and so has no effect.")
            return []
        version = document.get("apiVersion")
        if version is not None and version not in schema.API_VERSIONS:
            remedy = suggest(str(version), schema.API_VERSIONS)
            return [f"{document.where('apiVersion')}: apiVersion {version!r} is not supported. {remedy}"]
        kind = str(document.get("kind") or ("ComponentRegistry" if path.stem == "registry" else "RecipeMetadata"))
        reader = schema.Reader()
        if kind == "ComponentRegistry":
            registry = reader.mapping(document, schema.REGISTRY)
            self.warnings += reader.unknown_keys
            return reader.problems or self._add_registry(registry.get("components", []))
        if kind not in _SHAPES:
            return [f"{document.where('kind')}: kind {kind!r} is unknown. {suggest(kind, _SHAPES)}"]
        checked = reader.mapping(document, _SHAPES[kind])
        is_mixin, unknown = kind == "RecipeMixin", reader.unknown_keys
        # A third-party catalog may be newer than gpuyard. If we can tell when a file applies, fail only on its use.
        is_data = self._data is not None and path.is_relative_to(self._data)
        can_wait = not is_data and (is_mixin or _has_known_criteria(document))
        if reader.problems or (unknown and not can_wait):
            return unknown + reader.refused + reader.problems
        return self._add_overlay(checked, is_mixin, path, (*unknown, *reader.refused))

    def _add_registry(self, entries: list[YamlMap]) -> list[str]:
        own: dict[str, YamlMap] = {}
        for entry in entries:
            if (first := own.setdefault(entry["name"], entry)) is not entry:
                return [f"{entry.origin}: component {entry['name']!r} is already listed at {first.origin}."]
        self.registry |= own
        return []

    def _add_overlay(self, document: YamlMap, is_mixin: bool, path: Path, unsupported: tuple[str, ...]) -> list[str]:
        name, origin = document["metadata"]["name"], document["metadata"].where("name")
        known = self.mixins if is_mixin else self.overlays
        if name in known:
            return [
                f"{origin}: the name {name!r} is already used at {known[name].origin}. "
                "Rename it, or give the file the same path to replace that one."
            ]
        spec: Any = document.get("spec") or YamlMap(origin)
        criteria = normalise(spec["criteria"]) if "criteria" in spec else None
        known[name] = Overlay(name, path, origin, spec, criteria, unsupported)
        return [
            f"{spec['criteria'].where(key)}: spec.criteria.{key} {value!r} can never match. Write one name, or `any`."
            for key, value in (criteria or {}).items()
            if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", value)
        ]


def _has_known_criteria(document: YamlMap) -> bool:
    criteria = lookup(document, "spec.criteria")
    return isinstance(criteria, dict) and criteria.keys() <= schema.OVERLAY["spec"]["criteria"].keys()


def _yaml_files(layer: Path) -> Iterator[Path]:
    if not os.path.isdir(layer):
        raise InputError(f"{layer}: no such folder.")
    for folder, folders, files in os.walk(layer):
        folders[:] = sorted(name for name in folders if name not in _NOT_OVERLAYS and not name.startswith("."))
        folders[:] = [name for name in folders if not os.path.isfile(Path(folder, name, CHART_FILE))]
        for name in [*folders, *sorted(files)]:
            path = Path(folder, name)
            if name.startswith(".") or name == "data-v1.yaml":
                continue
            if path.is_symlink() and (path.is_dir() or not path.resolve().is_relative_to(layer.resolve())):
                raise InputError(f"{path}: symbolic links are not followed in a catalog. Copy it in.")
            if name in files and path.suffix.lower() in (".yaml", ".yml"):
                yield path
