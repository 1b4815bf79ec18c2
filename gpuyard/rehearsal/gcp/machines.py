"""The machine that a GKE node pool's declaration implies."""

import secrets

from gpuyard.kube.client import Kube, name_of
from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.gcp.rules import Resources, roce_zone
from gpuyard.rehearsal.provider import Props
from gpuyard.support.trees import lookup

_API = "/apis/networking.gke.io/v1"


def machine_of(resources: Resources, kube: Kube, pool: Props, zone: str) -> Machine:
    config, name = pool["nodeConfig"], f"gke-{pool['name']}-{secrets.token_hex(4)}"
    (accelerator,) = config.get("guestAccelerators") or [{}]
    labels = {"node.kubernetes.io/instance-type": config["machineType"], **config.get("labels", {})}
    labels |= {"cloud.google.com/gke-accelerator": accelerator["type"]} if accelerator else {}
    # GKE's device plugin is also what installs the driver.
    is_managed = bool(accelerator) and labels.get("gke-no-default-nvidia-gpu-device-plugin") != "true"
    driver = lookup(accelerator, "gpuDriverInstallationConfig.gpuDriverVersion")
    extras = lookup(pool, "networkConfig.additionalNodeNetworkConfigs", [])
    roce = [item for item in extras if roce_zone(resources.find("Network", name=item["network"])[0])]
    return Machine(
        name=name,
        provider_id=f"gce://project/{zone}/{name}",
        labels=labels,
        taints=[{**taint, "effect": taint["effect"].title().replace("_", "")} for taint in config.get("taints", [])],
        gpus=accelerator.get("count", 0),
        fabric_devices=len(roce) if config.get("imageType", "COS_CONTAINERD") == "COS_CONTAINERD" else 0,
        network="gIB",
        pod_networks=_pod_networks(kube, roce),
        has_device_plugin=is_managed,
        has_driver=is_managed and driver != "INSTALLATION_DISABLED",
        os_image="Container-Optimized OS from Google",
    )


def _pod_networks(kube: Kube, interfaces: list[Props]) -> list[str]:
    """The Network objects that lead to one of these RoCE interfaces."""
    leading = {
        name_of(item)
        for item in (kube.items(f"{_API}/gkenetworkparamsets") if interfaces else [])
        if item["spec"]["deviceMode"] == "RDMA"
        and {"network": item["spec"]["vpc"], "subnetwork": item["spec"]["vpcSubnet"]} in interfaces
    }
    networks = kube.items(f"{_API}/networks") if leading else []
    return [name_of(item) for item in networks if lookup(item, "spec.parametersRef.name") in leading]
