"""The gate on a large simulated pool and on a tenth of it, against a real control plane."""

import base64
import multiprocessing
import secrets
import tempfile
import time
from collections.abc import Collection, Iterator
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

LARGE, SMALL = 1024, 102
_CONFIG_MAP_LIMIT = 2**20
_LAYERS = [f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2, 3)]


class _Cost(NamedTuple):
    cpu_seconds: float
    requests: int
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
    for label, faults in (("all healthy", set()), ("one slow", {"slow-node"})):
        small, large = _on_new_cluster(SMALL, faults), _on_new_cluster(LARGE, faults)
        yield Row(
            f"The gate's CPU time on {LARGE:,} nodes, against {SMALL}, {label}",
            f"{large.cpu_seconds:.2f} and {small.cpu_seconds:.2f} s",
            large.cpu_seconds / small.cpu_seconds,
            10,
        )
        yield Row("Its API requests", f"{large.requests} and {small.requests}", large.requests / small.requests, 10)
        sizes = ", ".join(f"{name} {size / 1024:.0f} KiB" for name, size in large.stored.items())
        yield Row(
            "Its largest ConfigMap, against the 1 MiB limit", sizes, max(large.stored.values()) / _CONFIG_MAP_LIMIT, 1
        )


def _on_new_cluster(nodes: int, faults: set[str]) -> _Cost:
    with (
        tempfile.TemporaryDirectory() as folder,
        pool_of_machines(nodes, faults) as (kubeconfig, suspects),
        # In a process of its own, so that the simulated nodes' work is not counted as the gate's.
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as gate,
    ):
        return gate.submit(_validate, kubeconfig, nodes, suspects, Path(folder)).result()


@contextmanager
def pool_of_machines(nodes: int, faults: Collection[str] = ()) -> Iterator[tuple[str, list[str]]]:
    """A new cluster's kubeconfig, and the node that has the faults."""
    machines = [_machine(number, set(faults) if number == 0 else set()) for number in range(nodes)]
    with (
        tempfile.TemporaryDirectory() as folder,
        control_plane(tools_folder(), Path(folder, "plane")) as plane,
        running_kubelet(plane) as kubelet,
    ):
        for machine in machines:
            kubelet.join(machine)
        yield plane.kubeconfig, [machine.name for machine in machines if machine.faults]


def _machine(number: int, faults: set[str]) -> Machine:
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
        faults=faults,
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


def _validate(kubeconfig: str, nodes: int, suspects: list[str], logs: Path) -> _Cost:
    kube = CountingKube(kubeconfig)
    started = time.process_time()
    verdict = validate(kube, pool_spec(nodes), log_folder=logs)
    cpu, requests = time.process_time() - started, len(kube.requests)
    status = "failed" if suspects else "passed"
    is_recorded = all(item.code != "not-recorded" for item in verdict.warnings)
    if (verdict.status, verdict.suspects, verdict.quarantined) != (status, suspects, suspects) or not is_recorded:
        raise SystemExit(f"The gate's verdict is wrong: {verdict.status}, {verdict.reasons}, {verdict.warnings}")
    stored = kube.items(f"/api/v1/namespaces/{GATE_NAMESPACE}/configmaps")
    return _Cost(cpu, requests, {name_of(item).removesuffix("-gpu"): _size(item) for item in stored})


def _size(config_map: Object) -> int:
    """As the API server counts it."""
    texts, packed = (config_map.get(part, {}).values() for part in ("data", "binaryData"))
    return sum(len(text.encode()) for text in texts) + sum(len(base64.b64decode(text)) for text in packed)
