"""Apply the plan to a model: precision, recomputation, compilation and FSDP2, which must come in that order."""

from typing import Any

import torch
from llama import Llama
from plan import Plan
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils.checkpoint import CheckpointPolicy, create_selective_checkpoint_contexts

aten = torch.ops.aten
MATMULS = (aten.mm.default, aten._scaled_mm.default)
ATTENTION = (
    aten._scaled_dot_product_flash_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
    aten._scaled_dot_product_efficient_attention.default,
)


def selective_op() -> Any:
    """Keep attention's output and every second matmul's, as the estimate assumes."""
    matmuls = {False: 0, True: 0}

    def policy(context: Any, op: Any, *_args: Any, **_kwargs: Any) -> CheckpointPolicy:
        matmuls[context.is_recompute] += op in MATMULS
        keep = op in ATTENTION or (op in MATMULS and matmuls[context.is_recompute] % 2)
        return CheckpointPolicy.MUST_SAVE if keep else CheckpointPolicy.PREFER_RECOMPUTE

    return create_selective_checkpoint_contexts(policy)


def build(config: dict[str, Any], plan: Plan, device: torch.device) -> Llama:
    """With random weights. No rank ever holds the whole model."""
    with torch.device("meta"):
        model = Llama(config)
    if plan.precision == "fp8":
        from torchao.float8 import convert_to_float8_training

        convert_to_float8_training(model.layers)
    mesh = init_device_mesh(device.type, (plan.replicas, plan.shard), mesh_dim_names=("replica", "shard"))
    # In BF16, the rotary angles that each layer is given could not tell far positions apart.
    precision = MixedPrecisionPolicy(torch.bfloat16, reduce_dtype=torch.float32, cast_forward_inputs=False)
    fsdp = {"mesh": mesh, "mp_policy": precision}
    for index, layer in enumerate(model.layers):
        if plan.checkpointing == "selective-op":
            layer = checkpoint_wrapper(layer, context_fn=selective_op)
        elif plan.checkpointing == "full" or (plan.checkpointing == "every-2nd-layer" and index % 2 == 0):
            layer = checkpoint_wrapper(layer)
        if not plan.eager:
            layer.compile()
        model.layers[index] = fully_shard(layer, **fsdp)
    if model.head:
        fully_shard(model.embedding, **fsdp)
    fully_shard(model, **fsdp).to_empty(device=device)

    # Shards must differ, and replicas must not.
    torch.manual_seed(mesh.get_local_rank("shard"))
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim == 1:
                weight.to_local().fill_(1)
            else:
                weight.to_local().normal_(std=0.02)
    return model
