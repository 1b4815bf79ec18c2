"""The dynamic provider that hands nodes to Slurm. State stores this module's path and its property names."""

from contextlib import suppress
from typing import Any

from pulumi import dynamic

from gpuyard.components.provider_errors import provider_error
from gpuyard.errors import GpuyardError, some
from gpuyard.fabric.racks import Racks
from gpuyard.kube.client import Kube, name_of
from gpuyard.repair.slurm_nodes import mark, outdated, without_a_block
from gpuyard.validation.health import read_health
from gpuyard.validation.records.config_maps import read_records

_INPUTS = ("kubeconfig", "selector", "racks")


class SlurmNodesProvider(dynamic.ResourceProvider):
    serialize_as_secret_always = False

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        if isinstance(_news["after"], str) and all(_olds.get(name) == _news.get(name) for name in _INPUTS):
            with suppress(GpuyardError):
                return dynamic.DiffResult(changes=bool(_outdated(Kube(_news["kubeconfig"]), _news)))
        return dynamic.DiffResult(changes=True)

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("slurm-nodes", self.update("", {}, props).outs)

    def update(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.UpdateResult:
        kube = Kube(_news["kubeconfig"])
        for name, place in _outdated(kube, _news).items():
            mark(kube, name, place)
        if _news.get("racks"):
            nodes = kube.items("/api/v1/nodes", labelSelector=_news["selector"])
            if left := without_a_block(nodes, Racks.model_validate_json(_news["racks"])):
                raise provider_error(
                    f"The nodes are in more racks than were known when this update began, so Slurm has no block for "
                    f"{some(left)}. Run `pulumi up` again."
                )
        return dynamic.UpdateResult({name: _news[name] for name in _INPUTS if name in _news})

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        # The GPU nodes are deleted next, and a cluster that is gone must not keep them running.
        with suppress(Exception):
            kube = Kube(_props["kubeconfig"], patient=False)
            for node in kube.items("/api/v1/nodes", labelSelector=_props["selector"]):
                mark(kube, name_of(node), None)


def _outdated(kube: Kube, props: dict[str, Any]) -> dict[str, str]:
    nodes = kube.items("/api/v1/nodes", labelSelector=props["selector"])
    racks = Racks.model_validate_json(props["racks"]) if props.get("racks") else None
    if props["after"] == "skipped":
        return outdated(nodes, set(map(name_of, nodes)), racks)
    specs = [record.spec for record in read_records(kube).values() if record.spec.label_selector == props["selector"]]
    pools = [read_health(kube, spec) for spec in specs if spec.belongs_to_a_stack]
    return outdated(nodes, {name for pool in pools for name, own in pool.nodes.items() if own.has_passed}, racks)
