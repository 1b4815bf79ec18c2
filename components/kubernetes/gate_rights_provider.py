"""Roles in the gate's namespace, which the gate makes and deletes without Pulumi. State stores this module's path."""

import json
from contextlib import suppress
from typing import Any

import pulumi
from pulumi import dynamic

from gpuyard.errors import GpuyardError
from gpuyard.kube.client import Kube, Object, name_of
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.validation.records.config_maps import delete_namespace_if_unused, ensure_namespace


class GateRightsProvider(dynamic.ResourceProvider):
    serialize_as_secret_always = False

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        if any(_olds[name] != _news[name] for name in ("kubeconfig", "objects")):
            return dynamic.DiffResult(changes=True)
        with suppress(GpuyardError):  # A destroy that was broken off has deleted the namespace.
            kube = Kube(_news["kubeconfig"], patient=False)
            return dynamic.DiffResult(changes=not all(kube.get(_path(item)) for item in json.loads(_news["objects"])))
        return dynamic.DiffResult(changes=False)

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("gate-rights", self.update("", {}, props).outs)

    def update(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.UpdateResult:
        kube = Kube(_news["kubeconfig"])
        ensure_namespace(kube)
        for item in json.loads(_news["objects"]):
            if kube.create(_path(item).rpartition("/")[0], item) is None:
                kube.send("PUT", _path(item), item)
        return dynamic.UpdateResult({name: _news[name] for name in ("kubeconfig", "objects")})

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        with suppress(Exception):  # A cluster that is gone must not stop a destroy.
            kube = Kube(_props["kubeconfig"], patient=False)
            for item in json.loads(_props["objects"]):
                kube.delete(_path(item))
            delete_namespace_if_unused(kube)


class GateRights(dynamic.Resource, module="gpuyard", name="GateRights"):
    def __init__(
        self, name: str, kubeconfig: pulumi.Input[str], objects: list[Object], opts: pulumi.ResourceOptions
    ) -> None:
        props = {"kubeconfig": pulumi.Output.secret(kubeconfig), "objects": json.dumps(objects)}
        secret = pulumi.ResourceOptions(additional_secret_outputs=["kubeconfig"])
        super().__init__(GateRightsProvider(), name, props, opts.merge(secret))


def _path(item: Object) -> str:
    return f"/apis/{item['apiVersion']}/namespaces/{GATE_NAMESPACE}/{item['kind'].lower()}s/{name_of(item)}"
