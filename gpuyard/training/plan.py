"""A whole training configuration, with the reason for each choice."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from gpuyard.errors import InputError
from gpuyard.training.forecast import Forecast, forecast
from gpuyard.training.memory import Parallelism, estimate
from gpuyard.training.search import Request, best_layout, divisors, smallest_pool

PRECISIONS = ("bf16", "fp8", "mxfp8")
_USUAL_BATCH_TOKENS = 2**22
# The parameter count above which AWS's Blackwell guide treats a model as large.
_LARGE_MODEL = 14e9


@dataclass(frozen=True)
class Plan:
    request: Request
    layout: Parallelism
    accumulation: int
    precision: str
    reasons: dict[str, str]
    """The reason for each choice, by the setting's name."""
    tokens: int | None = None

    @property
    def fits(self) -> bool:
        return self.request.fits(self.layout)

    @property
    def data_parallel(self) -> int:
        return self.request.gpus // (self.layout.tp * self.layout.cp)

    @property
    def nodes_per_tp_group(self) -> int:
        """How many neighbouring nodes must share NVLink."""
        return math.ceil(self.layout.tp / self.request.gpu.per_node)

    @property
    def global_batch(self) -> int:
        return self.layout.local_batch * self.accumulation * self.data_parallel

    @property
    def forecast(self) -> Forecast | None:
        return forecast(self.request, self.precision, self.tokens) if self.tokens and self.fits else None

    @property
    def settings(self) -> dict[str, Any]:
        """What the training script must apply."""
        return {
            "sequence": self.request.sequence,
            **asdict(self.layout),
            "replicas": self.data_parallel // self.layout.shard,
            "gradient_accumulation": self.accumulation,
            "global_batch": self.global_batch,
            "precision": self.precision,
            "steps": self.tokens and math.ceil(self.tokens / (self.global_batch * self.request.sequence)),
        }

    @property
    def variables(self) -> dict[str, str]:
        """The settings as GPUYARD_* environment variables for the training script."""
        given = {name: int(value) if isinstance(value, bool) else value for name, value in self.settings.items()}
        given["memory_gib"] = round(self.request.gib(self.layout), 1)
        return {f"GPUYARD_{name.upper()}": str(value) for name, value in given.items() if value is not None}

    def as_json(self) -> dict[str, Any]:
        request = self.request
        memory = estimate(request.model, request.sequence, self.layout)
        return {
            "fits": self.fits,
            "model": request.model.name,
            "parameters": request.model.parameters,
            "gpu": request.gpu.name,
            "nodes": request.nodes,
            "smallest_nodes": None if self.fits else smallest_pool(request),
            "memory_gib": round(sum(memory), 2),
            "memory_parts_gib": {part: round(gib, 2) for part, gib in memory._asdict().items()},
            "usable_gib": request.gpu.usable_gib,
            "budget_gib": round(request.budget_gib, 2),
            **self.settings,
            "reasons": self.reasons,
            "forecast": self.forecast and self.forecast._asdict(),
        }


def make_plan(request: Request, tokens: int | None = None) -> Plan:
    layout = best_layout(request)
    precision, why_precision = _precision(request)
    ranks = request.gpus // (layout.tp * layout.cp)
    usual = 2 ** max(0, round(math.log2(_USUAL_BATCH_TOKENS / request.sequence / ranks)))
    share = max(1, round(request.global_batch / ranks)) if request.global_batch else usual
    if not request.local_batch:
        fitting = [size for size in divisors(share) if request.fits(replace(layout, local_batch=size))]
        layout = replace(layout, local_batch=max(fitting, default=1))
    plan = Plan(request, layout, max(1, round(share / layout.local_batch)), precision, {}, tokens)
    reasons = {**_reasons(plan), "precision": why_precision}
    pinned = {choice: "Pinned." for choice in reasons if getattr(request, choice, None)}
    return replace(plan, reasons=reasons | pinned)


def _precision(request: Request) -> tuple[str, str]:
    model, gpu = request.model, request.gpu
    if request.precision == "mxfp8" and not gpu.has_mxfp8:
        raise InputError(f"--precision: mxfp8 needs Blackwell, and {gpu.name} is older. Use fp8 or bf16.")
    if request.precision:
        return request.precision, ""
    if any(width % 32 for width in (model.hidden, model.ffn, model.kv_width)):
        return "bf16", "The model's widths are not multiples of 32, which 8-bit kernels want."
    if model.parameters > _LARGE_MODEL and gpu.has_mxfp8:
        return "mxfp8", "About as fast as FP8, and its finer scales keep large models accurate. It saves no memory."
    return "fp8", "Faster than BF16, if the script supports it. It saves no memory."


def _reasons(plan: Plan) -> dict[str, str]:
    request, layout = plan.request, plan.layout
    group, target = layout.shard * layout.cp * layout.tp, request.global_batch
    batch = f"{plan.global_batch} sequences a step, with data parallelism of {plan.data_parallel}"
    if target is None:
        batch += f": {plan.global_batch * request.sequence / 1e6:.1f}M tokens"
    elif target != plan.global_batch:
        batch += f": the nearest to {target} that the ranks can share"
    reasons = {
        "local_batch": "The largest that fits and divides a rank's share of the global batch.",
        "gradient_accumulation": f"{batch}.",
        "checkpointing": "Everything fits, so nothing is computed twice."
        if layout.checkpointing == "none"
        else "The least recomputation that fits.",
        "shard": "FSDP over every GPU."
        if group == request.gpus
        else f"Hybrid: each group of {group} GPUs holds a copy, which keeps most traffic close.",
        "cp": "Not needed." if layout.cp == 1 else "A whole sequence does not fit on one GPU.",
        "tp": "Not needed."
        if layout.tp == 1
        else "Splitting the sequence alone does not fit, so layers are split too.",
    }
    nearest = dict.fromkeys(reasons.keys() - {"gradient_accumulation"}, "The nearest to fitting.")
    return reasons if plan.fits else reasons | nearest
