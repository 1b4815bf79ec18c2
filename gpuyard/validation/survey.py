"""What an existing cluster already runs."""

from dataclasses import dataclass

from gpuyard.validation.kube import Kube, labels_of


@dataclass(frozen=True)
class Survey:
    version: str
    operator_namespace: str | None = None
    operator_version: str | None = None


def survey(kubeconfig: str) -> Survey:
    kube = Kube(kubeconfig)
    version = kube.send("GET", "/version")["gitVersion"]
    for operator in kube.items("/apis/apps/v1/deployments", fieldSelector="metadata.name=gpu-operator"):
        return Survey(version, operator["metadata"]["namespace"], labels_of(operator).get("app.kubernetes.io/version"))
    return Survey(version)
