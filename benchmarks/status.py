"""`gpuyard status` on a large and crowded cluster, against kubectl fetching the same objects."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.gate import pool_of_machines, pool_spec
from benchmarks.measuring import GPUYARD, Row, medians, usage_of
from gpuyard.kube.client import Kube
from gpuyard.rehearsal.tools import tools_folder
from gpuyard.validation.gate import validate

_NODES, _PODS = 1024, 20_000


def against_kubectl() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, pool_of_machines(_NODES) as (kubeconfig, names):
        kube, file = Kube(kubeconfig), Path(folder, "kubeconfig")
        file.write_text(kubeconfig)
        if validate(kube, pool_spec(_NODES), log_folder=Path(folder)).status != "passed":
            raise SystemExit("The pool did not pass.")

        def start_pod(number: int) -> None:
            """One pod on each node has its GPUs."""
            limits = {"nvidia.com/gpu": "8"} if number < _NODES else {}
            container = {"name": "main", "image": "registry.example.com/work:1", "resources": {"limits": limits}}
            spec = {"nodeName": names[number % _NODES], "containers": [container]}
            kube.create("/api/v1/namespaces/default/pods", {"metadata": {"name": f"work-{number}"}, "spec": spec})

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(start_pod, range(_PODS)))
        flag, kubectl = f"--kubeconfig={file}", tools_folder() / "kubectl"
        (theirs, _), (ours, _) = medians(
            3,
            lambda: usage_of(kubectl, flag, f"--cache-dir={folder}", "get", "nodes,pods", "-A", "-o", "json"),
            lambda: usage_of(GPUYARD, "status", flag),
        )
    what = f"`gpuyard status` on {_NODES:,} nodes with {_PODS:,} pods, against `kubectl get nodes,pods -A -o json`"
    yield Row(what, f"{ours:.1f} and {theirs:.1f} s", ours / theirs, 1)
