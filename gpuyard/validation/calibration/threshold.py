"""Derive a threshold from repeated measurements, and compare two sets of measurements."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import BaseModel, FiniteFloat

from gpuyard.kube.client import Kube
from gpuyard.validation import gate
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.reports.text import explain
from gpuyard.validation.requested_run import as_requested
from gpuyard.validation.stages.context import Progress

MIN_RUNS = 3
MARGIN = 0.05
"""How far the threshold is set below the slowest run, and also the largest spread allowed between runs."""
_SIGNS_OF_ILL_HEALTH = ("below-published", "slow-rail")


class Calibration(BaseModel):
    """Public JSON. Bandwidth is in GB/s."""

    pool: str | None = None
    nodes: int = 0
    runs: list[FiniteFloat]
    min: float | None = None
    median: float | None = None
    max: float | None = None
    margin: float = MARGIN
    constraint: str | None = None
    refusal: str | None = None
    """Why there is no constraint."""
    environment: dict[str, Any] = {}
    simulated: bool = False
    measured_at: str | None = None


def repeated_runs(kube: Kube, spec: GateSpec, runs: int, say: Progress) -> Iterator[Verdict]:
    """Stops early at a verdict from which no threshold could be derived."""
    spec, verdicts = as_requested(kube, spec), list[Verdict]()
    while len(verdicts) < runs and not unfit(verdicts):
        verdicts.append(gate.validate(kube, spec, say))
        yield verdicts[-1]


def calibration_of(verdicts: Sequence[Verdict]) -> Calibration:
    last, runs = verdicts[-1], [verdict.busbw for verdict in verdicts if verdict.busbw is not None]
    result = Calibration(
        pool=last.pool,
        nodes=len(last.nodes),
        runs=runs,
        refusal=unfit(verdicts) or _unsteady(runs),
        environment=last.environment,
        simulated=any(verdict.simulated for verdict in verdicts),
        measured_at=last.measured_at,
    )
    if runs:
        result.min, result.median, result.max = min(runs), round(statistics.median(runs), 2), max(runs)
    if not result.refusal:
        floor = min(runs) * (1 - MARGIN)
        step = 5 if floor >= 100 else 10 ** (math.floor(math.log10(floor)) - 1)
        result.constraint = f">= {math.floor(floor / step) * step:g}"
    return result


def unfit(verdicts: Sequence[Verdict]) -> str | None:
    """Why no further run could give a threshold."""
    for number, verdict in enumerate(verdicts, 1):
        if verdict.status != "passed":
            return f"Run {number} is {verdict.status}. {' '.join(map(explain, verdict.reasons))}".strip()
        if not (verdict.fabric_measured and verdict.busbw):
            return "No fabric was measured. That takes two or more nodes, and a recipe for training."
        if signs := [item for item in verdict.warnings if item.code in _SIGNS_OF_ILL_HEALTH]:
            return f"Run {number} passed, but the pool may be unhealthy. {explain(signs[0])}"
        if (verdict.fingerprint, verdict.environment) != (verdicts[0].fingerprint, verdicts[0].environment):
            return f"The nodes or their setup changed before run {number}."
    return None


def _unsteady(runs: list[float]) -> str | None:
    if len(runs) < MIN_RUNS:
        return f"It takes {MIN_RUNS} runs to show a spread."
    spread = (max(runs) - min(runs)) / statistics.median(runs)
    return f"The runs spread by {spread:.1%}, more than the margin of {MARGIN:.0%}." if spread > MARGIN else None


def comparison(first: Calibration, second: Calibration) -> dict[str, Any]:
    """`differs` is None where a side has too few runs to show its own spread."""
    sides = first, second
    one, other = ({**side.environment, "nodes": side.nodes, "simulated": side.simulated} for side in sides)
    medians = [round(statistics.median(side.runs), 2) if side.runs else None for side in sides]
    spread = differs = None
    if min(len(side.runs) for side in sides) >= MIN_RUNS:
        spread = round(max(max(side.runs) - min(side.runs) for side in sides), 2)
        differs = round(abs((medians[0] or 0) - (medians[1] or 0)), 2) > spread
    return {
        "setup": {key: _apart(one.get(key), other.get(key)) for key in one | other if one.get(key) != other.get(key)},
        "busbw": medians,
        "runs": [len(side.runs) for side in sides],
        "spread": spread,
        "differs": differs,
        "simulated": first.simulated or second.simulated,
    }


def _apart(one: Any, other: Any) -> list[Any]:
    """Of two mappings, only the entries that differ. A driver has dozens of parameters."""
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return [one, other]
    keys = [key for key in one | other if one.get(key) != other.get(key)]
    return [{key: side.get(key) for key in keys} for side in (one, other)]
