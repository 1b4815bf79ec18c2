"""Put in place what a stack expects to find: its own network, roles or cluster, or the cluster that it attaches to.

Each part is simulated as healthy. So a rehearsal tests the stack, and says nothing about the user's real resources.
"""

import uuid
from collections.abc import Mapping
from typing import Any

from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.faults import boot
from gpuyard.rehearsal.stand_in import Rig, StandIn
from gpuyard.rehearsal.unchecked_config import given, given_pools
from gpuyard.support.trees import lookup

_RACK_NODES = 18
_OWN_PLUGIN = ("gke", "oke")
_TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
_IMAGES = {
    "amazonlinux": "Amazon Linux 2023",
    "ubuntu": "Ubuntu 24.04.3 LTS",
    "cos": "Container-Optimized OS from Google",
}


def supply(rig: Rig, stand_ins: Mapping[str, StandIn], config: dict[str, Any]) -> list[str]:
    """Returns the settings, as PATH=VALUE, that point the stack at the simulated parts."""
    service, system = (given(config, f"recipe.{key}", str).lower() for key in ("service", "os"))
    settings = list(stand_ins[service].supply(config)) if service in stand_ins else []
    if given(config, "attach", dict):
        kubeconfig = rig.start_existing_cluster()
        _attached_pools(rig, config, service, system)
        settings += [f"gpuyard:attach.kubeconfig={kubeconfig}"] if given(config, "attach.kubeconfig", str) else []
        settings += ["gpuyard:attach.context=admin"] if given(config, "attach.context", str) else []
    is_theirs = given(config, "attach", dict) or given(config, "cluster.name", str)
    if is_theirs and lookup(config, "gpuyard:recipe.overrides.gpu-operator.enabled") is False:
        rig.install_operator(driver=not _has_driver(service, system), device_plugin=service not in _OWN_PLUGIN)
    return settings


def _has_driver(service: str, system: str) -> bool:
    return service in _OWN_PLUGIN or (service == "eks" and system != "ubuntu")


def has_racks(config: dict[str, Any]) -> bool:
    return given(config, "recipe.accelerator", str).strip().lower() == "gb200"


def _attached_pools(rig: Rig, config: dict[str, Any], service: str, system: str) -> None:
    for name, pool in given_pools(config).items():
        size = min(_number(pool.get("nodes"), 0), 1000)
        for index in range(size):
            machine = _machine(f"{name}-{index}", pool, service, system, 4 if has_racks(config) else 8)
            if has_racks(config):
                _put_in_rack(machine, f"{name}-{index // _RACK_NODES}")
                machine.host_runs_imex = lookup(config, "gpuyard:recipe.overrides.dra-driver.enabled") is False
            boot(rig.kubelet, rig.faults, machine, name, index, size)


def _put_in_rack(machine: Machine, rack: str) -> None:
    machine.clique, machine.gpu_memory_gib = f"{uuid.uuid5(uuid.NAMESPACE_DNS, rack)}.1", 185
    machine.link_speed = 0.5  # It has half the adapters of an 8-GPU node.
    machine.labels["kubernetes.io/arch"] = "arm64"
    if machine.network == "gIB":
        machine.taints = [*machine.taints, {"key": "kubernetes.io/arch", "value": "arm64", "effect": "NoSchedule"}]
        machine.labels["cloud.google.com/gke-accelerator"] = "nvidia-gb200"
        machine.labels |= {f"cloud.google.com/gce-topology-{level}": rack for level in ("block", "subblock")}


def _machine(name: str, pool: dict[str, Any], service: str, system: str, gpus: int) -> Machine:
    selector, fabric = (pool[key] if isinstance(pool.get(key), dict) else {} for key in ("selector", "fabric"))
    labels = {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in selector.items()}
    usual = "efa" if str(pool.get("instanceType")).endswith("xlarge") else {"eks": "efa", "gke": "gib"}.get(service)
    network = {"efa": "efa", "gib": "gIB"}.get(str(fabric.get("profile", usual)).partition("-")[0], "IB")
    devices, on_gke = (
        _number(fabric.get("devices"), 8 if "-v3." in str(pool.get("instanceType")) else gpus),
        network == "gIB",
    )
    return Machine(
        name,
        f"supplied://{name}",
        labels | ({"cloud.google.com/gke-accelerator": "nvidia-b200"} if on_gke else {}),
        [_TAINT],
        gpus=_number(pool.get("gpusPerNode"), gpus),
        fabric_devices=devices,
        full_fabric_devices=devices,
        network=network,
        device_resource=str(fabric.get("deviceResource") or "rdma/ib") if network == "IB" else None,
        pod_networks=[f"rdma-{number}" for number in range(devices * on_gke)],
        has_driver=_has_driver(service, system),
        has_device_plugin=service in _OWN_PLUGIN,
        os_image=_IMAGES.get(system or ("amazonlinux" if service == "eks" else "ubuntu"), _IMAGES["amazonlinux"]),
    )


def _number(value: Any, default: int) -> int:
    return int(value) if str(value).isdecimal() else default
