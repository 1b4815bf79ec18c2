"""Find what an export lost, by resolving each recipe from our catalog and from the exported catalog."""

from collections.abc import Iterable, Iterator

from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.criteria import Criteria
from gpuyard.recipes.export.values import includes
from gpuyard.recipes.recipe import Recipe
from gpuyard.recipes.resolver import resolve
from gpuyard.support.trees import leaves


def losses(ours: Catalog, exported: Catalog, queries: Iterable[Criteria]) -> list[str]:
    """`exported` is the target with the export laid over it."""
    return sorted({loss for query in queries for loss in _lost(resolve(ours, query), resolve(exported, query))})


def _lost(ours: Recipe, theirs: Recipe) -> Iterator[str]:
    for check in ours.checks:
        if check not in theirs.checks:
            yield f"the check {check}: no overlay of the catalog uses it."
    have = {item["name"]: item["value"] for item in theirs.all_constraints}
    for item in ours.all_constraints:
        if (kept := have.get(item["name"])) != item["value"]:
            why = f"the catalog's {kept} stands" if kept else "it would collide with a mixin of the catalog"
            yield f"the constraint {item['name']} {item['value']}: {why}."
    for name in ours.order:
        if name not in theirs.order:
            yield f"the component {name}: the catalog does not install it here."
            continue
        version, kept = (recipe.components[name].get("version") for recipe in (ours, theirs))
        if version != kept:
            yield f"the version {version} of {name}: the catalog's {kept} stands."
        values = {path: value for path, value, _ in leaves(theirs.traced_values(name))}
        own = leaves(ours.traced_values(name))
        if paths := [path for path, value, _ in own if path not in values or not includes(values[path], value)]:
            yield f"values of {name}, where the catalog's stand: {', '.join(paths)}."
