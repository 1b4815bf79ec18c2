"""Record the hardware and software that were measured, so that a report can serve as a support case."""

from collections import defaultdict
from collections.abc import Iterable

from gpuyard import __version__
from gpuyard.kube.client import labels_of
from gpuyard.validation.model.findings import GateFinding
from gpuyard.validation.nodes.status import DRIVER_VERSION
from gpuyard.validation.stages.context import Inspection
from gpuyard.validation.test_pods.pod_checks import GPUS_BEFORE, MODULE_PARAMETERS


def note_environment(inspection: Inspection) -> list[GateFinding]:
    """Works even if no test pod ran, with only the facts from the nodes' labels and status, and the spec."""
    spec, nodes, pods = inspection.spec, inspection.live_nodes(), inspection.pods
    labels, infos = list(map(labels_of, nodes)), [node["status"].get("nodeInfo", {}) for node in nodes]
    reports = [report for pod in pods if (report := pod.read(GPUS_BEFORE))]
    parameters = defaultdict(list)
    for pod in pods:
        for name, value in (pod.read(MODULE_PARAMETERS) or {}).items():
            parameters[name].append(value)
    inspection.readings.environment = {
        "instance_type": _all(item.get("node.kubernetes.io/instance-type") for item in labels)
        or spec.hardware.instance_type,
        "zone": _all(item.get("topology.kubernetes.io/zone") for item in labels),
        "image": _all(info.get("osImage") for info in infos),
        "kernel": _all(info.get("kernelVersion") for info in infos),
        "kubelet": _all(info.get("kubeletVersion") for info in infos),
        "gpu": _all(gpu.get("product_name") for report in reports for gpu in report.gpus),
        "driver": _all(report.driver for report in reports) or _all(item.get(DRIVER_VERSION) for item in labels),
        "cuda": _all(report.cuda for report in reports),
        "module_parameters": {name: _all(values) or "" for name, values in sorted(parameters.items())},
        "nccl": _all(pod.evidence.nccl_version for pod in pods),
        "test_image": spec.fabric.image,
        "fabric": spec.fabric.transport,
        "variables": spec.fabric.env,
        "gpuyard": __version__,
    }
    return []


def _all(values: Iterable[str | None]) -> str | None:
    return ", ".join(sorted(set(filter(None, values)))) or None
