"""A stand-in for NVIDIA's DRA driver. Kubernetes' own controller and scheduler hand out the channels that it offers."""

from gpuyard.kube.client import Kube, Object, name_of
from gpuyard.kube.watching import Watcher

CHART = "dra-driver-nvidia-gpu"
_API, _DRIVER = "resource.k8s.io/v1", "compute-domain.nvidia.com"
_CLASS, _FINALIZER = "compute-domain-default-channel.nvidia.com", "resource.nvidia.com/computeDomain"
_DOMAINS = "/apis/resource.nvidia.com/v1beta1"


def device_class() -> Object:
    own = f"device.attributes['{_DRIVER}']"
    expression = f"device.driver == '{_DRIVER}' && {own}.type == 'channel' && {own}.id == 0"
    spec = {"selectors": [{"cel": {"expression": expression}}]}
    return {"apiVersion": _API, "kind": "DeviceClass", "metadata": {"name": _CLASS}, "spec": spec}


def offer_channel(kube: Kube, node: str) -> None:
    """As the driver's plugin does once it runs on a node."""
    device = {"name": "channel-0", "attributes": {"type": {"string": "channel"}, "id": {"int": 0}}}
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": _DRIVER, "nodeName": node, "pool": pool, "devices": [device]}
    kube.create(f"/apis/{_API}/resourceslices", {"metadata": {"name": f"{node}-{_DRIVER}"}, "spec": spec})


def withdraw_channel(kube: Kube, node: str) -> None:
    kube.delete(f"/apis/{_API}/resourceslices/{node}-{_DRIVER}")


def reconcile(kube: Kube, watcher: Watcher) -> None:
    """As the driver's controller does: each ComputeDomain has its claim template, until the domain is deleted."""
    for domain in watcher.items(f"{_DOMAINS}/computedomains"):
        metadata, name = domain["metadata"], domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
        scope, is_deleted = f"namespaces/{metadata['namespace']}", "deletionTimestamp" in metadata
        templates = f"/apis/{_API}/{scope}/resourceclaimtemplates"
        if is_deleted:
            kube.delete(f"{templates}/{name}")
        elif _FINALIZER in metadata.get("finalizers", []):
            continue
        else:
            devices = {"requests": [{"name": "channel", "exactly": {"deviceClassName": _CLASS}}]}
            kube.create(templates, {"metadata": {"name": name}, "spec": {"spec": {"devices": devices}}})
        patch = {"finalizers": None if is_deleted else [_FINALIZER], "resourceVersion": metadata["resourceVersion"]}
        kube.send("PATCH", f"{_DOMAINS}/{scope}/computedomains/{name_of(domain)}", {"metadata": patch})
