"""Put in place what a stack expects to find: its own network, roles or cluster, or the cluster that it attaches to.

Each is made healthy, so a rehearsal shows that the stack works with such a part, not that the user's own is sound.
"""

from typing import TYPE_CHECKING, Any

from gpuyard.labels import GPU_TOLERATION
from gpuyard.recipes.trees import lookup
from gpuyard.rehearsal.aws.supplied import supply_aws
from gpuyard.rehearsal.cluster.charts import Release
from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.faults import boot
from gpuyard.rehearsal.given import given, given_pools

if TYPE_CHECKING:
    from gpuyard.rehearsal.bench import Bench

_OWN_PLUGIN = ("gke", "oke")
_TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
_IMAGES = {
    "amazonlinux": "Amazon Linux 2023",
    "ubuntu": "Ubuntu 24.04.3 LTS",
    "cos": "Container-Optimized OS from Google",
}


def supply(bench: "Bench", config: dict[str, Any]) -> None:
    supply_aws(bench.account, config)
    service, system = (given(config, f"recipe.{key}", str).lower() for key in ("service", "os"))
    if given(config, "attach", dict):
        _attached_cluster(bench, given_pools(config), service, system)
        if given(config, "attach.kubeconfig", str):
            kubeconfig = bench.folder / "attached-kubeconfig"
            kubeconfig.write_text(bench.plane.kubeconfig)
            bench.configure([f"gpuyard:attach.kubeconfig={kubeconfig}"])
        bench.configure(["gpuyard:attach.context=admin"] if given(config, "attach.context", str) else [])
    elif not given(config, "cluster.name", str):
        return
    if lookup(config, "gpuyard:recipe.overrides.gpu-operator.enabled") is False:
        bench.kubelet.kube.create("/api/v1/namespaces", {"metadata": {"name": "nvidia"}})
        values = {
            "driver": {"enabled": not _has_driver(service, system)},
            "devicePlugin": {"enabled": service not in _OWN_PLUGIN},
        }
        bench.kubernetes.install(Release("theirs", "nvidia", "gpu-operator", "v26.3.3", values))
    if lookup(config, "gpuyard:recipe.overrides.aws-efa.enabled") is False:
        values = {"tolerations": [GPU_TOLERATION]}
        bench.kubernetes.install(Release("theirs", "kube-system", "aws-efa-k8s-device-plugin", "v0.5.30", values))


def _has_driver(service: str, system: str) -> bool:
    return service in _OWN_PLUGIN or (service == "eks" and system != "ubuntu")


def _attached_cluster(bench: "Bench", pools: dict[str, Any], service: str, system: str) -> None:
    bench.kubernetes.is_reachable, bench.kubernetes.tokens_expire = lambda: True, False
    bench.kubelet.join(Machine("system-0"))
    for name, pool in pools.items():
        size = min(_number(pool.get("nodes"), 0), 1000)
        for index in range(size):
            machine = _machine(f"{name}-{index}", pool, service, system)
            boot(bench.kubelet, bench.faults, machine, name, index, size)


def _machine(name: str, pool: dict[str, Any], service: str, system: str) -> Machine:
    selector, fabric = (pool[key] if isinstance(pool.get(key), dict) else {} for key in ("selector", "fabric"))
    labels = {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in selector.items()}
    usual = "efa" if str(pool.get("instanceType")).endswith("xlarge") else {"eks": "efa", "gke": "gib"}.get(service)
    network = {"efa": "efa", "gib": "gIB"}.get(str(fabric.get("profile", usual)), "IB")
    devices, on_gke = _number(fabric.get("devices"), 8), network == "gIB"
    return Machine(
        name,
        f"supplied://{name}",
        labels | ({"cloud.google.com/gke-accelerator": "nvidia-b200"} if on_gke else {}),
        [_TAINT],
        gpus=_number(pool.get("gpusPerNode"), 8),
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
