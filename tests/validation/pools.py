"""Simulated pools on a real control plane."""

import itertools
import time

from gpuyard import INSTANCE_TYPES, Hardware
from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.stacks.eks.fabric import EFA
from gpuyard.validation.gate import validate
from gpuyard.validation.health import read_health
from gpuyard.validation.model.spec import GateSpec, Published, Threshold

SERIAL = itertools.count()
TAINT = {"key": "nvidia.com/gpu", "value": "true", "effect": "NoSchedule"}
TEST_POD = {"spec": {"containers": [{"name": "nccl"}]}}
PODS = "/api/v1/namespaces/gpuyard/pods"


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


class Pool:
    def __init__(self, kubelet, folder):
        self.kubelet, self.kube, self.folder = kubelet, kubelet.kube, folder
        self.name, self.machines = f"p{next(SERIAL)}", []

    def add(self, count=1, faults=(), layer_slot=None, **fields):
        for _ in range(count):
            name = f"{self.name}-n{len(self.machines):03}"
            fields = {"gpus": 8, "fabric_devices": 8, "taints": [TAINT], **fields}
            self.machines.append(
                Machine(name, f"aws:///zone/i-{name}", {"pool": self.name}, faults=set(faults), **fields)
            )
            if layer_slot is not None:
                self.machines[-1].place(
                    [f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2)], layer_slot
                )
            self.kubelet.join(self.machines[-1])
        return self

    def settle(self):
        """So that a short nodeWait cannot end before the simulated plugins have spoken."""
        wanted = {"nvidia.com/gpu", "vpc.amazonaws.com/efa"}
        for machine in self.machines:
            eventually(lambda name=machine.name: wanted <= self.node(name)["status"]["allocatable"].keys())
        return self

    def node(self, name):
        return self.kube.get(f"/api/v1/nodes/{name}")

    def spec(self, **changes):
        fields = {
            "pool": self.name,
            "selector": {"pool": self.name},
            "nodes": len(self.machines),
            "gpus_per_node": 8,
            "devices_per_node": 8,
            "fabric": EFA,
            "threshold": Threshold(busbw=350, source="a test"),
            "published": Published(pair=684, ring=377, node=682),
            "hardware": Hardware.of(INSTANCE_TYPES["p6-b200.48xlarge"]),
            "holds_pair_bar": True,
            "checks": ["check-nvidia-smi", "nccl-all-reduce-bw"],
            "replace_command": "replace {instance_id}",
            "timeout_seconds": 120,
            "node_wait_seconds": 60,
            "simulated": True,
        }
        return GateSpec(**fields | changes)

    def validate(self, **changes):
        verdict = validate(self.kube, self.spec(**changes), log_folder=self.folder)
        assert (self.standing(**changes).status == "passed") == (verdict.status == "passed")
        eventually(lambda: not self.leftovers())
        return verdict

    def standing(self, **changes):
        return read_health(self.kube, self.spec(**changes)).verdict

    def leftovers(self):
        collections = [
            "/api/v1/pods",
            "/api/v1/secrets",
            "/api/v1/services",
            "/api/v1/persistentvolumes",
            "/apis/batch/v1/jobs",
            "/apis/apps/v1/daemonsets",
        ]
        return [
            item for path in collections for item in self.kube.items(path, labelSelector=f"gpuyard/pool={self.name}")
        ]

    def test_pods(self):
        pods = self.kube.items(PODS, labelSelector=f"gpuyard/pool={self.name},gpuyard/test")
        return [pod for pod in pods if pod["status"]["phase"] == "Running"]


def command_line(pool):
    (pool.folder / "kubeconfig").write_text(pool.kube.kubeconfig)
    return ["--kubeconfig", "kubeconfig", "--pool", pool.name]


def use_a_gpu(pool, index=0):
    container = {"name": "train", "image": "x", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    spec = {"nodeName": pool.machines[index].name, "containers": [container]}
    pool.kube.create("/api/v1/namespaces/default/pods", {"metadata": {"name": f"{pool.name}-{index}"}, "spec": spec})
