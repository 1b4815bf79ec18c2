"""The watch on a large idle pool and on a tenth of it, and how soon it quarantines a node."""

import gc
import multiprocessing
import tempfile
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.gate import CountingKube, pool_of_machines, pool_spec
from benchmarks.measuring import Row
from gpuyard.kube.client import Kube, name_of
from gpuyard.support import clock
from gpuyard.validation.gate import validate
from gpuyard.validation.nodes.quarantine import is_quarantined
from gpuyard.watch.loop import Watch
from gpuyard.watch.notices import Teller

LARGE, SMALL = 1024, 102
_LOOKS_AN_HOUR, _MANY_LOOKS, _FEW_NODES, _INTERVAL = 120, 1000, 8, 5


def watching() -> Iterator[Row]:
    small, large = (_on_passed_pool(nodes, _requests_in_an_hour) for nodes in (SMALL, LARGE))
    yield Row(
        f"The watch's requests in an idle hour on {LARGE:,} nodes, against {SMALL}",
        f"{large} and {small}",
        large / small,
        2,
    )
    early, late = _on_passed_pool(_FEW_NODES, _memory)
    yield Row(
        f"Its memory after {_MANY_LOOKS:,} looks, against after 100",
        f"{late / 1e6:.2f} and {early / 1e6:.2f} MB",
        late / early,
        1.1,
    )
    seconds = _on_passed_pool(_FEW_NODES, _time_to_quarantine)
    yield Row(
        "Time from a fault to its quarantine, against the interval",
        f"{seconds:.1f} and {_INTERVAL} s",
        seconds / _INTERVAL,
        2,
    )


def _on_passed_pool(nodes: int, measure: Callable[[Kube, Watch], Any]) -> Any:
    with (
        pool_of_machines(nodes) as (kubeconfig, _),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(_measured, kubeconfig, nodes, measure).result()


def _measured(kubeconfig: str, nodes: int, measure: Callable[[Kube, Watch], Any]) -> Any:
    def ignore(*_: object) -> None:
        pass

    spec = pool_spec(nodes)
    with tempfile.TemporaryDirectory() as folder:
        if validate(Kube(kubeconfig), spec, log_folder=Path(folder)).status != "passed":
            raise SystemExit("The pool did not pass.")
        watch = Watch([spec], lambda _: False, None, Teller(None, ignore, ignore), ignore, _INTERVAL, Path(folder))
        return measure(CountingKube(kubeconfig), watch)


def _requests_in_an_hour(kube: CountingKube, watch: Watch) -> int:
    began = clock.now()
    for look in range(_LOOKS_AN_HOUR):
        with patch.object(clock, "now", return_value=began + timedelta(hours=look / _LOOKS_AN_HOUR)):
            watch.one_round(kube)
        if watch.views["gpu"].health is None or watch.is_working:
            raise SystemExit("The watch failed to look, or found work on an idle pool.")
    return len(kube.requests)


def _memory(kube: Kube, watch: Watch) -> list[int]:
    tracemalloc.start()
    readings = []
    for looks in (100, _MANY_LOOKS - 100):
        for _ in range(looks):
            watch.one_round(Kube(kube.kubeconfig))
        gc.collect()
        readings.append(tracemalloc.get_traced_memory()[0])
    return readings


def _time_to_quarantine(kube: Kube, watch: Watch) -> float:
    """The fault comes just after a look, which is the worst moment."""
    has_looked = threading.Event()
    watch.after_round = has_looked.set
    threading.Thread(target=watch.forever, args=(lambda: kube,), daemon=True).start()
    has_looked.wait()
    path, began = f"/api/v1/nodes/{name_of(kube.items('/api/v1/nodes')[0])}", time.monotonic()
    xid = {"type": "AcceleratedHardwareReady", "status": "False", "message": "detected XID-64 on the instance"}
    kube.send("PATCH", f"{path}/status", {"status": {"conditions": [{"type": "Ready", "status": "True"}, xid]}})
    while not is_quarantined(kube.send("GET", path)):
        time.sleep(0.1)
    return time.monotonic() - began
