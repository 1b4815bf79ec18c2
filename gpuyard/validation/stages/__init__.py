"""The gate's stages, the cheapest first. Each takes the Inspection, and gives findings."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpuyard.validation.findings import Finding
from gpuyard.validation.inspection import Inspection
from gpuyard.validation.stages.all_reduce import judge_all_reduce
from gpuyard.validation.stages.dcgm import run_dcgm
from gpuyard.validation.stages.environment import note_environment
from gpuyard.validation.stages.load import run_load
from gpuyard.validation.stages.node_health import judge_nodes
from gpuyard.validation.stages.node_speed import compare_nodes
from gpuyard.validation.stages.occupancy import require_idle
from gpuyard.validation.stages.pair_search import search_pairs
from gpuyard.validation.stages.readiness import await_readiness
from gpuyard.validation.stages.same_nodes import confirm_same_nodes
from gpuyard.validation.stages.storage import claim_volumes, judge_mounts


class Stage(NamedTuple):
    run: Callable[[Inspection], Iterable[Finding]]
    is_needed: bool = False
    """Whether a fault that it finds leaves the later stages nothing to work on."""


STAGES = (
    Stage(claim_volumes),
    Stage(await_readiness, is_needed=True),
    Stage(require_idle, is_needed=True),
    Stage(run_load, is_needed=True),
    Stage(note_environment),
    Stage(judge_nodes),
    Stage(judge_all_reduce),
    Stage(compare_nodes),
    Stage(confirm_same_nodes),
    Stage(search_pairs),
    Stage(judge_mounts),
    Stage(run_dcgm),
)
