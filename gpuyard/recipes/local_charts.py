"""Read a Helm chart that lies in a folder of the catalog."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from gpuyard.errors import InputError
from gpuyard.recipes.catalog import CHART_FILE, Catalog
from gpuyard.support.files import read_bytes, read_text
from gpuyard.support.yaml_reader import YamlMap, read_mapping

# These differ between two checkouts of one chart.
_ALWAYS_IGNORED = (".git", ".DS_Store")


def folder_of(catalog: Catalog, component: YamlMap) -> Path | None:
    """The folder of the component's local chart, or None if its source is a repository."""
    source, where = component.get("source", ""), component.where("source")
    if component.get("type") == "Kustomize":
        return None
    if source.startswith("file:"):
        raise InputError(f"{where}: write {source} without file://, as a path below the catalog's root.")
    if "://" in source or not ("/" in source or source.startswith(".")):
        return None
    if found := catalog.find(f"{source}/{CHART_FILE}", where):
        return found.parent
    raise InputError(
        f"{where}: {source} has no {CHART_FILE}. Give a chart's folder from the root of the catalog or of recipe.data, "
        "or a repository that starts with https:// or oci://."
    )


def fill_from_chart(component: YamlMap, folder: Path) -> None:
    """Fill in the chart's name and version. Helm would install the folder whichever version an overlay asked for."""
    chart = _details(folder)
    for key, own in (("chart", "name"), ("version", "version")):
        if not (value := chart.get(own)):
            raise InputError(f"{chart.origin}: a chart needs a {own}. Add it.")
        if key == "version" and component.get(key, str(value)) != str(value):
            raise InputError(
                f"{component.where(key)}: {component['name']} has version {component[key]!r}, "
                f"but {chart.where(own)} says {str(value)!r}. Make them agree, or leave it out of the overlay."
            )
        component[key], component.origins[key] = str(value), chart.where(own)


def require_installable(folder: Path) -> None:
    """Refuse a library chart or missing dependencies now. Helm would refuse them only once the cluster exists."""
    chart = _details(folder)
    if chart.get("type") == "library":
        raise InputError(f"{chart.where('type')}: a library chart cannot be installed. Use a chart that depends on it.")
    needed = chart.get("dependencies") or []
    if not isinstance(needed, list) or not all(isinstance(item, dict) and item.get("name") for item in needed):
        raise InputError(f"{chart.where('dependencies')}: dependencies must be a list of charts, each with a name.")
    unpacked = [_details(file.parent).get("name") for file in folder.glob(f"charts/*/{CHART_FILE}")]
    packed = [file.name for file in folder.glob("charts/*.tgz")]
    for name in (item["name"] for item in needed):
        if name not in unpacked and not any(file.startswith((f"{name}-", f"{name}.")) for file in packed):
            raise InputError(
                f"{chart.where('dependencies')}: {name} is not in the chart's charts/ folder. "
                f"Run `helm dependency build` in {folder}."
            )


def content_digest(folder: Path) -> str:
    """A digest of the names and contents of the files that Helm reads. It does not depend on the folder's location."""
    import hashlib  # `gpuyard recipe` never comes here.

    from gpuyard.digest import digest

    ignore_file = folder / ".helmignore"
    lines = read_text(ignore_file, str(ignore_file)).splitlines() if ignore_file.is_file() else []
    rules = [line.strip() for line in lines]
    # Follow only simple ignore rules: digesting an extra file costs an upgrade, but missing a file hides an edit.
    has_exceptions = any(rule.startswith("!") for rule in rules)
    plain = [rule for rule in rules if not has_exceptions and re.fullmatch(r"/?[\w.*?~-][\w.*?~/-]*", rule)]
    return digest(
        {
            path.relative_to(folder).as_posix(): hashlib.sha256(read_bytes(path, str(path))).hexdigest()
            for path in _files(folder, folder, [*_ALWAYS_IGNORED, *plain])
        }
    )


def _details(folder: Path) -> YamlMap:
    return read_mapping(folder / CHART_FILE, str(folder / CHART_FILE))


def _files(root: Path, folder: Path, rules: list[str]) -> Iterator[Path]:
    for path in folder.iterdir():
        inside = PurePosixPath("/", path.relative_to(root).as_posix())
        if any(_matches(rule, inside, os.path.isdir(path)) for rule in rules):
            continue
        if path.is_symlink():
            raise InputError(f"{path}: symbolic links are not followed in a chart. Copy it in.")
        if path.is_dir():
            yield from _files(root, path, rules)
        elif path.is_file():
            yield path


def _matches(rule: str, path: PurePosixPath, is_folder: bool) -> bool:
    """Match a .helmignore rule. An inner slash makes the rule a whole path, and a final slash limits it to folders."""
    pattern = rule.rstrip("/")
    if pattern == "." or (rule.endswith("/") and not is_folder):
        return False
    return path.match("/" + pattern.lstrip("/") if "/" in pattern else pattern)
