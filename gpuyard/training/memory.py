"""Peak memory on each GPU, for BF16 compute, AdamW, FSDP and flash attention. docs/training.md gives the fit."""

from dataclasses import dataclass
from typing import NamedTuple

from gpuyard.training.models import Model

CHECKPOINTING = ("none", "selective-op", "every-2nd-layer", "full")
"""Activation checkpointing modes, from the least recomputation to the most."""

# An FP32 weight, its gradient and Adam's two moments. FP8 keeps all four.
_STATE_BYTES = 16
# For the allocator's slack and temporaries. The one published run with tensor parallelism needed more.
_MARGIN, _TENSOR_PARALLEL_MARGIN = 0.2, 0.5


@dataclass(frozen=True)
class Parallelism:
    """Every choice that memory depends on."""

    shard: int
    tp: int = 1
    cp: int = 1
    checkpointing: str = "full"
    local_batch: int = 1
    eager: bool = False
    eager_loss: bool = False


class Memory(NamedTuple):
    """In GiB."""

    states: float
    gathered_weights: float
    activations: float
    logits_or_recomputation: float
    margin: float


def estimate(model: Model, sequence: int, layout: Parallelism) -> Memory:
    tokens = layout.local_batch * sequence / (layout.cp * layout.tp)
    wide, kv, ffn = max(model.hidden, model.heads * model.head_dim), model.kv_width, model.ffn
    whole_layer = 20 * wide + 4 * kv + 8 * ffn if layout.eager else 12 * wide + 4 * kv + 6 * ffn
    kept = {
        "none": whole_layer,
        "every-2nd-layer": (whole_layer + 2 * model.hidden) / 2,
        "selective-op": 6 * wide + 2 * kv + 2 * ffn,
        "full": 2 * model.hidden,
    }[layout.checkpointing]
    logits = model.vocab * (12 if layout.eager_loss else 4)
    parts = [
        _STATE_BYTES * model.parameters / (layout.shard * layout.cp * layout.tp),
        # Two layers and the output head, in BF16.
        (4 * model.layer_parameters + 2 * model.vocab * model.hidden) / layout.tp,
        tokens * model.layers * kept,
        # The logits are gone before the first layer is rebuilt.
        tokens * max(logits, 0 if layout.checkpointing == "none" else whole_layer),
    ]
    margin = sum(parts) * (_TENSOR_PARALLEL_MARGIN if layout.tp > 1 else _MARGIN)
    return Memory(*(part / 2**30 for part in (*parts, margin)))
