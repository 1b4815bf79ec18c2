"""The few parts of each chart that the nodes and the gate can notice. No chart is downloaded or rendered."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from gpuyard.kube.client import Object
from gpuyard.rehearsal.cluster import dra_driver
from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.provider import Rejected
from gpuyard.support.trees import lookup

SLURM_WORKER = "rehearsal.gpuyard/slurm-worker"
PLUGIN_ANNOTATION = "rehearsal.gpuyard/plugin"

# By chart: apiVersion, kind and scope.
CUSTOM_KINDS = {
    "gpu-operator": [("nvidia.com/v1", "ClusterPolicy", "Cluster")],
    "cert-manager": [
        ("cert-manager.io/v1", "Certificate", "Namespaced"),
        ("cert-manager.io/v1", "Issuer", "Namespaced"),
        ("cert-manager.io/v1", "ClusterIssuer", "Cluster"),
    ],
    "kube-prometheus-stack": [
        ("monitoring.coreos.com/v1", kind, "Namespaced") for kind in ("ServiceMonitor", "PodMonitor", "PrometheusRule")
    ],
    "kubeflow-trainer": [
        ("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", "Cluster"),
        ("trainer.kubeflow.org/v1alpha1", "TrainJob", "Namespaced"),
    ],
    "network-operator": [
        ("mellanox.com/v1alpha1", "NicClusterPolicy", "Cluster"),
        ("nfd.k8s-sigs.io/v1alpha1", "NodeFeatureRule", "Cluster"),
    ],
    "gke-crds": [("networking.gke.io/v1", kind, "Cluster") for kind in ("Network", "GKENetworkParamSet")],
    "kueue": [
        *(("kueue.x-k8s.io/v1beta2", kind, "Cluster") for kind in ("Topology", "ResourceFlavor", "ClusterQueue")),
        ("kueue.x-k8s.io/v1beta2", "WorkloadPriorityClass", "Cluster"),
        *(("kueue.x-k8s.io/v1beta2", kind, "Namespaced") for kind in ("LocalQueue", "Workload")),
    ],
    "slurm-operator-crds": [("slinky.slurm.net/v1beta1", kind, "Namespaced") for kind in ("NodeSet", "LoginSet")],
    dra_driver.CHART: [("resource.nvidia.com/v1beta1", "ComputeDomain", "Namespaced")],
    "dynamo-crds": [("nvidia.com/v1alpha1", "DynamoGraphDeployment", "Namespaced")],
    "kai-scheduler": [("scheduling.run.ai/v2", "Queue", "Cluster")],
}
_STARTED = {
    "slurm": ("StatefulSet", "slurm-controller"),
    "kube-prometheus-stack": ("StatefulSet", "prometheus"),
    "kai-scheduler": ("Deployment", "kai-scheduler-default"),
}
_OPERATOR_TOLERATIONS = [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}]


@dataclass(frozen=True)
class Release:
    name: str
    namespace: str
    chart: str
    version: str
    values: dict[str, Any]


def definition(api_version: str, kind: str, scope: str) -> Object:
    """A CRD that accepts any content."""
    group, version = api_version.split("/")
    plural = kind.lower().removesuffix("y") + {"y": "ies", "s": "es"}.get(kind[-1], "s")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


def objects(release: Release, config_maps: list[str]) -> Iterator[Object]:
    """The objects that the chart installs. `config_maps` names the ConfigMaps already in the release's namespace."""
    values = release.values
    if release.chart == "aws-efa-k8s-device-plugin":
        # The chart runs only on instance types that it lists, and lists p6-b200 from v0.5.10.
        knows_p6 = tuple(map(int, release.version.lstrip("v").split("-")[0].split("."))) >= (0, 5, 10)
        selector = {"nvidia.com/gpu.present": str(knows_p6).lower(), **(values.get("nodeSelector") or {})}
        name = values.get("fullnameOverride") or f"{release.name}-{release.chart}"
        yield _workload("DaemonSet", name, release, selector, values.get("tolerations"), {"serves": "efa"})
    elif release.chart == "gpu-operator":
        yield _workload("Deployment", "gpu-operator", release)
        parameters = lookup(values, "driver.kernelModuleConfig.name")
        driver = lookup(values, "driver.enabled", True)
        plugin = {
            "serves": "gpu" if lookup(values, "devicePlugin.enabled", True) else "nothing",
            "driver": driver,
            "parameters": parameters if driver else None,
            "lacks_parameters": driver and parameters not in (None, "", *config_maps),
            "waits_for_ofed": driver and lookup(values, "driver.rdma.enabled"),
        }
        # An operand needs Node Feature Discovery on its node too.
        paths = "daemonsets.tolerations", "node-feature-discovery.worker.tolerations"
        operands, discovery = (lookup(values, path, _OPERATOR_TOLERATIONS) for path in paths)
        selector = {"nvidia.com/gpu.present": "true"}
        validator = _workload(
            "DaemonSet", "nvidia-operator-validator", release, selector, discovery and operands, plugin
        )
        validator["spec"]["template"]["spec"]["initContainers"] = [{"name": "cuda-validation", "image": "simulated"}]
        yield validator
        policy = {"metadata": {"name": "cluster-policy"}, "status": {"state": "ready"}}
        yield {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", **policy}
    elif release.chart == dra_driver.CHART:
        if lookup(values, "resources.gpus.enabled", True) or release.namespace == "default":
            raise Rejected("Invalid", "the chart refuses resources.gpus.enabled, and the default namespace")
        yield _workload("Deployment", f"{release.chart}-controller", release)
        tolerations = lookup(values, "kubeletPlugin.tolerations", _OPERATOR_TOLERATIONS)
        plugin = {"serves": "channel", "driver_root": values.get("nvidiaDriverRoot", "/")}
        selector = {"nvidia.com/gpu.present": "true"}
        yield _workload("DaemonSet", f"{release.chart}-kubelet-plugin", release, selector, tolerations, plugin)
        yield dra_driver.device_class()
    elif not release.chart.endswith("-crds"):
        yield _workload("Deployment", release.name, release)


def started_by_operator(release: Release, operator: Callable[[], Object]) -> Iterator[Object]:
    """The workloads that the chart's operator starts once it runs."""
    if release.chart in _STARTED:
        kind, name = _STARTED[release.chart]
        item, owner = _workload(kind, name, release), operator()["metadata"]
        reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": owner["name"], "uid": owner["uid"]}
        item["metadata"]["ownerReferences"] = [reference]
        yield item


def made_from(item: Object) -> Iterator[Object]:
    """The objects that an operator would create for a custom resource. `slinky.py` makes a PodTemplate's pods."""
    if item["kind"] == "NodeSet" and item["spec"].get("scalingMode") == "DaemonSet":
        labels = {"app": item["metadata"]["name"], SLURM_WORKER: "true"}
        pod = {**item["spec"]["template"]["spec"], "hostname": None}
        containers = [{**item["spec"]["slurmd"], "name": "slurmd"}]
        template = {"metadata": {"labels": labels}, "spec": {**pod, "containers": containers}}
        yield {"apiVersion": "v1", "kind": "PodTemplate", "metadata": item["metadata"], "template": template}
    elif item["kind"] == "LoginSet":
        spec, labels = item["spec"], {"app.kubernetes.io/name": "login"}
        pod = {**spec["template"]["spec"], "containers": [{**spec["login"], "name": "login"}]}
        replicas = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
        yield {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": item["metadata"], "spec": replicas}


def advertised(plugin: dict[str, Any], machine: Machine) -> dict[str, str] | None:
    """The resources that a device plugin's pod advertises on this node, or None if the pod never turns Ready."""
    if plugin["serves"] == "efa":
        return {"vpc.amazonaws.com/efa": str(machine.fabric_devices)}
    if plugin["serves"] == "channel":
        in_image = "/home/kubernetes/bin/nvidia" if machine.network == "gIB" else "/"
        finds_driver = plugin["driver_root"] == (in_image if machine.has_driver else "/run/nvidia/driver")
        return {} if finds_driver and machine.nvswitch_is_up else None
    stuck = plugin["lacks_parameters"] or (plugin["waits_for_ofed"] and machine.network == "efa")
    two_plugins = plugin["serves"] == "gpu" and machine.has_device_plugin
    if stuck or two_plugins or plugin["driver"] == machine.has_driver:
        return None
    return {"nvidia.com/gpu": str(machine.working_gpus)} if plugin["serves"] == "gpu" else {}


def _workload(
    kind: str,
    name: str,
    release: Release,
    selector: dict[str, str] | None = None,
    tolerations: Any = None,
    plugin: dict[str, Any] | None = None,
) -> Object:
    pod = {"containers": [{"name": "main", "image": "simulated"}], "nodeSelector": selector, "tolerations": tolerations}
    annotations = {PLUGIN_ANNOTATION: json.dumps(plugin)} if plugin else {}
    template = {"metadata": {"labels": {"app": name}, "annotations": annotations}, "spec": pod}
    labels = {"app.kubernetes.io/version": release.version.replace("+", "_")}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": release.namespace, "labels": labels},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }
