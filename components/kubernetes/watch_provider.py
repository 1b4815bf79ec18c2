"""The dynamic providers that start and stop the watch. State stores this module's path and its property names."""

from contextlib import suppress
from typing import Any

from pulumi import dynamic

from gpuyard.errors import GpuyardError
from gpuyard.kube.client import Kube
from gpuyard.watch import switch


class WatchStartProvider(dynamic.ResourceProvider):
    """Starts a watch that has been stopped. It waits for the watch only if `seconds` is not 0."""

    serialize_as_secret_always = False

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        if not isinstance(_news["kubeconfig"], str) or _olds["trouble"]:
            return dynamic.DiffResult(changes=True)
        with suppress(GpuyardError):
            kube = Kube(_news["kubeconfig"], patient=False)
            is_awaited = _news["seconds"] and not switch.is_ready(kube)
            return dynamic.DiffResult(changes=bool(is_awaited) or switch.is_stopped(kube))
        return dynamic.DiffResult(changes=bool(_news["seconds"]))

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("watch-start", self.update("", {}, props).outs)

    def update(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.UpdateResult:
        try:
            trouble = switch.start(Kube(_news["kubeconfig"]), _news["seconds"])
        except GpuyardError as error:
            trouble = str(error)
        return dynamic.UpdateResult({"trouble": trouble if _news["seconds"] else ""})


class WatchStopProvider(dynamic.ResourceProvider):
    """Only its deletion does anything."""

    serialize_as_secret_always = False

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=_olds["kubeconfig"] != _news["kubeconfig"])

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("watch-stop", {"kubeconfig": props["kubeconfig"]})

    def update(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.UpdateResult:
        return dynamic.UpdateResult({"kubeconfig": _news["kubeconfig"]})

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        with suppress(Exception):  # The GPU nodes are deleted next, and no error here may keep them running.
            switch.stop(Kube(_props["kubeconfig"], patient=False))
