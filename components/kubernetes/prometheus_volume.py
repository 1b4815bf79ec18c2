"""Delete Prometheus's volume and Slurm's, which would outlive the cluster. State stores this module's path."""

import sys
import time
from typing import Any

import pulumi
from pulumi import dynamic

from gpuyard.errors import GpuyardError
from gpuyard.kube.client import Kube
from gpuyard.kube.kubeconfig import server_of
from gpuyard.kube.watching import Watcher

LABEL = "gpuyard/prometheus"
PROMETHEUS_VOLUME = "pulumi-python:dynamic/gpuyard:PrometheusVolume"
_DELETE_SECONDS = 300


class PrometheusVolumeProvider(dynamic.ResourceProvider):
    serialize_as_secret_always = False
    whose, claims = "Prometheus", LABEL

    def delete_owner(self, kube: Kube, namespace: str) -> None:
        kube.delete(f"/apis/monitoring.coreos.com/v1/namespaces/{namespace}/prometheuses", labelSelector=LABEL)

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        old, new = _olds["kubeconfig"], _news["kubeconfig"]
        has_moved = _olds["namespace"] != _news["namespace"] or (
            isinstance(new, str) and server_of(old) != server_of(new)
        )
        return dynamic.DiffResult(changes=has_moved or old != new, replaces=["namespace"] if has_moved else None)

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult(f"{self.whose.lower()}-volume", self.update("", {}, props).outs)

    def update(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.UpdateResult:
        return dynamic.UpdateResult({name: _news[name] for name in ("kubeconfig", "namespace")})

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        try:
            _delete_volume(self, Kube(_props["kubeconfig"], patient=False), _props["namespace"])
        except GpuyardError as error:  # That must not stop a destroy.
            print(f"warning: {self.whose}'s volume may be left in your account, and billing. {error}", file=sys.stderr)


class SlurmVolumeProvider(PrometheusVolumeProvider):
    whose, claims = "Slurm", "app.kubernetes.io/name=slurmctld,app.kubernetes.io/instance=slurm"

    def delete_owner(self, kube: Kube, namespace: str) -> None:
        kube.delete(f"/apis/slinky.slurm.net/v1beta1/namespaces/{namespace}/controllers/slurm")


class PrometheusVolume(dynamic.Resource, module="gpuyard", name="PrometheusVolume"):
    _provider_class = PrometheusVolumeProvider

    def __init__(self, name: str, kubeconfig: pulumi.Input[str], namespace: str, opts: pulumi.ResourceOptions) -> None:
        props = {"kubeconfig": pulumi.Output.secret(kubeconfig), "namespace": namespace}
        secret = pulumi.ResourceOptions(additional_secret_outputs=["kubeconfig"])
        super().__init__(self._provider_class(), name, props, opts.merge(secret))


class SlurmVolume(PrometheusVolume, module="gpuyard", name="SlurmVolume"):
    _provider_class = SlurmVolumeProvider


def _delete_volume(provider: PrometheusVolumeProvider, kube: Kube, namespace: str) -> None:
    claims = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims"
    volumes = {claim["spec"].get("volumeName") for claim in kube.items(claims, labelSelector=provider.claims)}
    # A claim stays for as long as a pod uses it, and the operator would make both again.
    provider.delete_owner(kube, namespace)
    kube.delete(claims, labelSelector=provider.claims)
    with Watcher(kube) as watcher:

        def is_gone() -> bool:
            left = volumes & {item["metadata"]["name"] for item in watcher.items("/api/v1/persistentvolumes")}
            return not (left or watcher.items(claims, labelSelector=provider.claims))

        if not watcher.wait(is_gone, time.monotonic() + _DELETE_SECONDS):
            raise GpuyardError(f"It was still there after {_DELETE_SECONDS // 60} minutes.")
