"""Find the simplest layout that fits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpuyard.clouds.hardware import Gpu
from gpuyard.errors import InputError
from gpuyard.training.memory import CHECKPOINTING, Parallelism, estimate
from gpuyard.training.models import Model

MAX_NODES = 4096
# The remaining GPU memory is for the CUDA context and NCCL's buffers, which published peaks leave out.
BUDGET_SHARE = 0.9


@dataclass(frozen=True)
class Request:
    """The model and pool to plan for. The planner chooses each setting that is left as None."""

    model: Model
    gpu: Gpu
    nodes: int
    sequence: int
    global_batch: int | None = None
    local_batch: int | None = None
    checkpointing: str | None = None
    precision: str | None = None
    shard: int | None = None
    tp: int | None = None
    cp: int | None = None
    eager: bool = False
    eager_loss: bool = False

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpu.per_node

    @property
    def budget_gib(self) -> float:
        return self.gpu.usable_gib * BUDGET_SHARE

    def gib(self, layout: Parallelism) -> float:
        return sum(estimate(self.model, self.sequence, layout))

    def fits(self, layout: Parallelism) -> bool:
        return self.gib(layout) <= self.budget_gib


def best_layout(request: Request) -> Parallelism:
    """Prefer the least model parallelism, then the least recomputation, then the smallest group of shards.

    If no layout fits, return the layout that needs the least memory.
    """
    _require_possible(request)
    layouts = [
        Parallelism(shard, tp, cp, checkpointing, request.local_batch or 1, request.eager, request.eager_loss)
        for tp, cp in _splits(request)
        for checkpointing in ([request.checkpointing] if request.checkpointing else CHECKPOINTING)
        for shard in _shards(request, tp * cp)
    ]
    return next(filter(request.fits, layouts), None) or min(layouts, key=request.gib)


def smallest_pool(request: Request) -> int | None:
    """The fewest nodes on which some layout fits, keeping the settings that the user pinned."""
    lean = Parallelism(
        1, 1, 1, request.checkpointing or "full", request.local_batch or 1, request.eager, request.eager_loss
    )
    for nodes in range(1, MAX_NODES + 1):
        other = replace(request, nodes=nodes)
        for tp, cp in _splits(other):
            if other.fits(replace(lean, shard=request.shard or other.gpus // (tp * cp), tp=tp, cp=cp)):
                return nodes
    return None


def divisors(number: int) -> list[int]:
    small = [factor for factor in range(1, int(number**0.5) + 1) if number % factor == 0]
    return sorted({*small, *(number // factor for factor in small)})


def _splits(request: Request) -> list[tuple[int, int]]:
    """Tensor and context parallel degrees that divide the GPUs, the heads and the sequence."""
    pairs = [
        (tp, cp)
        for tp in ([request.tp] if request.tp else [2**power for power in range(7)])
        for cp in ([request.cp] if request.cp else [2**power for power in range(9)])
        if request.gpus % (tp * cp * (request.shard or 1)) == 0 and not any(_split_problems(request, tp, cp))
    ]
    # Below about a thousand tokens a GPU, context parallelism only waits on the network.
    usable = [(tp, cp) for tp, cp in pairs if request.cp or cp == 1 or request.sequence // cp >= 1024]
    return sorted(usable, key=lambda pair: (pair[0] * pair[1], pair[0]))


def _shards(request: Request, split: int) -> list[int]:
    """The possible FSDP shard counts. Sharding inside a node is nearly free, so a group is always whole nodes."""
    if request.shard:
        return [request.shard]
    return [shard for shard in divisors(request.gpus // split) if shard * split % request.gpu.per_node == 0]


def _split_problems(request: Request, tp: int, cp: int) -> Iterator[str]:
    model, each, rack = request.model, request.gpu.per_node, request.gpu.per_node * request.gpu.rack_nodes
    if each % tp and (tp % each or tp > rack):
        reach = f"a rack, so give 1, 2 or a multiple of {each} up to {rack}" if rack else "a node, so give 1, 2, 4 or 8"
        yield f"--tp: {tp} is refused. Tensor parallelism stays inside {reach}."
    elif model.heads % tp or model.kv_heads % tp:
        yield f"--tp: {tp} does not divide the model's {model.heads} heads and {model.kv_heads} key-value heads."
    # Each context-parallel rank takes two chunks, to balance causal attention.
    if request.sequence % (chunks := tp * (2 * cp if cp > 1 else 1)):
        yield f"--sequence: {request.sequence} cannot be split by --tp {tp} and --cp {cp}. Give a multiple of {chunks}."


def _require_possible(request: Request) -> None:
    tp, cp, shard = request.tp or 1, request.cp or 1, request.shard or 1
    problems = list(_split_problems(request, tp, cp))
    if request.gpus % (tp * cp * shard):
        problems.append(f"--shard {shard} times --tp {tp} times --cp {cp} does not divide the {request.gpus} GPUs.")
    if problems:
        raise InputError(*problems)
