"""Find misspelt keys in `recipe.overrides`. Helm takes any key, and ignores those that its chart does not read."""

import difflib
import json
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from typing import Any, NamedTuple

from gpuyard.errors import Problem
from gpuyard.recipes.installation import Step
from gpuyard.stacks.checks.chart_conflicts import stored_values
from gpuyard.stacks.config.loading import Stack

# gpuyard reads `enabled`, and Helm hands `global` to every subchart.
_IN_EVERY_CHART = {"enabled": None, "global": None}


class UnknownKey(NamedTuple):
    problem: Problem
    is_refused: bool


def pinned_chart_keys() -> dict[str, dict[str, str]]:
    """By chart and version: each top-level key, with the keys below it. A subchart or a free-form map has none."""
    return json.loads(files("gpuyard.stacks.checks").joinpath("chart_keys.json").read_text(encoding="utf-8"))


def unknown_override_keys(stack: Stack) -> Iterator[UnknownKey]:
    """A chart may read keys that its defaults leave out, so only a near miss that is not deployed yet is refused."""
    overrides = stack.config.recipe.overrides
    charts = pinned_chart_keys() if overrides else {}
    for step in stack.steps:
        chart = step.chart
        if chart and not chart.folder and (known := charts.get(f"{chart.name} {chart.version}")):
            aliases = stack.recipe.catalog.registry.get(step.name, {}).get("valueOverrideKeys", [])
            for name in sorted(overrides.keys() & {step.name, *aliases}):
                yield from _unknown(stack, step, f"recipe.overrides.{name}", overrides[name], _IN_EVERY_CHART | known)


def _unknown(
    stack: Stack, step: Step, path: str, given: Mapping[str, Any], known: Mapping[str, str | None]
) -> Iterator[UnknownKey]:
    what = f"the defaults of the {step.name} chart have no such key, so Helm would probably ignore it."
    for key, value in given.items():
        if key not in known:
            close, deployed = _closest(key, known), stored_values(stack, step.name)
            remedy = f"Did you mean {close!r}?" if close else "Check it against the chart's values."
            is_new = deployed is not None and key not in deployed
            yield UnknownKey(Problem(f"{path}.{key}", what, remedy), bool(close) and is_new)
        elif isinstance(value, dict) and (below := (known[key] or "").split()):
            for inner in sorted(value.keys() - below):
                if close := _closest(inner, below):
                    yield UnknownKey(Problem(f"{path}.{key}.{inner}", what, f"Did you mean {close!r}?"), False)


def _closest(key: str, known: Iterable[str]) -> str | None:
    # `driver.version` as one key is the usual slip of someone who knows Helm's --set.
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(key.lower().partition(".")[0], by_lower, n=1, cutoff=0.8)
    return by_lower[close[0]] if close else None
