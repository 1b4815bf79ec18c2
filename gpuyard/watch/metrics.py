"""What the watch has seen, for Prometheus."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpuyard.validation.health import NodeHealth
from gpuyard.validation.model.verdict import Status
from gpuyard.validation.nodes.quarantine import is_quarantined, marks_of, takes_jobs
from gpuyard.watch.glance import PoolView

_STATES = ("healthy", "quarantined", "unhealthy", "untested", "missing")
_GAUGES = {
    "nodes": "Nodes by state.",
    "verdict": "1 for the pool's present verdict, and 0 for the others.",
    "busbw_bytes_per_second": "The bus bandwidth of the pool's standing all-reduce.",
    "repair_stopped": "1 while a faulty node needs a person.",
    "look_failing": "1 while the watch's tests or repairs end in an error.",
    "held_nodes": "Nodes that take no job until they have passed.",
    "gpus_in_use": "GPUs that jobs hold.",
    "idle_gpus": "GPUs that could take a job, and that no job holds.",
    "gpu_dollars_per_hour": "The on-demand list price of one GPU.",
    "reservation_end_timestamp_seconds": "When the pool's reservation ends.",
}
Sample = tuple[str, dict[str, str], float]


class WatchMetrics(Collector):
    def __init__(self, views: Callable[[], Mapping[str, PoolView]], gpu_prices: Mapping[str, float | None]) -> None:
        self._views, self._prices = views, gpu_prices
        self.looked_at = 0.0

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("gpuyard_last_look_timestamp_seconds", "The last look at every pool.", self.looked_at)
        gauges = {name: GaugeMetricFamily(f"gpuyard_{name}", meaning) for name, meaning in _GAUGES.items()}
        repairs = CounterMetricFamily("gpuyard_repairs", "Repairs on record.", labels=["pool", "action"])
        for pool, view in list(self._views().items()):
            for name, labels, value in _samples(view, self._prices.get(pool)):
                gauges[name].add_sample(f"gpuyard_{name}", {"pool": pool, **labels}, value)
            for action in ("reboot", "replace"):
                repairs.add_metric([pool, action], sum(repair.action == action for repair in view.repairs))
        yield from [*gauges.values(), repairs]


def _samples(view: PoolView, gpu_price: float | None) -> Iterator[Sample]:
    if (health := view.health) is None:
        return
    spec, verdict, states = health.spec, health.verdict, Counter(map(_state, health.nodes.values()))
    states["missing"] = (spec.nodes - len(health.nodes)) * ("missing-node" in verdict.codes)
    yield from (("nodes", {"state": state}, max(0, states[state])) for state in _STATES)
    for status in get_args(Status):
        yield "verdict", {"status": status, "simulated": str(spec.simulated).lower()}, verdict.status == status
    if verdict.busbw:
        yield "busbw_bytes_per_second", {"simulated": str(spec.simulated).lower()}, verdict.busbw * 1e9
    yield "repair_stopped", {}, view.is_repair_stopped
    yield "look_failing", {}, view.is_look_failing
    marks = {name: marks_of(node) for name, node in health.objects.items()}
    held = ("untested" in own or ("roll" in own and name not in view.busy_nodes) for name, own in marks.items())
    yield "held_nodes", {}, sum(held)
    yield from (("gpus_in_use", {"namespace": name}, gpus) for name, gpus in view.gpus_by_namespace.items())
    usable = sum(takes_jobs(own.node) or name in view.busy_nodes for name, own in health.nodes.items())
    yield "idle_gpus", {}, max(0, usable * spec.gpus_per_node - view.gpus_by_namespace.total())
    if gpu_price is not None:
        yield "gpu_dollars_per_hour", {}, gpu_price
    if view.reservation_ends_at:
        yield "reservation_end_timestamp_seconds", {}, view.reservation_ends_at.timestamp()


def _state(own: NodeHealth) -> str:
    if own.suspect or is_quarantined(own.node):
        return "quarantined"
    return "untested" if not own.has_passed else "unhealthy" if own.faults else "healthy"
