"""The gate on a large simulated pool and on a tenth of it, against a real control plane."""

import base64
import multiprocessing
import secrets
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measuring import Row
from gpuyard import INSTANCE_TYPES
from gpuyard.kube.client import Kube, Object, name_of
from gpuyard.labels import GATE_NAMESPACE, POOL_LABEL
from gpuyard.rehearsal.cluster.control_plane import control_plane
from gpuyard.rehearsal.cluster.kubelet import running_kubelet
from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.tools import tools_folder
from gpuyard.stacks.eks.fabric import EFA
from gpuyard.validation.gate import validate
from gpuyard.validation.model.spec import GateSpec, Hardware, Published, Threshold

LARGE, SMALL = 4096, 410
_CONFIG_MAP_LIMIT = 2**20
_LAYERS = [f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2, 3)]


class _Cost(NamedTuple):
    cpu_seconds: float
    requests: int
    megabytes: float
    stored: dict[str, int]
    """The bytes in each ConfigMap."""


class CountingKube(Kube):
    def __init__(self, kubeconfig: str) -> None:
        super().__init__(kubeconfig)
        self.requests: list[str] = []

    def open(self, method: str, *arguments: Any, **query: Any) -> Any:
        self.requests.append(method)
        return super().open(method, *arguments, **query)


def scaling() -> Iterator[Row]:
    runs = zip(("", "half of "), _on_new_cluster(SMALL), _on_new_cluster(LARGE), strict=True)
    for label, small, large in runs:
        yield Row(
            f"The gate's CPU time on {label}{LARGE:,} nodes, against {label}{SMALL}",
            f"{large.cpu_seconds:.2f} and {small.cpu_seconds:.2f} s",
            large.cpu_seconds / small.cpu_seconds,
            10,
        )
        yield Row("Its API requests", f"{large.requests} and {small.requests}", large.requests / small.requests, 10)
        readings = f"{large.megabytes:.0f} and {small.megabytes:.0f} MB"
        yield Row("Its peak memory", readings, large.megabytes / small.megabytes, 10)
        sizes = ", ".join(f"{name} {size / 1024:.0f} KiB" for name, size in large.stored.items())
        yield Row(
            "Its largest ConfigMap, against the 1 MiB limit", sizes, max(large.stored.values()) / _CONFIG_MAP_LIMIT, 1
        )


def _on_new_cluster(nodes: int) -> list[_Cost]:
    """A run on the whole pool, and then one on half of its nodes."""
    with (
        tempfile.TemporaryDirectory() as folder,
        pool_of_machines(nodes) as (kubeconfig, names),
        # Each in a process of its own, so that the simulated nodes' work is not counted as the gate's.
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as gate,
    ):
        return [gate.submit(_validate, kubeconfig, nodes, only, Path(folder)).result() for only in ([], names[::2])]


@contextmanager
def pool_of_machines(nodes: int) -> Iterator[tuple[str, list[str]]]:
    """A new cluster's kubeconfig, and its nodes' names."""
    machines = list(map(_machine, range(nodes)))
    with (
        tempfile.TemporaryDirectory() as folder,
        control_plane(tools_folder(), Path(folder, "plane")) as plane,
        running_kubelet(plane) as kubelet,
    ):
        for machine in machines:
            kubelet.join(machine)
        yield plane.kubeconfig, [machine.name for machine in machines]


def _machine(number: int) -> Machine:
    """Its names are as long as AWS's get, and its ids are random, so that they compress no better than real ones."""
    machine = Machine(
        f"ip-172-131-{100 + number // 150}-{100 + number % 150}.ap-southeast-2.compute.internal",
        f"aws:///ap-southeast-2a/i-0{secrets.token_hex(8)}",
        {POOL_LABEL: "gpu"},
        gpus=8,
        fabric_devices=8,
        has_device_plugin=True,
        device_resource=EFA.device_resource,
        os_image="Amazon Linux 2023.9.20251208",
        kernel="6.12.58-82.121.amzn2023.x86_64",
    )
    machine.place(_LAYERS, number)
    return machine


def pool_spec(nodes: int) -> GateSpec:
    return GateSpec(
        pool="gpu",
        selector={POOL_LABEL: "gpu"},
        nodes=nodes,
        gpus_per_node=8,
        devices_per_node=8,
        fabric=EFA,
        threshold=Threshold(busbw=350, source="the benchmark"),
        published=Published(pair=684, ring=377),
        hardware=Hardware.of(INSTANCE_TYPES["p6-b200.48xlarge"]),
        simulated=True,
        quarantines=True,
    )


def _validate(kubeconfig: str, nodes: int, only: list[str], logs: Path) -> _Cost:
    kube, spec = CountingKube(kubeconfig), pool_spec(nodes)
    started = time.process_time()
    verdict = validate(kube, spec.narrowed_to(only) if only else spec, log_folder=logs, own_spec=spec)
    cpu, requests = time.process_time() - started, len(kube.requests)
    # getrusage would give the parent's peak, which a child inherits.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    if verdict.status != "passed" or any(item.code == "not-recorded" for item in verdict.warnings):
        raise SystemExit(f"The gate's verdict is wrong: {verdict.status}, {verdict.reasons}, {verdict.warnings}")
    stored = kube.items(f"/api/v1/namespaces/{GATE_NAMESPACE}/configmaps")
    sizes = {name_of(item).removesuffix("-gpu"): _size(item) for item in stored}
    return _Cost(cpu, requests, int(peak.split()[1]) * 1024 / 1e6, sizes)


def _size(config_map: Object) -> int:
    """As the API server counts it."""
    texts, packed = (config_map.get(part, {}).values() for part in ("data", "binaryData"))
    return sum(len(text.encode()) for text in texts) + sum(len(base64.b64decode(text)) for text in packed)
