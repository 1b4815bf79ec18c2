"""The dynamic provider that waits for operators' workloads. State stores this module's path and its property names."""

import json
from typing import Any

from pulumi import dynamic

from gpuyard.errors import GpuyardError
from gpuyard.kube.client import Kube
from gpuyard.kube.operands import await_operands


class OperandsProvider(dynamic.ResourceProvider):
    """Trouble is a result, not an error, since Pulumi would print a provider's error with its traceback."""

    serialize_as_secret_always = False

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=bool(_olds["trouble"]) or _olds["charts"] != _news["charts"])

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("operands", self.update("", {}, props).outs)

    def update(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.UpdateResult:
        try:
            found = await_operands(Kube(_news["kubeconfig"]), json.loads(_news["charts"]), _news["seconds"])
        except GpuyardError as error:
            found = [str(error)]
        return dynamic.UpdateResult({"charts": _news["charts"], "trouble": "\n  ".join(found)})
