"""One stand-in kubelet for every simulated machine: it starts pods, ends them and serves their logs."""

import json
import logging
import math
import ssl
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from gpuyard.kube.client import KubeError, Object, has_finished, labels_of, name_of
from gpuyard.kube.watching import Watcher
from gpuyard.rehearsal.cluster import nccl
from gpuyard.rehearsal.cluster.charts import PLUGIN_ANNOTATION, advertised
from gpuyard.rehearsal.cluster.control_plane import ControlPlane
from gpuyard.rehearsal.cluster.machine import Machine

_JOB = "batch.kubernetes.io/job-name"
_INDEX = "batch.kubernetes.io/job-completion-index"


class Kubelet:
    def __init__(self, plane: ControlPlane, port: int, logs: dict[str, str]) -> None:
        self.kube = plane.client()
        self.machines: dict[str, Machine] = {}
        self.tests_run = 0
        self.test_pod_status: Object | None = None
        """Given to test pods in place of running them, to stage one that never starts or never ends."""
        self._port, self._logs = port, logs
        self._handled: set[str] = set()
        self._stopped = False

    def join(self, machine: Machine) -> None:
        self.machines[machine.name] = machine
        self.kube.create("/api/v1/nodes", machine.node(self._port))

    def remove(self, name: str) -> None:
        self.machines.pop(name, None)
        self.kube.delete(f"/api/v1/nodes/{name}")

    def run(self, watcher: Watcher) -> None:
        def step() -> bool:
            try:
                self._reconcile(watcher.items("/api/v1/pods"))
            except KubeError as error:
                logging.debug("The simulated kubelet will try again: %s", error)
            return self._stopped

        watcher.wait(step, math.inf)

    def stop(self) -> None:
        self._stopped = True

    def _reconcile(self, pods: list[Object]) -> None:
        tests = defaultdict(list)
        for pod in pods:
            node, uid = pod["spec"].get("nodeName"), pod["metadata"]["uid"]
            if node and (node not in self.machines or "deletionTimestamp" in pod["metadata"]):
                if f"gone {uid}" not in self._handled:
                    self.kube.delete(_path(pod), gracePeriodSeconds="0")
                    self._handled.add(f"gone {uid}")
            elif node and uid not in self._handled and not has_finished(pod):
                if any("all_reduce_perf" in word for word in pod["spec"]["containers"][0].get("command", [])):
                    tests[labels_of(pod).get(_JOB)].append(pod)
                else:
                    self._start(pod, self.machines[node])
        for members in tests.values():
            self._run_test(sorted(members, key=lambda pod: int(labels_of(pod)[_INDEX])))

    def _start(self, pod: Object, machine: Machine) -> None:
        plugin = pod["metadata"].get("annotations", {}).get(PLUGIN_ANNOTATION)
        machine.has_gib |= any("nccl-plugin-gib:" in item["image"] for item in pod["spec"].get("initContainers", []))
        resources = advertised(json.loads(plugin), machine) if plugin else {}
        if resources:
            status = {"status": {"capacity": resources, "allocatable": resources}}
            self.kube.send("PATCH", f"/api/v1/nodes/{machine.name}/status", status)
        self._set_status(pod, pod_status(pod, "Running", {"running": {}}, ready=resources is not None))

    def _run_test(self, pods: list[Object]) -> None:
        if self.test_pod_status:
            for pod in pods:
                self._set_status(pod, self.test_pod_status)
            return
        spec, namespace = pods[0]["spec"], pods[0]["metadata"]["namespace"]
        container = spec["containers"][0]
        env = {entry["name"]: entry.get("value") for entry in container["env"]}
        if len(pods) < int(env["GPUYARD_NODES"]):
            return
        limits, words = container["resources"]["limits"], container["command"]
        machines = [self.machines[pod["spec"]["nodeName"]] for pod in pods]
        outcomes = nccl.all_reduce(
            machines,
            [pod["spec"]["hostname"] for pod in pods],
            int(limits["nvidia.com/gpu"]),
            int(words[words.index("-e") + 1]),
            has_devices=all(machine.reaches_fabric(pods[0]) for machine in machines),
            slow_leaves=frozenset(item.leaf for item in list(self.machines.values()) if "slow-switch" in item.faults),
        )
        service = self.kube.get(f"/api/v1/namespaces/{namespace}/services/{spec.get('subdomain', '-')}")
        if not (service and service["spec"]["selector"].items() <= labels_of(pods[0]).items()):
            outcomes = [nccl.Outcome(1, "ssh: Could not resolve hostname\n")] * len(pods)
        self.tests_run += 1
        for pod, (code, log) in zip(pods, outcomes, strict=True):
            self._logs[f"/containerLogs/{namespace}/{name_of(pod)}/{container['name']}"] = log
            ended = {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed"}}
            self._set_status(pod, pod_status(pod, "Failed" if code else "Succeeded", ended))

    def _set_status(self, pod: Object, status: Object) -> None:
        self._handled.add(pod["metadata"]["uid"])
        self.kube.send("PATCH", f"{_path(pod)}/status", {"status": status})


def pod_status(pod: Object, phase: str, state: Object, *, ready: bool = False) -> Object:
    return {
        "phase": phase,
        "conditions": [{"type": "Ready", "status": str(ready)}],
        "containerStatuses": [
            {"name": container["name"], "ready": ready, "state": state} for container in pod["spec"]["containers"]
        ],
    }


def _path(pod: Object) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{name_of(pod)}"


@contextmanager
def running_kubelet(plane: ControlPlane) -> Iterator[Kubelet]:
    logs: dict[str, str] = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = logs.get(urlsplit(self.path).path, "").encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(plane.certificate, plane.key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.socket.listen(64)
        kubelet = Kubelet(plane, server.server_port, logs)
        with Watcher(kubelet.kube) as watcher:
            threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
            threading.Thread(target=kubelet.run, args=(watcher,), daemon=True).start()
            try:
                yield kubelet
            finally:
                kubelet.stop()
                server.shutdown()
