"""Time and cost for a token budget. Always a range: published runs of one model on one GPU differ threefold."""

from typing import NamedTuple

from gpuyard.clouds.registry import DEFAULT_CLOUD, default_instance_type
from gpuyard.training.search import Request

Range = tuple[float, float]
# As shares of the GPU's dense BF16 peak. They span the published runs.
_SLOWEST, _FASTEST_BF16, _FASTEST_8_BIT = 0.2, 0.6, 0.8


class Forecast(NamedTuple):
    """Each field is a (low, high) range."""

    tokens_per_second_per_gpu: Range
    hours: Range
    dollars: Range | None
    """At EC2's on-demand list price."""


def forecast(request: Request, precision: str, tokens: int) -> Forecast:
    model = request.model
    # The input embedding is a lookup. The second term is attention.
    multiplied = model.layers * model.layer_parameters + model.vocab * model.hidden
    flops = 6 * multiplied + 12 * model.layers * model.heads * model.head_dim * request.sequence
    at_peak = request.gpu.bf16_tflops * 1e12 / flops
    slow, fast = at_peak * _SLOWEST, at_peak * (_FASTEST_BF16 if precision == "bf16" else _FASTEST_8_BIT)
    least, most = (tokens / (speed * request.gpus) / 3600 for speed in (fast, slow))
    hardware = default_instance_type(DEFAULT_CLOUD, request.gpu.name)
    price = hardware.cost_per_hour(request.nodes) if hardware else None
    return Forecast((slow, fast), (least, most), (least * price, most * price) if price else None)
