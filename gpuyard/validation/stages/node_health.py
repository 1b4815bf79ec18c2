"""Judge each node by what its own pod shows: its GPUs, its NVLinks, and how it reached the fabric."""

from collections.abc import Iterator
from dataclasses import replace

from gpuyard.validation.model.findings import GateFinding, fault, warning
from gpuyard.validation.model.reasons import reason
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Check
from gpuyard.validation.nccl import judge
from gpuyard.validation.nodes.gpu_health import before_and_after, gpu_findings, nvlink_findings, throttling_between
from gpuyard.validation.nodes.recipe_checks import NVIDIA_SMI
from gpuyard.validation.stages.context import Inspection
from gpuyard.validation.test_pods.jobs import GroupResult, PodResult
from gpuyard.validation.test_pods.pod_checks import GPUS_AFTER, GPUS_BEFORE, NVLINKS


def judge_nodes(inspection: Inspection) -> list[GateFinding]:
    spec, readings, pods = inspection.spec, inspection.readings, inspection.pods
    reports = {pod.node: report for pod in pods if (report := pod.read(GPUS_BEFORE))}
    # The hosts of a type without NVLink need not be alike.
    widest = max((report.widest_link for report in reports.values() if spec.hardware.nvlinks), default=0)
    for node, report in reports.items():
        readings.gpu_uuids[node], readings.of(node).gpu_uuid = report.uuids, min(report.uuids, default=None)
        readings.of(node).tray = report.tray if spec.racks else None
    of_gpus = [replace(found, node=pod.node) for pod in pods for found in gpu_health(pod, spec, widest)]
    unread = [pod for group in inspection.groups for pod in group.pods if pod.log_error]
    if (has_faults := any(not found.is_warning for found in of_gpus)) or not unread:
        readings.checks[NVIDIA_SMI] = Check(name=NVIDIA_SMI, status="failed" if has_faults else "passed")
    of_fabric = [found for group in inspection.groups if len(group.nodes) > 1 for found in fabric_use(group, spec)]
    return [*of_gpus, *of_fabric, *(fault("log-unread", pod.log_error, pod.node) for pod in unread)]


def gpu_health(pod: PodResult, spec: GateSpec, widest: int = 0) -> Iterator[GateFinding]:
    sides = []
    for check in (GPUS_BEFORE, GPUS_AFTER):
        section, report = pod.section(check), pod.read(check)
        if report:
            sides.append(
                gpu_findings(
                    report, expected=spec.gpus_per_node, has_nvswitch=spec.hardware.reports_nvswitch, widest=widest
                )
            )
        elif section and section.status is not None:
            said = section.text.strip()[:200] or "no answer"
            is_absent = "failed to run command" in said
            sides.append([fault("no-report" if is_absent else "missing-gpu", f"nvidia-smi gives no report: {said}")])
        elif check is GPUS_BEFORE and pod.exit_code is not None:
            yield fault("no-report", f"its pod reported nothing about its GPUs. {pod.log.strip()[-300:]}".strip())
            return
        else:
            sides.append([warning("health-unknown", "its pod did not finish reading its GPUs")])
    yield from before_and_after(*sides)
    if (before := pod.read(GPUS_BEFORE)) and (after := pod.read(GPUS_AFTER)):
        yield from throttling_between(before, after)
    yield from map(GateFinding, judge.broken_nvls(pod.evidence))
    if (links := pod.read(NVLINKS)) is not None:
        yield from nvlink_findings(links, spec.hardware.nvlinks)


def fabric_use(group: GroupResult, spec: GateSpec) -> list[GateFinding]:
    """The faults in how each node of a run reached the fabric."""
    finished = any(pod.index == 0 and pod.exit_code == 0 for pod in group.pods)
    read = (pod for pod in group.pods if not pod.log_error)
    return [replace(found, node=pod.node) for pod in read for found in _fabric_faults(pod, spec, finished)]


def _fabric_faults(pod: PodResult, spec: GateSpec, finished: bool) -> Iterator[GateFinding]:
    """A run that did not finish may have ended before NCCL chose a network."""
    fabric, evidence = spec.fabric, pod.evidence
    if not fabric.proof or evidence.transport == "socket":
        yield from map(GateFinding, judge.transport_faults(evidence, fabric.transport, finished))
    elif finished and fabric.proof not in pod.all_reduce_log:
        remedy = "Check the fabric profile's image, mounts and proof."
        yield GateFinding(reason("transport-unproven", f"NCCL's log lacks {fabric.proof!r}.", remedy))
    if evidence.transport == "socket":
        return
    if spec.hardware.gpudirect and (line := evidence.gpudirect_off):
        yield GateFinding(judge.quoted("gpudirect-off", line))
    if evidence.adapters and evidence.adapters < spec.devices_per_node:
        yield fault("missing-adapter", f"NCCL opened {evidence.adapters} of its {spec.devices_per_node} adapters")
