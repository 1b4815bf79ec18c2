"""What an existing cluster already runs."""

from dataclasses import dataclass

from gpuyard.kube.client import Kube, labels_of, name_of


@dataclass(frozen=True)
class Survey:
    version: str
    operator_namespace: str | None = None
    operator_version: str | None = None
    namespaces: tuple[str, ...] = ()


def survey(kubeconfig: str) -> Survey:
    kube = Kube(kubeconfig)
    version = kube.send("GET", "/version")["gitVersion"]
    # Skip terminating namespaces, which a destroy may still be deleting.
    namespaces = tuple(map(name_of, kube.items("/api/v1/namespaces", fieldSelector="status.phase=Active")))
    for operator in kube.items("/apis/apps/v1/deployments", fieldSelector="metadata.name=gpu-operator"):
        its_version = labels_of(operator).get("app.kubernetes.io/version")
        return Survey(version, operator["metadata"]["namespace"], its_version, namespaces)
    return Survey(version, namespaces=namespaces)
