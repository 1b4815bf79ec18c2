"""What a verdict costs on a small simulated pool: its pods when healthy, and its time when a fault is final."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.measuring import Row
from gpuyard.fabric.mounts import Mount
from gpuyard.kube.client import Object
from gpuyard.kube.watching import Watcher
from gpuyard.labels import GATE_NAMESPACE, GPU_TOLERATION
from gpuyard.rehearsal.cluster.backend import KubernetesBackend
from gpuyard.rehearsal.cluster.charts import Release
from gpuyard.rehearsal.cluster.control_plane import control_plane
from gpuyard.rehearsal.cluster.kubelet import pod_status, running_kubelet
from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.tools import tools_folder
from gpuyard.validation.gate import validate
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from tests.validation.pools import TEST_POD, Pool, eventually

_NODES = 3
_DEFAULTS = {name: GateSpec.model_fields[name].default for name in ("timeout_seconds", "node_wait_seconds")}
_RUNNING = pod_status(TEST_POD, "Running", {"running": {}})
_NO_IMAGE = pod_status(TEST_POD, "Pending", {"waiting": {"reason": "ImagePullBackOff"}})
_NO_MEMORY = pod_status(TEST_POD, "Failed", {"terminated": {"exitCode": 137, "reason": "OOMKilled"}})
_SHARED = Mount(name="shared", path="/shared", csi={"driver": "fsx.csi.aws.com"})


class _Case(NamedTuple):
    code: str
    """The reason that the verdict must give."""
    fault: str = ""
    """Planted on the last node."""
    settings: Mapping[str, Any] = {}
    pod_status: Object | None = None
    before: Callable[[Pool], object] = lambda _: None
    during: Callable[[Pool], object] | None = None


def _patch(pool: Pool, **parts: Object) -> None:
    path = f"/api/v1/nodes/{pool.machines[-1].name}{'/status' if 'status' in parts else ''}"
    pool.kube.send("PATCH", path, parts, fieldManager="kubectl")


def _report(pool: Pool, **conditions: str) -> None:
    states = {"Ready": "True"} | conditions
    _patch(pool, status={"conditions": [{"type": kind, "status": state} for kind, state in states.items()]})


def _delete_job(pool: Pool) -> None:
    pool.kube.delete(f"/apis/batch/v1/namespaces/{GATE_NAMESPACE}/jobs", labelSelector=f"gpuyard/pool={pool.name}")


_CASES = (
    _Case("slow-in-node", "slow-node"),
    _Case("slow-fabric", "half-fabric"),
    _Case("gpu-memory-failed", "bad-gpu"),
    *(_Case(name, name) for name in ("gpu-needs-reset", "wrong-values", "tcp-fallback", "gpudirect-off")),
    *(_Case(name, name) for name in ("missing-adapter", "missing-gpu", "no-pod-address")),
    _Case("fabric-manager", "fabric-manager", {"checks": ["gpu-operator-health"]}),
    _Case("mount-failed", "no-mount", {"mounts": [_SHARED]}),
    _Case("fabric-devices", settings={"devices_per_node": 9}),
    _Case("extra-node", settings={"nodes": _NODES - 1}),
    _Case("check-failed", settings={"constraints": {"OS.sysctl./proc/sys/kernel/osrelease": ">= 99"}}),
    _Case("image-pull", pod_status=_NO_IMAGE),
    _Case("oom", pod_status=_NO_MEMORY),
    _Case("node-cordoned", before=partial(_patch, spec={"unschedulable": True})),
    _Case("unschedulable", before=partial(_patch, spec={"taints": [{"key": "other", "effect": "NoSchedule"}]})),
    _Case("disk-pressure", before=partial(_report, DiskPressure="True")),
    _Case("node-condition", before=partial(_report, AcceleratedHardwareReady="False")),
    _Case("node-not-ready", pod_status=_RUNNING, during=partial(_report, Ready="Unknown")),
    _Case("node-lost", pod_status=_RUNNING, during=lambda pool: pool.kubelet.remove(pool.machines[-1].name)),
    _Case("job-deleted", pod_status=_RUNNING, during=_delete_job),
)


def verdicts(meanwhile: Iterable[Row] = ()) -> Iterator[Row]:
    """`meanwhile` is another benchmark, run while the slower gates only wait out their patience."""
    with _cluster() as new_pool:
        yield _pods_when_healthy(new_pool())
        pools = [new_pool().add(_NODES - 1).add(faults=filter(None, [case.fault])) for case in _CASES]
        for pool, case in zip(pools, _CASES, strict=True):
            _prepare(pool, case)
        with ThreadPoolExecutor(len(_CASES)) as gates:
            running = [gates.submit(_seconds_to_fail, *pair) for pair in zip(pools, _CASES, strict=True)]
            list(islice(as_completed(running), len(_CASES) // 3))
            others = list(meanwhile)
            times = [gate.result() for gate in running]
    worst, code = max(zip(times, (case.code for case in _CASES), strict=True))
    timeout = _DEFAULTS["timeout_seconds"]
    what = f"Time to a verdict on the slowest of {len(_CASES)} final faults, against the gate's timeout"
    yield Row(what, f"{worst:.0f} s for `{code}`, and {timeout:g} s", worst / timeout, 0.05)
    yield from others


@contextmanager
def _cluster() -> Iterator[Callable[[], Pool]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        control_plane(tools_folder(), Path(folder, "plane")) as plane,
        running_kubelet(plane) as kubelet,
    ):
        kubelet.join(Machine("system"))
        kubelet.kube.create("/api/v1/namespaces", {"metadata": {"name": "gpu-operator"}})
        helm, values = KubernetesBackend(plane), {"tolerations": [GPU_TOLERATION]}
        helm.install(Release("gpu-operator", "gpu-operator", "gpu-operator", "v26.7.0", {"driver": {"enabled": False}}))
        helm.install(Release("efa", "kube-system", "aws-efa-k8s-device-plugin", "v0.5.30", values))
        yield partial(Pool, kubelet, Path(folder))


def _validate(pool: Pool, **settings: Any) -> Verdict:
    return validate(pool.kube, pool.spec(**_DEFAULTS, **settings), log_folder=pool.folder)


def _pods_when_healthy(pool: Pool) -> Row:
    """The nodes join while the gate waits, as in an `up`, so the image puller runs too."""
    seen: dict[str, Object] = {}
    with Watcher(pool.kube) as watcher, ThreadPoolExecutor(1) as gate:
        running = gate.submit(_validate, pool, nodes=_NODES)
        eventually(lambda: watcher.items(f"/apis/apps/v1/namespaces/{GATE_NAMESPACE}/daemonsets"))

        def note_pods() -> bool:
            seen.update(
                {pod["metadata"]["uid"]: pod for pod in watcher.items(f"/api/v1/namespaces/{GATE_NAMESPACE}/pods")}
            )
            return running.done()

        note_pods()
        pool.add(_NODES)
        watcher.wait(note_pods, time.monotonic() + _DEFAULTS["timeout_seconds"])
    if (verdict := running.result()).status != "passed":
        raise SystemExit(f"A healthy pool did not pass: {verdict.reasons}")
    pullers, tests = Counter(), Counter()
    for pod in seen.values():
        (pullers if "gpuyard/pull" in pod["metadata"]["labels"] else tests)[pod["spec"].get("nodeName")] += 1
    readings = f"{tests.total()} on {_NODES} nodes, beside {pullers.total()} that only pull the image and take no GPU"
    return Row("Test pods started on each node for a healthy verdict", readings, max(tests.values()), 1, "")


def _prepare(pool: Pool, case: _Case) -> None:
    if case.fault != "no-pod-address":  # Its plugins never start.
        pool.settle()
    if case.pod_status:
        pool.kubelet.test_pod_status_by_pool[pool.name] = case.pod_status
    case.before(pool)


def _seconds_to_fail(pool: Pool, case: _Case) -> float:
    with ThreadPoolExecutor(1) as gate:
        started = time.monotonic()
        running = gate.submit(_validate, pool, **case.settings)
        if case.during:
            eventually(lambda: time.sleep(0.5) or len(pool.test_pods()) == _NODES, 180)
            case.during(pool)
        verdict = running.result()
    if verdict.status != "failed" or case.code not in {item.code for item in verdict.reasons}:
        raise SystemExit(f"The verdict on {case.code} is wrong: {verdict.status}, {verdict.reasons}")
    return time.monotonic() - started
