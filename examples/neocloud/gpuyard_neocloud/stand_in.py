"""The neocloud in a rehearsal: a cluster whose NodePool objects become simulated machines."""

from collections.abc import Iterable, Mapping
from typing import Any

from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.faults import boot
from gpuyard.rehearsal.stand_in import StandIn


class SimulatedNeocloud(StandIn):
    def supply(self, config: Mapping[str, Any]) -> Iterable[str]:
        kubeconfig = self.rig.start_existing_cluster()
        self.rig.install_operator(driver=False)
        self.rig.kubernetes.define("neocloud.example.com/v1", "NodePool")
        self.rig.kubernetes.observers.append(self._reconcile)
        return [f"neocloud:kubeconfig={kubeconfig}"]

    def _reconcile(self, action: str, item: dict[str, Any]) -> None:
        if item["kind"] != "NodePool":
            return
        kubelet, pool = self.rig.kubelet, item["metadata"]["name"]
        labels, size = {"neocloud.example.com/pool": pool}, int(item["spec"]["nodes"]) if action == "apply" else 0
        running = [name for name, machine in kubelet.machines.items() if machine.labels == labels]
        for name in running[size:]:
            kubelet.remove(name)
        for index in range(len(running), size):
            name = f"{pool}-{index}"
            machine = Machine(
                name, f"neocloud://{name}", labels, gpus=8, fabric_devices=8, network="IB", device_resource="rdma/ib"
            )
            boot(kubelet, self.rig.faults, machine, pool, index, size)
