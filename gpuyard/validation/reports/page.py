"""Verdicts as one HTML page that needs no script and no other file."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from gpuyard.validation.model.verdict import Pair, PastVerdict, Verdict
from gpuyard.validation.reports import text

_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 740, 24, 280
_LABEL_WIDTH = 130
_MAX_GRID_NODES = 16


@dataclass(frozen=True)
class Chart:
    """Bandwidth against message size, in SVG coordinates."""

    points: list[tuple[float, float, str]]
    size_ticks: list[tuple[float, str]]
    busbw_ticks: list[tuple[float, str]]
    levels: list[tuple[float, str, str]]


def as_html(verdicts: list[Verdict], repairs: Mapping[str, str] | None = None) -> str:
    """`repairs` maps each pool that can be repaired to its `gpuyard repair` command."""

    def finalize(value: Any) -> Any:
        return text.printable(value) if isinstance(value, str) else value

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, finalize=finalize)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    return template.render(
        verdicts=verdicts,
        repairs=repairs or {},
        chart_of=_chart,
        grid_of=_grid,
        trend_of=_trend,
        text=text,
        left=_LEFT,
        right=_RIGHT,
    )


def _chart(verdict: Verdict) -> Chart | None:
    curve = [(size, busbw) for size, busbw in verdict.curve if size > 0]
    if not curve:
        return None
    levels = [(verdict.threshold, "threshold"), (verdict.published_busbw, "published")]
    highest = max(1, *(busbw for _, busbw in curve), *(value or 0 for value, _ in levels)) * 1.08
    magnitude = 10 ** math.floor(math.log10(highest / 5))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor * 8 >= highest)
    low, high = math.log2(curve[0][0]), math.log2(curve[-1][0])

    def x(size: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (math.log2(size) - low) / ((high - low) or 1), 1)

    def y(busbw: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * busbw / highest, 1)

    return Chart(
        points=[(x(size), y(busbw), f"{text.size_label(size)}: {busbw:g} GB/s") for size, busbw in curve],
        size_ticks=[(x(size), text.size_label(size)) for size, _ in curve[:: -math.ceil(len(curve) / 8)]],
        busbw_ticks=[(y(step * count), f"{step * count:g}") for count in range(int(highest / step) + 1)],
        levels=[(y(value), name, f"{name} {value:g}") for value, name in levels if value],
    )


def _trend(verdict: Verdict) -> tuple[list[tuple[float, float, float, PastVerdict]], float]:
    """A bar for each run (its left edge, width and height), and the threshold's height. No figure gives a stub."""
    highest = max(1, verdict.threshold or 0, *(past.busbw or 0 for past in verdict.history))
    width = min(48, (_RIGHT - _LEFT - _LABEL_WIDTH) / max(1, len(verdict.history)))

    def height(busbw: float | None) -> float:
        return round(max(3, 100 * (busbw or 0) / highest), 1)

    bars = [
        (round(_LEFT + number * width, 1), round(width * 0.8, 1), height(past.busbw), past)
        for number, past in enumerate(verdict.history)
    ]
    return bars, height(verdict.threshold)


def _grid(verdict: Verdict) -> tuple[list[str], dict[tuple[str, str], Pair]]:
    """The nodes to show, and the last run of each pair. A large pool shows failed pairs' nodes first."""
    cells = {nodes: pair for pair in verdict.pairs for nodes in (pair.nodes, (pair.nodes[1], pair.nodes[0]))}
    failed = dict.fromkeys(node for pair in verdict.pairs if not pair.healthy for node in pair.nodes)
    partners = [other for node, other in cells if node in failed]
    shown = list(dict.fromkeys([*verdict.suspects, *failed, *partners, *verdict.nodes]))[:_MAX_GRID_NODES]
    return sorted(shown, key=lambda node: (verdict.placement.get(node, []), node)), cells
