"""The stand-in for pulumi-kubernetes. Objects go to the real API server, with strict field validation."""

import json
import secrets
import time
from collections.abc import Callable

import yaml

from gpuyard.kube.client import Object, name_of
from gpuyard.rehearsal.cluster import charts
from gpuyard.rehearsal.cluster.control_plane import ControlPlane
from gpuyard.rehearsal.provider import Props, Rejected
from gpuyard.support.trees import lookup, merged, plain

_RELEASE = "kubernetes:helm.sh/v3:Release"
_WAIT_SECONDS = 60


class KubernetesBackend:
    def __init__(self, plane: ControlPlane) -> None:
        self._plane, self._kube = plane, plane.client()
        self.is_reachable: Callable[[], bool] = lambda: True
        self.tokens_expire = True
        self.critical_pods_need_quota = False
        self.upserts = False
        self.releases: dict[str, charts.Release] = {}
        self.observers: list[Callable[[str, Object], None]] = []
        """Called with "apply" or "delete" and the object, as a cloud's own controller would see it."""
        self._paths: dict[str, list[str]] = {}
        """The API paths of the objects that each Pulumi resource made."""

    def configure(self, settings: Props) -> None:
        if "kubeconfig" not in settings:
            raise Rejected("AmbientKubeconfig", "a Kubernetes resource has no provider, so it would use ~/.kube/config")
        self.upserts = settings.get("upsertExistingObjects") == "true"
        config = yaml.safe_load(settings["kubeconfig"])
        cluster = {"server": self._plane.endpoint, "certificate-authority-data": self._plane.certificate_data}
        if not cluster.items() <= config["clusters"][0]["cluster"].items():
            raise Rejected("Unreachable", "the kubeconfig does not name the cluster's endpoint and certificate")
        if self.tokens_expire and "exec" not in config["users"][0]["user"]:
            raise Rejected("Unauthorized", "a stored token expires during an update; use exec authentication")

    def invoke(self, token: str, args: Props) -> Props:
        raise Rejected("NotSimulated", f"the rehearsal cannot answer {token}")

    def check(self, kind: str, name: str, olds: Props, news: Props) -> tuple[Props, list[str]]:
        if kind == _RELEASE:
            located = str(news.get("chart")).startswith(("oci://", "./", "../", "/")) or "repositoryOpts" in news
            return news, [] if located else ["the chart has no repository"]
        generated = lookup(olds, "metadata.name") or f"{name}-{secrets.token_hex(4)}"
        return {**news, "metadata": {"name": generated, **news.get("metadata", {})}}, []

    def compared(self, kind: str, inputs: Props, outputs: Props) -> Props:
        return inputs

    def replaces(self, kind: str, olds: Props, news: Props) -> list[str]:
        if kind.startswith("pulumi:providers:"):
            paths = ["clusterIdentifier" if "clusterIdentifier" in news else "kubeconfig"]
        else:
            paths = ["name", "namespace"] if kind == _RELEASE else ["metadata.name", "metadata.namespace"]
            paths += ["parameters", "provisioner"] if kind.endswith(":StorageClass") else []
        return [path.partition(".")[0] for path in paths if lookup(olds, path) != lookup(news, path)]

    def preview(self, kind: str, id: str | None, inputs: Props) -> Props:
        return inputs

    def create(self, kind: str, inputs: Props) -> tuple[str, Props]:
        named = inputs if kind == _RELEASE else inputs["metadata"]
        id = "/".join(filter(None, [named.get("namespace"), named.get("name", secrets.token_hex(4))]))
        if f"{kind} {id}" in self._paths and (kind == _RELEASE or not self.upserts):
            raise Rejected("AlreadyExists", id)
        return id, self._put(kind, id, inputs, replace=kind == _RELEASE or self.upserts)

    def read(self, kind: str, id: str, outputs: Props) -> Props | None:
        self._require_cluster()
        return outputs if f"{kind} {id}" in self._paths else None

    def update(self, kind: str, id: str, inputs: Props) -> Props:
        return self._put(kind, id, inputs, replace=True)

    def delete(self, kind: str, id: str, outputs: Props) -> None:
        self._require_cluster()
        if kind == _RELEASE:
            self.releases.pop(id, None)
        for path in self._paths.pop(f"{kind} {id}", []):
            self._kube.delete(path)
        for observer in self.observers if kind != _RELEASE else []:
            observer("delete", outputs)

    def wipe(self) -> None:
        """Simulate the cluster's deletion, by deleting the stack's objects and gpuyard's ConfigMaps."""
        paths = [path for made in self._paths.values() for path in made]
        self._paths, self.releases = {}, {}
        for path in [*reversed(paths), "/api/v1/namespaces/gpuyard/configmaps"]:
            self._kube.delete(path)

    def define(self, api_version: str, kind: str, scope: str = "Namespaced") -> None:
        """Add a CRD that accepts any content."""
        self._apply(charts.definition(api_version, kind, scope), replace=True)

    def install(self, release: charts.Release) -> list[str]:
        """Act like `helm install --wait`. Returns the objects' paths, except for CRDs, which outlive a release."""
        if self._kube.get(f"/api/v1/namespaces/{release.namespace}") is None:
            raise Rejected("NotFound", f"the namespace {release.namespace} does not exist")
        quotas = f"/api/v1/namespaces/{release.namespace}/resourcequotas"
        if self.critical_pods_need_quota and release.chart == "gpu-operator" and not self._kube.items(quotas):
            raise Rejected("Timeout", "insufficient quota to match these scopes: PriorityClass In system-node-critical")
        for custom_kind in charts.CUSTOM_KINDS.get(release.chart, []):
            # A definition that is there already, such as the chart's real one, stays.
            self._kube.create(
                "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", charts.definition(*custom_kind)
            )
        config_maps = list(map(name_of, self._kube.items(f"/api/v1/namespaces/{release.namespace}/configmaps")))
        paths = [self._apply(item, replace=True) for item in charts.objects(release, config_maps)]
        for path in paths:
            if "/deployments/" in path:
                self._wait(
                    lambda path=path: lookup(self._kube.get(path), "status.readyReplicas"), f"{path} to be ready"
                )
        self.releases[f"{release.namespace}/{release.name}"] = release
        if claim := lookup(release.values, "prometheus.prometheusSpec.storageSpec.volumeClaimTemplate"):
            # A StatefulSet's claim is no part of the release.
            metadata = {**claim.get("metadata", {}), "name": "prometheus-db"}
            self._kube.create(
                f"/api/v1/namespaces/{release.namespace}/persistentvolumeclaims", claim | {"metadata": metadata}
            )
        # Helm does not wait for workloads that an operator starts.
        for item in charts.started_by_operator(release, lambda: self._kube.get(paths[0]) or {}):
            paths.append(self._apply(item, replace=True))
        return paths

    def _put(self, kind: str, id: str, inputs: Props, *, replace: bool) -> Props:
        self._require_cluster()
        if kind != _RELEASE:
            self._paths[f"{kind} {id}"] = [
                self._apply(item, replace=replace) for item in (inputs, *charts.made_from(inputs))
            ]
            for observer in self.observers:
                observer("apply", inputs)
            return inputs
        values: Props = {}
        for layer in [
            *(json.loads(file["text"]) for file in inputs.get("valueYamlFiles", [])),
            inputs.get("values", {}),
        ]:
            values = plain(merged(values, layer))
        # An upgrade that brings no values keeps the last release's values.
        if not (values or inputs.get("resetValues")) and id in self.releases:
            values = self.releases[id].values
        chart, namespace = inputs["chart"].rpartition("/")[2], inputs.get("namespace", "default")
        release = charts.Release(id.rpartition("/")[2], namespace, chart, inputs.get("version", ""), values)
        self._paths[f"{kind} {id}"] = self.install(release)
        # The real provider also returns the values, which is how a secret in a values file could reach state.
        return {**inputs, "values": values}

    def _apply(self, item: Object, *, replace: bool) -> str:
        version = item["apiVersion"]
        base = f"/apis/{version}" if "/" in version else f"/api/{version}"

        def served() -> Object | None:
            kinds = (self._kube.get(base) or {}).get("resources", [])
            return next((entry for entry in kinds if entry["kind"] == item["kind"] and "/" not in entry["name"]), None)

        self._wait(served, f"the kind {item['kind']} in {version}", 10)
        resource = served() or {}
        scope = f"/namespaces/{item['metadata'].get('namespace', 'default')}" if resource["namespaced"] else ""
        collection = f"{base}{scope}/{resource['name']}"
        path = f"{collection}/{name_of(item)}"
        self._wait(lambda: not lookup(self._kube.get(path), "metadata.deletionTimestamp"), f"the old {path} to go")
        exists = replace and self._kube.get(path)
        self._kube.send(
            "PUT" if exists else "POST", path if exists else collection, _over(exists, item), fieldValidation="Strict"
        )
        return path

    def _require_cluster(self) -> None:
        if not self.is_reachable():
            raise Rejected("Unreachable", "Kubernetes cluster unreachable")

    def _wait(self, done: Callable[[], object], what: str, seconds: float = _WAIT_SECONDS) -> None:
        deadline = time.monotonic() + seconds
        while not done():
            if time.monotonic() > deadline:
                raise Rejected("Timeout", f"waiting for {what}")
            time.sleep(0.05)


def _over(existing: object, item: Object) -> Object:
    """Add the existing object's resourceVersion, without which a custom resource refuses an update."""
    if not isinstance(existing, dict) or item["apiVersion"] in ("v1", "apps/v1"):
        return item
    return {**item, "metadata": {**item["metadata"], "resourceVersion": existing["metadata"]["resourceVersion"]}}
