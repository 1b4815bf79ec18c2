"""One stand-in kubelet for every simulated machine: it starts pods, ends them and serves their logs."""

import json
import logging
import math
import re
import ssl
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from gpuyard.kube.client import KubeError, Object, has_finished, is_ready, labels_of, name_of
from gpuyard.kube.watching import Watcher
from gpuyard.labels import GATE_NAMESPACE, POOL_LABEL
from gpuyard.rehearsal.cluster import dra_driver, nccl, slinky
from gpuyard.rehearsal.cluster.charts import PLUGIN_ANNOTATION, advertised
from gpuyard.rehearsal.cluster.control_plane import ControlPlane
from gpuyard.rehearsal.cluster.local_pod import LocalPod
from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.cluster.pod_output import checks_output, dcgm_output
from gpuyard.support.timestamps import rfc3339
from gpuyard.watch.manifests import NAMESPACE as WATCH_NAMESPACE

_JOB = "batch.kubernetes.io/job-name"
_JOB_FINALIZER = "batch.kubernetes.io/job-tracking"
_INDEX = "batch.kubernetes.io/job-completion-index"


class Kubelet:
    def __init__(self, plane: ControlPlane, port: int, logs: dict[str, str | None]) -> None:
        self.kube = plane.client()
        self.machines: dict[str, Machine] = {}
        self.tests_run = 0
        self.test_pod_status: Object | None = None
        """If set, test pods get this status and do not run. It simulates a pod that never starts or never ends."""
        self.test_pod_status_by_pool: dict[str, Object] = {}
        """Overrides `test_pod_status` for each pool, when pools are tested side by side."""
        self.slurm_jobs: set[str] = set()
        """The nodes whose Slurm workers are running a job."""
        self.retry_seconds: float = 20
        """How long the second pull takes on a node with the fault pull-retry."""
        self.cloud_variables: list[Callable[[Object], dict[str, str]]] = []
        """Each gives the variables that a cloud would add to a pod."""
        self.local_pods: dict[str, LocalPod] = {}
        """By uid, the pods whose commands really run."""
        self._policy_state, self._plane = "ready", plane
        self._port, self._logs = port, logs
        self._handled: set[str] = set()
        self._stopped = self._has_dra_driver = False

    def join(self, machine: Machine) -> None:
        self.machines[machine.name] = machine
        self.kube.create("/api/v1/nodes", machine.node(self._port))

    def restart(self, machine: Machine) -> None:
        """Reboot the machine. It keeps its instance and its GPUs, and the GPUs are reset."""
        machine.boot_id = str(uuid.uuid4())
        machine.faults -= {"gpu-needs-reset", "nvls-broken"}
        status = {key: machine.node(self._port)["status"][key] for key in ("nodeInfo", "conditions")}
        self.kube.send("PATCH", f"/api/v1/nodes/{machine.name}/status", {"status": status})

    def remove(self, name: str) -> None:
        self.machines.pop(name, None)
        self.kube.delete(f"/api/v1/nodes/{name}")
        if self._has_dra_driver:
            dra_driver.withdraw_channel(self.kube, name)

    def run(self, watcher: Watcher) -> None:
        def step() -> bool:
            try:
                self._reconcile(pods := watcher.items("/api/v1/pods"))
                slinky.reconcile(self.kube, watcher, pods, self.slurm_jobs)
                self._report_cluster_policy(pods)
                if self._has_dra_driver:
                    dra_driver.reconcile(self.kube, watcher)
            except KubeError as error:
                logging.debug("The simulated kubelet will try again: %s", error)
            return self._stopped

        watcher.wait(step, math.inf)

    def stop(self) -> None:
        self._stopped = True
        for running in list(self.local_pods.values()):
            running.stop()

    def _reconcile(self, pods: list[Object]) -> None:
        tests = defaultdict(list)
        alive = {pod["metadata"]["uid"] for pod in pods if "deletionTimestamp" not in pod["metadata"]}
        for uid in self.local_pods.keys() - alive:
            self.local_pods.pop(uid).stop()
        for pod in pods:
            node, uid = pod["spec"].get("nodeName"), pod["metadata"]["uid"]
            if node and (node not in self.machines or "deletionTimestamp" in pod["metadata"]):
                if f"gone {uid}" not in self._handled:
                    if node in self.machines and pod["metadata"].get("finalizers") == [_JOB_FINALIZER]:
                        # A kubelet reports the end of a pod that it stops. Until then, a Job may keep that pod.
                        self.kube.send("PATCH", f"{_path(pod)}/status", {"status": {"phase": "Failed"}})
                    self.kube.delete(_path(pod), gracePeriodSeconds="0")
                    self._handled.add(f"gone {uid}")
            elif node and uid not in self._handled and not has_finished(pod):
                command = " ".join(pod["spec"]["containers"][0].get("command", []))
                volumes = pod["spec"].get("volumes", [])
                claims = [
                    item["persistentVolumeClaim"]["claimName"] for item in volumes if "persistentVolumeClaim" in item
                ]
                if "no-pod-address" in self.machines[node].faults and not pod["spec"].get("hostNetwork"):
                    said = "Failed to create pod sandbox: add cmd: failed to assign an IP address to container"
                    self._keep_pending(pod, "FailedCreatePodSandBox", said)
                elif "no-mount" in self.machines[node].faults and claims:
                    said = f'MountVolume.SetUp failed for volume "{claims[0]}": mount failed: No such device'
                    self._keep_pending(pod, "FailedMount", said)
                elif "pull-retry" in self.machines[node].faults and pod["metadata"]["namespace"] == GATE_NAMESPACE:
                    self._pull_twice(pod, self.machines[node])
                elif pod["metadata"]["namespace"] == WATCH_NAMESPACE and not self._stopped:
                    self._run_locally(pod)
                elif "all_reduce_perf" in command:
                    tests[labels_of(pod).get(_JOB)].append(pod)
                elif "dcgmi diag" in command:
                    self._end(pod, dcgm_output(self.machines[node]))
                else:
                    self._start(pod, self.machines[node])
        for members in tests.values():
            self._run_test(sorted(members, key=lambda pod: int(labels_of(pod)[_INDEX])))

    def _start(self, pod: Object, machine: Machine) -> None:
        plugin = pod["metadata"].get("annotations", {}).get(PLUGIN_ANNOTATION)
        installer = "nccl-plugin-gib-arm64:" if machine.clique else "nccl-plugin-gib:"
        machine.has_gib |= any(installer in item["image"] for item in pod["spec"].get("initContainers", []))
        resources = advertised(json.loads(plugin), machine) if plugin else {}
        if plugin and resources is not None and "parameters" in (settings := json.loads(plugin)):
            machine.module_parameters = self._module_parameters(pod["metadata"]["namespace"], settings["parameters"])
        if plugin and resources is not None and machine.clique and machine.nvswitch_is_up:
            self._join_rack(json.loads(plugin)["serves"], machine)
        if resources:
            status = {"status": {"capacity": resources, "allocatable": resources}}
            self.kube.send("PATCH", f"/api/v1/nodes/{machine.name}/status", status)
        if plugin and resources is not None and "validator" in name_of(pod) and not machine.nvswitch_is_up:
            self._crash_validator(pod)
        else:
            self._set_status(pod, pod_status(pod, "Running", {"running": {}}, ready=resources is not None))

    def _join_rack(self, serves: str, machine: Machine) -> None:
        if serves == "channel":
            self._has_dra_driver = True
            dra_driver.offer_channel(self.kube, machine.name)
        elif serves != "efa":  # GPU Feature Discovery comes with gpu-operator.
            labels = {"labels": {"nvidia.com/gpu.clique": machine.clique}}
            self.kube.send("PATCH", f"/api/v1/nodes/{machine.name}", {"metadata": labels})

    def _run_locally(self, pod: Object) -> None:
        variables = {name: value for cloud in self.cloud_variables for name, value in cloud(pod).items()}
        log = partial(self._logs.__setitem__, _log_path(pod, pod["spec"]["containers"][0]["name"]))
        self._handled.add(pod["metadata"]["uid"])
        self.local_pods[pod["metadata"]["uid"]] = running = LocalPod(self._plane, pod, variables, log)
        running.start()

    def _module_parameters(self, namespace: str, config_map: str | None) -> dict[str, str]:
        """The kernel module parameters that the GPU operator's driver container would use."""
        found = self.kube.get(f"/api/v1/namespaces/{namespace}/configmaps/{config_map}") if config_map else None
        return dict(re.findall(r"(?m)^NVreg_(\w+)=(\S+)", (found or {}).get("data", {}).get("nvidia.conf", "")))

    def _crash_validator(self, pod: Object) -> None:
        """Make the operator's validator pod crash. The node's GPUs stay allocatable."""
        said = "Failed to allocate device vector A (error code system not yet initialized)!\n"
        self._logs[_log_path(pod, "cuda-validation")] = said
        crashed = {"name": "cuda-validation", "restartCount": 3, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
        status = pod_status(pod, "Pending", {"waiting": {"reason": "PodInitializing"}})
        self._set_status(pod, status | {"initContainerStatuses": [crashed]})

    def _report_cluster_policy(self, pods: list[Object]) -> None:
        """As gpu-operator does: the policy is not ready while an operand is down on any node."""
        operands = [pod for pod in pods if labels_of(pod).get("app") == "nvidia-operator-validator"]
        if (state := "ready" if all(map(is_ready, operands)) else "notReady") != self._policy_state:
            self.kube.send("PATCH", "/apis/nvidia.com/v1/clusterpolicies/cluster-policy", {"status": {"state": state}})
            self._policy_state = state

    def _keep_pending(self, pod: Object, reason: str, message: str) -> None:
        self._record_event(pod, reason, message)
        self._set_status(pod, pod_status(pod, "Pending", {"waiting": {"reason": "ContainerCreating"}}))

    def _pull_twice(self, pod: Object, machine: Machine) -> None:
        """The pod's status keeps the first pull's error all through the retry, which only an event shows."""

        def finish() -> None:
            machine.faults.discard("pull-retry")
            self._handled.discard(pod["metadata"]["uid"])
            with suppress(KubeError):  # Any change wakes the loop, and the pod may be gone.
                self.kube.send("PATCH", _path(pod), {"metadata": {"annotations": {"rehearsal.gpuyard/pulled": "true"}}})

        for reason, seconds_ago in (("Failed", 10), ("BackOff", 9), ("Pulling", 0)):
            self._record_event(pod, reason, "the test image", seconds_ago)
        failure = {"reason": "ImagePullBackOff", "message": "429 Too Many Requests"}
        self._set_status(pod, pod_status(pod, "Pending", {"waiting": failure}))
        timer = threading.Timer(self.retry_seconds, finish)
        timer.daemon = True
        timer.start()

    def _record_event(self, pod: Object, reason: str, message: str, seconds_ago: int = 0) -> None:
        namespace = pod["metadata"]["namespace"]
        event = {
            "metadata": {"generateName": f"{name_of(pod)}."},
            "involvedObject": {"kind": "Pod", "namespace": namespace, "name": name_of(pod)},
            "type": "Normal" if reason in ("Pulling", "BackOff") else "Warning",
            "reason": reason,
            "message": message,
            "lastTimestamp": rfc3339(datetime.now(UTC) - timedelta(seconds=seconds_ago)),
        }
        self.kube.create(f"/api/v1/namespaces/{namespace}/events", event)

    def _run_test(self, pods: list[Object]) -> None:
        if staged := self.test_pod_status_by_pool.get(labels_of(pods[0]).get(POOL_LABEL, ""), self.test_pod_status):
            for pod in pods:
                self._set_status(pod, staged)
            return
        spec, namespace = pods[0]["spec"], pods[0]["metadata"]["namespace"]
        container = spec["containers"][0]
        env = {entry["name"]: entry.get("value") for entry in container["env"]}
        if len(pods) < int(env["GPUYARD_NODES"]):
            return
        limits, words = container["resources"]["limits"], container["command"]
        machines = [self.machines[pod["spec"]["nodeName"]] for pod in pods]
        gpus, hosts = int(limits["nvidia.com/gpu"]), [pod["spec"]["hostname"] for pod in pods]
        links: dict[str, Any] = {
            "has_devices": all(machine.reaches_fabric(pods[0]) for machine in machines),
            "slow_leaves": frozenset(
                item.leaf for item in list(self.machines.values()) if "slow-switch" in item.faults
            ),
        }
        channels = [machine.gives_channel(pod) for pod, machine in zip(pods, machines, strict=True)]
        slow_racks = {item.clique for item in list(self.machines.values()) if "slow-rack" in item.faults}
        nvlink = nccl.RackLink.of(machines, env, channels, slow_racks)
        outcomes = nccl.all_reduce(machines, hosts, gpus, int(words[words.index("-e") + 1]), nvlink=nvlink, **links)
        service = self.kube.get(f"/api/v1/namespaces/{namespace}/services/{spec.get('subdomain', '-')}")
        if not (service and service["spec"]["selector"].items() <= labels_of(pods[0]).items()):
            outcomes = [nccl.SimulatedTest(1, "ssh: Could not resolve hostname\n")] * len(pods)
        self.tests_run += 1
        for pod, machine, has_channel, (code, log) in zip(pods, machines, channels, outcomes, strict=True):
            alone, together = (
                partial(nccl.side_test, machines=own, gpus=gpus, **links) for own in ([machine], machines)
            )
            log = checks_output(env, "BEFORE", machine, gpus, alone, has_channel=has_channel) + log
            log += checks_output(env, "TOGETHER", machine, gpus, together) if pod is pods[0] and code == 0 else ""
            self._end(pod, nccl.SimulatedTest(code, log + checks_output(env, "AFTER", machine, gpus, alone)))

    def _end(self, pod: Object, outcome: nccl.SimulatedTest) -> None:
        is_lost = "lost-log" in self.machines[pod["spec"]["nodeName"]].faults
        self._logs[_log_path(pod, pod["spec"]["containers"][0]["name"])] = None if is_lost else outcome.log
        ended = {"terminated": {"exitCode": outcome.exit_code, "reason": "Error" if outcome.exit_code else "Completed"}}
        self._set_status(pod, pod_status(pod, "Failed" if outcome.exit_code else "Succeeded", ended))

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


def _log_path(pod: Object, container: str) -> str:
    return f"/containerLogs/{pod['metadata']['namespace']}/{name_of(pod)}/{container}"


def _path(pod: Object) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{name_of(pod)}"


@contextmanager
def running_kubelet(plane: ControlPlane) -> Iterator[Kubelet]:
    logs: dict[str, str | None] = {}

    class Handler(BaseHTTPRequestHandler):
        # Connections are kept, since a TLS handshake costs more than sending a log.
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self) -> None:
            log = logs.get(urlsplit(self.path).path, "")
            lines = (log or "").splitlines(keepends=True)
            if "timestamps=true" in self.path:
                lines = [f"2027-01-01T00:00:00.{number:09}Z {line}" for number, line in enumerate(lines)]
            body = "".join(lines).encode()
            self.send_response(404 if log is None else 200)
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
