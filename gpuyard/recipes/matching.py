"""Choose the overlays that serve a query, in the order in which they merge."""

from gpuyard.errors import InputError, suggest
from gpuyard.recipes.catalog import ROOT, Catalog, Overlay
from gpuyard.recipes.criteria import Criteria, describe


def chain(catalog: Catalog, overlay: Overlay) -> list[Overlay]:
    """The overlay's ancestors from the root down, then the overlay."""
    upward = [overlay]
    while (parent := upward[-1].parent) is not None:
        where = upward[-1].spec.where("base")
        if parent not in catalog.overlays:
            raise InputError(f"{where}: base {parent!r} is not an overlay. {suggest(parent, catalog.overlays)}")
        names = [link.name for link in upward]
        if parent in names:
            raise InputError(f"{where}: overlays inherit in a cycle: {' -> '.join([*names, parent])}.")
        upward.append(catalog.overlays[parent])
    return upward[::-1]


def applied_overlays(catalog: Catalog, query: Criteria) -> list[Overlay]:
    """The matching overlays and their ancestors, least specific first. Names break ties, so file order is ignored."""
    chains = [
        chain(catalog, overlay)
        for overlay in catalog.overlays.values()
        if overlay.criteria is not None and overlay.criteria.items() <= query.items()
    ]
    ancestors = {link.name for links in chains for link in links[:-1]}
    leaves = [links for links in chains if links[-1].name not in ancestors]
    leaves.sort(key=lambda links: (len(links[-1].criteria or {}), links[-1].name))
    ordered = [catalog.overlays[ROOT], *(link for links in leaves for link in links)]
    return list({overlay.name: overlay for overlay in ordered}.values())


def require_served(catalog: Catalog, query: Criteria, applied: list[Overlay], prefix: str = "") -> None:
    """Refuse a query that would quietly get a more generic recipe than it asked for."""
    named = {item for overlay in applied for item in (overlay.criteria or {}).items()}
    offered = [overlay.criteria for overlay in catalog.overlays.values() if overlay.criteria]
    problems = [
        f"{prefix}{name}: no overlay serves {value!r} in {describe(query)}. {_alternatives(offered, query, name)}"
        for name, value in query.items()
        if (name, value) not in named
    ]
    if not problems and "os" not in query and not any(overlay.criteria == query for overlay in applied):
        reached = [criteria for criteria in offered if "os" in criteria and criteria == {**query, "os": criteria["os"]}]
        if reached:
            systems = " or ".join(sorted({criteria["os"] for criteria in reached}))
            problems.append(f"{prefix}os: the overlays for {describe(query)} need an OS. Set it to {systems}.")
    if problems:
        raise InputError(*problems)


def _alternatives(offered: list[Criteria], query: Criteria, name: str) -> str:
    candidates = [criteria for criteria in offered if criteria.get(name) == query[name]]
    if not candidates:
        return suggest(query[name], {criteria[name] for criteria in offered if name in criteria})

    def distance(criteria: Criteria) -> tuple[int, int, str]:
        return len(criteria.items() - query.items()), len(query.items() - criteria.items()), describe(criteria)

    return f"Nearest served: {'; '.join(describe(criteria) for criteria in sorted(candidates, key=distance)[:3])}."
