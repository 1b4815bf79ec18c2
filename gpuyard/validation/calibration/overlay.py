"""Write a calibration as an overlay, and decide which pools such an overlay applies to."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuyard.errors import InputError
from gpuyard.recipes.constraints import BANDWIDTH, bandwidth_floor
from gpuyard.recipes.recipe import Recipe
from gpuyard.support.yaml_reader import read_mapping
from gpuyard.validation.calibration.threshold import Calibration
from gpuyard.validation.model.spec import Threshold

_PREFIX = "calibrated-"
_NODES, _TYPE, _SIMULATED = "gpuyard/nodes", "gpuyard/instance-type", "gpuyard/simulated"


def overlay_of(result: Calibration, criteria: Mapping[str, str], applied: Sequence[str]) -> dict[str, Any]:
    """The new overlay's base is the most specific overlay that was applied, so that the new overlay merges last."""
    criteria = {key: value for key, value in criteria.items() if value != "any"}
    name = f"{_PREFIX}{'-'.join(criteria.values())}-{result.nodes}-nodes{'-simulated' if result.simulated else ''}"
    notes = {
        _NODES: result.nodes,
        _TYPE: result.environment.get("instance_type"),
        _SIMULATED: str(result.simulated).lower(),
        "gpuyard/runs": " ".join(f"{run:g}" for run in result.runs),
        "gpuyard/margin": f"{result.margin:.0%} below the slowest run",
        "gpuyard/measured-at": result.measured_at,
        **{f"gpuyard/{key}": result.environment.get(key) for key in ("image", "driver", "nccl")},
    }
    constraint = {"name": BANDWIDTH, "value": result.constraint, "unit": "GB/s"}
    return {
        "kind": "RecipeMetadata",
        "apiVersion": "aicr.nvidia.com/v1alpha1",
        "metadata": {"name": name, "annotations": {key: str(value) for key, value in notes.items() if value}},
        "spec": {
            "base": [item for item in applied if not item.startswith(_PREFIX)][-1],
            "criteria": criteria,
            "validation": {"performance": {"constraints": [constraint]}},
        },
    }


def threshold_for(
    recipe: Recipe, resolved: Threshold | None, nodes: int, instance_type: str | None, *, simulated: bool
) -> Threshold | None:
    """The pool's threshold. A calibrated threshold applies only to the same hardware, and to no larger pool."""
    plain, fitting, is_calibrated = None, [], False
    for overlay in (
        recipe.catalog.overlays[name] for name in recipe.applied_overlays if name in recipe.catalog.overlays
    ):
        for threshold in _thresholds_in(overlay.spec):
            notes = read_mapping(overlay.file, overlay.name)["metadata"].get("annotations") or {}
            if _NODES not in notes:
                plain = threshold
                continue
            is_calibrated |= threshold == resolved
            if str(notes.get(_SIMULATED)).lower() == "true" and not simulated:
                raise InputError(
                    f"{threshold.source}: this threshold is from a rehearsal, and is simulated. Remove the file."
                )
            if not str(notes[_NODES]).isdecimal():
                raise InputError(f"{threshold.source}: {_NODES} is {notes[_NODES]!r}. Give a number of nodes.")
            if nodes <= int(notes[_NODES]) and (not instance_type or notes.get(_TYPE, instance_type) == instance_type):
                fitting.append((int(notes[_NODES]), threshold))
    if not is_calibrated:
        return resolved
    return min(fitting, key=lambda pair: pair[0])[1] if fitting else plain


def _thresholds_in(spec: Any) -> list[Threshold]:
    sections = [spec, *filter(None, spec.get("validation", {}).values())]
    return [
        Threshold(busbw=floor[0], inclusive=floor[1], source=constraint.where("value"))
        for section in sections
        for constraint in section.get("constraints", [])
        if (floor := bandwidth_floor(constraint))
    ]
