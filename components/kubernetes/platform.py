"""Install a resolved recipe on any cluster."""

import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import pulumi
import pulumi_kubernetes as k8s

from gpuyard.components.arguments import check_arguments
from gpuyard.components.kubernetes.objects import kubernetes_object
from gpuyard.kube.scopes import is_cluster_scoped, was_given_a_namespace
from gpuyard.recipes.installation import Chart, Step

BUILT_IN_NAMESPACES = ("default", "kube-system")
_HELM_TIMEOUT_SECONDS = 900


class PlatformArgs(TypedDict):
    steps: Sequence[Step]
    secret_components: NotRequired[Collection[str]]
    """The names of the steps whose Helm values contain a secret."""
    deleted_with: NotRequired[pulumi.Resource | None]
    """The cluster, if this stack owns it. A destroy then needs no answer from Kubernetes."""


def _inconsistencies(args: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    earlier = set()
    for step in args.get("steps", []):
        for needed in sorted(set(step.needs) - earlier):
            yield "steps", f"{step.name} needs {needed}, which does not come before it.", "Add it, or reorder them."
        earlier.add(step.name)
    for name in sorted(set(args.get("secret_components", ())) - earlier):
        yield "secret_components", f"there is no step {name}, so its values would not be secret.", "Check the name."


def _location(chart: Chart) -> dict[str, Any]:
    if chart.folder:
        # The provider runs in the program's folder. The dot keeps Helm from reading the path as a repository's name.
        path = f"./{Path(os.path.relpath(chart.folder)).as_posix()}"
        # Pulumi upgrades a release only when an input changes, so the description carries the files' digest.
        return {"chart": path, "description": f"Chart files {chart.digest}"}
    if chart.is_oci:
        return {"chart": chart.address}
    return {"chart": chart.name, "repository_opts": {"repo": chart.repository}}


class Platform(pulumi.ComponentResource):
    """Installs a recipe's charts and manifests. Those that do not depend on each other install side by side."""

    releases: dict[str, k8s.helm.v3.Release]

    def __init__(self, name: str, args: PlatformArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check_arguments(self, name, args, PlatformArgs, _inconsistencies)
        super().__init__("gpuyard:kubernetes:Platform", name, None, opts)
        self._prefix = name
        self._options = pulumi.ResourceOptions(
            parent=self, depends_on=opts.depends_on if opts else None, deleted_with=args.get("deleted_with")
        )
        self.releases = {}
        objects = [item for step in args["steps"] for item in (*step.pre_manifests, *step.manifests)]
        self._definitions = [item for item in objects if item["kind"] == "CustomResourceDefinition"]
        namespaces = {
            namespace: k8s.core.v1.Namespace(
                f"{name}-{namespace}",
                # Drivers, device plugins and exporters run privileged.
                metadata={"name": namespace, "labels": {"pod-security.kubernetes.io/enforce": "privileged"}},
                opts=self._options,
            )
            for namespace in sorted({step.namespace for step in args["steps"]})
            if namespace not in BUILT_IN_NAMESPACES
        }
        installed: dict[str, list[pulumi.Resource]] = {}
        for step in args["steps"]:
            before = [resource for needed in step.needs for resource in installed[needed]]
            before += [namespaces[step.namespace]] if step.namespace in namespaces else []
            before += self._objects(step, step.pre_manifests, before)
            if step.chart:
                self.releases[step.name] = self._release(step, step.name in args.get("secret_components", ()), before)
                before = [self.releases[step.name]]
            installed[step.name] = before + self._objects(step, step.manifests, before)
        self.register_outputs({})

    def _after(self, resources: Sequence[pulumi.Resource], **more: Any) -> pulumi.ResourceOptions:
        return self._options.merge(pulumi.ResourceOptions(depends_on=list(resources), **more))

    def _object_name(self, step: Step, metadata: Mapping[str, Any]) -> str:
        return "/".join(filter(None, [f"{self._prefix}-{step.name}", metadata.get("namespace"), metadata["name"]]))

    def _release(self, step: Step, secret: bool, after: Sequence[pulumi.Resource]) -> k8s.helm.v3.Release:
        assert step.chart
        # As a file, nulls and empty lists reach Helm intact. As JSON, no YAML parser can retype a value.
        values = pulumi.StringAsset(json.dumps(step.values, indent=1, sort_keys=True, ensure_ascii=False))
        return k8s.helm.v3.Release(
            f"{self._prefix}-{step.name}",
            # CRDs outlive a release and remember its name, so the name must not be random.
            name=step.name,
            namespace=step.namespace,
            **_location(step.chart),
            version=step.chart.version,
            value_yaml_files=pulumi.Output.secret([values]) if secret else [values],
            # The provider copies the file's content into `values`, and keeps it secret only if this input is.
            values=pulumi.Output.secret({}) if secret else None,
            # Otherwise an upgrade that brings no values keeps the last ones.
            reset_values=True,
            timeout=_HELM_TIMEOUT_SECONDS,
            # A chart that upgrades its CRDs in a hook would be checked against the old ones.
            disable_openapi_validation=True,
            opts=self._after(
                after, delete_before_replace=True, additional_secret_outputs=["values"] if secret else None
            ),
        )

    def _objects(
        self, step: Step, objects: Sequence[dict[str, Any]], after: Sequence[pulumi.Resource]
    ) -> list[pulumi.Resource]:
        """Declare the objects in file order, each after the one before, as `kubectl apply` would."""
        resources: list[pulumi.Resource] = []
        for item in objects:
            kind, metadata = item["kind"], item["metadata"]
            in_namespace = {"namespace": step.namespace, **metadata}
            metadata = metadata if is_cluster_scoped(item, self._definitions) else in_namespace
            name, opts = self._object_name(step, metadata), self._after([*after, *resources[-1:]])
            if metadata != in_namespace and was_given_a_namespace(kind):
                former = pulumi.Alias(name=self._object_name(step, in_namespace))
                opts = opts.merge(pulumi.ResourceOptions(aliases=[former], ignore_changes=["metadata.namespace"]))
            resources.append(kubernetes_object(name, {**item, "metadata": metadata}, opts))
        return resources
