"""Run `gpuyard watch` in the cluster."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import pulumi
from pulumi import dynamic

from gpuyard.components.barrier import barrier
from gpuyard.components.kubernetes.gate_rights_provider import GateRights
from gpuyard.components.kubernetes.objects import kubernetes_object, path_of
from gpuyard.components.kubernetes.watch_provider import WatchStartProvider, WatchStopProvider
from gpuyard.digest import digest
from gpuyard.kube.client import Object
from gpuyard.watch.manifests import (
    NAME,
    NAMESPACE,
    SETTINGS_FILE,
    WatchSettings,
    deployment_spec,
    rights_in_gate_namespace,
)
from gpuyard.watch.package import REQUIREMENTS, packed_code


class WatchArgs(TypedDict):
    kubeconfig: pulumi.Input[str]
    settings: WatchSettings
    rights: Sequence[Object]
    image: str | None
    webhook: str | None
    variables: pulumi.Input[Mapping[str, str]]
    wait_seconds: float
    """How long the component's dependents wait for a ready watch. With 0, they do not depend on that."""
    deleted_with: pulumi.Resource | None


class WatchStart(dynamic.Resource, module="gpuyard", name="WatchStart"):
    trouble: pulumi.Output[str]


class WatchStop(dynamic.Resource, module="gpuyard", name="WatchStop"):
    pass


class Watch(pulumi.ComponentResource):
    def __init__(self, name: str, args: WatchArgs, opts: pulumi.ResourceOptions) -> None:
        super().__init__("gpuyard:kubernetes:Watch", name, None, opts)
        self._prefix, self._kubeconfig = f"{name}-watch", pulumi.Output.secret(args["kubeconfig"])
        child = pulumi.ResourceOptions(parent=self, depends_on=opts.depends_on)

        def declare(item: Object, after: Sequence[pulumi.Resource], label: str = "", **more: Any) -> pulumi.Resource:
            own = pulumi.ResourceOptions(depends_on=list(after), deleted_with=args["deleted_with"], **more)
            return kubernetes_object(f"{self._prefix}/{label or path_of(item)}", item, child.merge(own))

        def named(kind: str, name: str, **fields: Any) -> Object:
            return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": NAMESPACE}, **fields}

        restricted = {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        namespace = [declare({"apiVersion": "v1", "kind": "Namespace", "metadata": restricted}, [])]
        # Each ConfigMap is named after its content, so that new content starts a new pod.
        (zipped, code_digest), settings = packed_code(), args["settings"].model_dump_json()
        files = {"binaryData": {"gpuyard.zip": base64.b64encode(zipped).decode()}}
        code = named("ConfigMap", f"code-{code_digest}", data={"requirements.txt": REQUIREMENTS.read_text()}, **files)
        given = named(
            "ConfigMap", f"settings-{digest([settings, args['webhook']])[:12]}", data={SETTINGS_FILE: settings}
        )
        needed = [
            GateRights(self._prefix, self._kubeconfig, rights_in_gate_namespace(), child),
            *(declare(item, namespace) for item in args["rights"]),
            declare(code, namespace, code["metadata"]["name"], ignore_changes=["binaryData"]),
            declare(given, namespace, "settings"),
        ]
        if args["webhook"]:
            needed.append(declare(named("Secret", NAME, stringData={"url": args["webhook"]}), namespace))
        names = code["metadata"]["name"], given["metadata"]["name"]
        spec = pulumi.Output.from_input(args["variables"]).apply(
            lambda env: deployment_spec(*names, args["image"], env, bool(args["webhook"]))
        )
        deployment = named("Deployment", NAME, apiVersion="apps/v1", spec=spec)
        deployment["metadata"]["annotations"] = {"pulumi.com/skipAwait": "true"}
        after = child.merge(pulumi.ResourceOptions(depends_on=[declare(deployment, needed)]))
        props = {"kubeconfig": self._kubeconfig, "seconds": args["wait_seconds"], "trouble": None}
        started = WatchStart(WatchStartProvider(), self._prefix, props, after)

        def require(trouble: str) -> None:
            if trouble and args["wait_seconds"] and not pulumi.runtime.is_dry_run():
                raise pulumi.RunError(
                    f"The watch is not ready, so no GPU node was started. {trouble}\n"
                    "Mend that, or set watch.enabled to false, and run `pulumi up`."
                )

        barrier(f"{self._prefix}-ready", started.trouble.apply(require), self)
        self.register_outputs({})

    def stop_before(self, resources: Sequence[pulumi.Resource]) -> None:
        """The watch is made before the pools, and would otherwise still be at work while a destroy deletes them."""
        opts = pulumi.ResourceOptions(depends_on=[self, *resources], additional_secret_outputs=["kubeconfig"])
        WatchStop(WatchStopProvider(), self._prefix, {"kubeconfig": self._kubeconfig}, opts)
