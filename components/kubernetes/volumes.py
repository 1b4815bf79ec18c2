"""A volume and a claim for each mount, in each namespace that runs jobs."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import pulumi
from pulumi import dynamic

from gpuyard.components.arguments import check_arguments
from gpuyard.components.kubernetes.platform import BUILT_IN_NAMESPACES
from gpuyard.components.provider_errors import provider_error
from gpuyard.fabric.mounts import Mount, volume_objects
from gpuyard.kube.client import Kube, labels_of
from gpuyard.labels import TEAM_LABEL


class VolumesArgs(TypedDict):
    kubeconfig: pulumi.Input[str]
    mounts: Mapping[str, pulumi.Output[Mount]]
    """By name."""
    namespaces: Sequence[str]
    deleted_with: NotRequired[pulumi.Resource | None]


class JobNamespaceProvider(dynamic.ResourceProvider):
    """Makes a missing namespace, and never deletes it: it contains users' work. State stores this import path."""

    serialize_as_secret_always = False

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=_olds["kubeconfig"] != _news["kubeconfig"])

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult(props["name"], self.update("", {}, props).outs)

    def update(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.UpdateResult:
        kube, name, labels = Kube(_news["kubeconfig"]), _news["name"], _news.get("labels") or {}
        made = kube.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        if TEAM_LABEL in labels and TEAM_LABEL not in labels_of(made or kube.send("GET", f"/api/v1/namespaces/{name}")):
            raise provider_error(
                f"teams.{name}: that namespace exists, and the team would get its Secrets and its pods. Rename the "
                f"team, or hand the namespace over: kubectl label namespace {name} {TEAM_LABEL}={name}"
            )
        return dynamic.UpdateResult({"kubeconfig": _news["kubeconfig"]})


class JobNamespace(dynamic.Resource, module="gpuyard", name="JobNamespace"):
    pass


def job_namespace(
    name: str,
    kubeconfig: pulumi.Input[str],
    namespace: str,
    opts: pulumi.ResourceOptions,
    labels: Mapping[str, str] | None = None,
) -> JobNamespace:
    """A namespace that exists already keeps its own labels."""
    props = {"kubeconfig": pulumi.Output.secret(kubeconfig), "name": namespace, "labels": labels}
    secret = pulumi.ResourceOptions(additional_secret_outputs=["kubeconfig"])
    return JobNamespace(JobNamespaceProvider(), name, props, opts.merge(secret))


class Volumes(pulumi.ComponentResource):
    """PersistentVolumes and their claims. Deleting these objects deletes no data."""

    def __init__(self, name: str, args: VolumesArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check_arguments(self, name, args, VolumesArgs)
        super().__init__("gpuyard:kubernetes:Volumes", name, None, opts)
        self._child = pulumi.ResourceOptions(
            parent=self, depends_on=opts.depends_on if opts else None, deleted_with=args.get("deleted_with")
        )
        for namespace in args["namespaces"]:
            made = []
            if namespace not in BUILT_IN_NAMESPACES:
                made.append(job_namespace(f"{name}-{namespace}", args["kubeconfig"], namespace, self._child))
            for label, mount in args["mounts"].items():
                self._pair(f"{name}-{label}/{namespace}", mount, namespace, made)
        self.register_outputs({})

    def _pair(self, name: str, mount: pulumi.Output[Mount], namespace: str, after: list[pulumi.Resource]) -> None:
        objects = mount.apply(lambda known: volume_objects([known], namespace))
        kinds = ("PersistentVolume", {}), ("PersistentVolumeClaim", {"namespace": namespace})
        for index, (kind, scope) in enumerate(kinds):
            metadata = {"name": objects[index]["metadata"]["name"], **scope}
            props = {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": objects[index]["spec"]}
            opts = self._child.merge(pulumi.ResourceOptions(depends_on=after))
            after = [pulumi.CustomResource(f"kubernetes:core/v1:{kind}", name, props, opts)]
