"""Judge one Job from what its pods reported."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.fabric.profile import FabricProfile
from gpuyard.validation import judge
from gpuyard.validation.inventory import NodeFault
from gpuyard.validation.nccl_log import read_evidence, read_runs
from gpuyard.validation.nccl_run import Evidence, Run
from gpuyard.validation.rounds import GroupResult, PodResult
from gpuyard.validation.signatures import BY_CODE
from gpuyard.validation.spec import GateSpec, Threshold
from gpuyard.validation.verdict import Reason

GPU_CODES = ("missing-gpu", "fabric-manager")
_GPU_LINE = "gpuyard-gpu: "


@dataclass(frozen=True)
class Assessment:
    run: Run
    reasons: list[Reason]
    node_faults: list[NodeFault]
    """What a node's own pod shows about it. These need no search."""
    ran: bool
    """False if the pods never got as far as testing the hardware."""

    @property
    def healthy(self) -> bool:
        return not (self.reasons or self.node_faults)


def assess(result: GroupResult, spec: GateSpec, threshold: Threshold | None) -> Assessment:
    if result.obstacle:
        return Assessment(Run(), [result.obstacle], [], ran=False)
    if killed := [pod.node for pod in result.pods if pod.stop_reason == "OOMKilled"]:
        message = f"The test pod on {killed[0]} ran out of memory and was killed."
        remedy = "The pod sets no memory limit. Look for a LimitRange or a policy that adds one; it needs 32 GiB."
        return Assessment(Run(), [Reason(code="oom", message=message, remedy=remedy)], [], ran=False)

    launcher = next((pod for pod in result.pods if pod.index == 0), None)
    run = next(read_runs(launcher.log.splitlines() if launcher else []), Run())
    reasons = judge.faults(
        run, judge.Expectation(len(result.nodes), spec.gpus_per_node, threshold, "any", spec.hardware.largest_bytes)
    )
    if result.overdue:
        message = "The test was still running at the gate's deadline, or after a peer had ended."
        reasons.insert(0, Reason(code="hang", message=message, remedy=BY_CODE["hang"].remedy))
    elif not reasons and (failed := [pod for pod in result.pods if pod.index == 0 and pod.exit_code != 0]):
        reasons.append(Reason(code="exit-status", message=f"mpirun exited with status {failed[0].exit_code}."))
    if sorted(pod.node for pod in result.pods) != sorted(result.nodes):
        reasons.append(Reason(code="wrong-ranks", message="The test did not end with one pod on each node."))

    faults, evidence = [], Evidence()
    for pod in result.pods:
        own = read_evidence(pod.log)
        evidence.add(own)
        found = list(_gpu_faults(pod, spec))
        if len(result.nodes) > 1:
            found += _transport_faults(pod, own, spec.fabric, run.complete)
        if _GPU_LINE not in pod.log:
            message = f"The pod on {pod.node} reported nothing about its GPUs. {pod.log.strip()[-300:]}".strip()
            reasons.append(Reason(code="no-report", message=message, remedy="Check that the image has bash."))
        else:
            faults += [NodeFault(pod.node, reason) for reason in found]
    if spec.fabric.proof and all(spec.fabric.proof in pod.log for pod in result.pods):
        run.evidence.networks.add(spec.fabric.transport)
    if reasons or faults:
        reasons = judge.distinct([*judge.causes(evidence), *reasons])
    return Assessment(run, reasons, faults, ran=True)


def _transport_faults(pod: PodResult, evidence: Evidence, fabric: FabricProfile, complete: bool) -> Iterator[Reason]:
    if not fabric.proof or evidence.transport == "socket":
        yield from judge.transport_faults(evidence, fabric.transport, complete)
    elif complete and fabric.proof not in pod.log:
        remedy = "Check the fabric profile's image, mounts and proof."
        yield Reason(code="transport-unproven", message=f"NCCL's log lacks {fabric.proof!r}.", remedy=remedy)


def _gpu_faults(pod: PodResult, spec: GateSpec) -> Iterator[Reason]:
    expected = spec.gpus_per_node
    healthy = [["Completed", "Success"], *([] if spec.hardware.reports_nvswitch else [["N/A"] * 2, ["[N/A]"] * 2])]
    lines = [line.removeprefix(_GPU_LINE) for line in pod.log.splitlines() if line.startswith(_GPU_LINE)]
    gpus = [fields for line in lines if len(fields := line.split(", ")) == 5 and fields[0].isdecimal()]
    if len(gpus) != expected:
        said = f" ({lines[0][:200]})" if lines and not gpus else ""
        message = f"nvidia-smi shows {len(gpus)} of {expected} GPUs{said}"
        yield Reason(code="missing-gpu", message=message, remedy=BY_CODE["gpu-error"].remedy)
    elif down := [fields for fields in gpus if fields[3:] not in healthy]:
        message = f"the NVSwitch fabric is '{', '.join(down[0][3:])}' on {len(down)} GPUs"
        yield Reason(code="fabric-manager", message=message, remedy=BY_CODE["fabric-manager"].remedy)
