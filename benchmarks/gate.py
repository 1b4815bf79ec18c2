"""The gate on a large simulated pool and on a tenth of it, against a real control plane."""

import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measuring import Row, medians
from gpuyard.kube.client import Kube
from gpuyard.labels import POOL_LABEL
from gpuyard.rehearsal.cluster.control_plane import control_plane
from gpuyard.rehearsal.cluster.kubelet import running_kubelet
from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.tools import tools_folder
from gpuyard.stacks.eks.fabric import EFA
from gpuyard.validation.gate import validate
from gpuyard.validation.spec import GateSpec, Published, Threshold


class _CountingKube(Kube):
    def __init__(self, kubeconfig: str) -> None:
        super().__init__(kubeconfig)
        self.requests: list[str] = []

    def open(self, method: str, *arguments: Any, **query: Any) -> Any:
        self.requests.append(method)
        return super().open(method, *arguments, **query)


def scaling() -> Iterator[Row]:
    for label, faults in (("all healthy", set()), ("one slow", {"slow-node"})):
        large, small = medians(3, partial(_on_new_cluster, 256, faults), partial(_on_new_cluster, 26, faults))
        names = f"The gate's CPU time on 256 nodes, against 26, {label}", "Its elapsed time", "Its API requests"
        for name, unit, most, least in zip(names, (" s", " s", ""), large, small, strict=True):
            yield Row(name, f"{round(most, 2):g} and {round(least, 2):g}{unit}", most / least, 10)


def _on_new_cluster(nodes: int, faults: set[str]) -> tuple[float, float, int]:
    with (
        tempfile.TemporaryDirectory() as folder,
        control_plane(tools_folder(), Path(folder, "plane")) as plane,
        running_kubelet(plane) as kubelet,
        # In a process of its own, so that the simulated nodes' work is not counted as the gate's.
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as gate,
    ):
        ready = {"gpus": 8, "fabric_devices": 8, "has_device_plugin": True, "device_resource": EFA.device_resource}
        for number in range(nodes):
            own = faults if number == 0 else set()
            kubelet.join(Machine(f"node-{number:03}", labels={POOL_LABEL: "gpu"}, faults=own, **ready))
        return gate.submit(_validate, plane.kubeconfig, nodes, ["node-000"] if faults else [], Path(folder)).result()


def _validate(kubeconfig: str, nodes: int, suspects: list[str], logs: Path) -> tuple[float, float, int]:
    spec = GateSpec(
        pool="gpu",
        selector={POOL_LABEL: "gpu"},
        nodes=nodes,
        gpus_per_node=8,
        devices_per_node=8,
        fabric=EFA,
        threshold=Threshold(busbw=350, source="the benchmark"),
        published=Published(pair=684, ring=377),
        simulated=True,
    )
    kube = _CountingKube(kubeconfig)
    cpu, clock = time.process_time(), time.perf_counter()
    verdict = validate(kube, spec, log_folder=logs)
    if (verdict.status, verdict.suspects) != ("failed" if suspects else "passed", suspects):
        raise SystemExit(f"The gate's verdict is wrong: {verdict.status}, {verdict.reasons}")
    return time.process_time() - cpu, time.perf_counter() - clock, len(kube.requests)
