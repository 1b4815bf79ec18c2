"""What an existing cluster already runs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from gpuyard.kube.client import Kube, Object, labels_of, name_of


@dataclass(frozen=True)
class Survey:
    version: str
    operator_namespace: str | None = None
    operator_version: str | None = None
    namespaces: tuple[str, ...] = ()
    device_classes: tuple[str, ...] = ()
    list_nodes: Callable[[], list[Object]] = field(default=list, compare=False)


def device_classes(kube: Kube) -> tuple[str, ...]:
    """The kinds of device that DRA drivers offer. Before Kubernetes 1.34, none."""
    return tuple(map(name_of, (kube.get("/apis/resource.k8s.io/v1/deviceclasses") or {}).get("items", [])))


def survey(kubeconfig: str) -> Survey:
    kube = Kube(kubeconfig)
    version = kube.send("GET", "/version")["gitVersion"]
    # Skip terminating namespaces, which a destroy may still be deleting.
    namespaces = tuple(map(name_of, kube.items("/api/v1/namespaces", fieldSelector="status.phase=Active")))
    found = Survey(version, None, None, namespaces, device_classes(kube), lambda: kube.items("/api/v1/nodes"))
    for operator in kube.items("/apis/apps/v1/deployments", fieldSelector="metadata.name=gpu-operator"):
        its_version = labels_of(operator).get("app.kubernetes.io/version")
        return replace(found, operator_namespace=operator["metadata"]["namespace"], operator_version=its_version)
    return found
