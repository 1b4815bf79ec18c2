"""Judge the all-reduce itself: across the pool, or inside each node."""

from collections.abc import Collection, Iterator

from gpuyard.validation.model.findings import GateFinding, fault, warning
from gpuyard.validation.model.reasons import CODES, reason
from gpuyard.validation.model.spec import GateSpec, Threshold
from gpuyard.validation.model.verdict import Reason
from gpuyard.validation.nccl import judge
from gpuyard.validation.nccl.log import read_runs
from gpuyard.validation.nccl.run import Evidence, Run
from gpuyard.validation.stages.context import Inspection
from gpuyard.validation.test_pods.jobs import GroupResult
from gpuyard.validation.test_pods.pod_checks import RAILS

# No figure is published for the rails alone. Healthy rails should come within a tenth of their line rate.
_SLOW_RAIL = 0.7


def judge_all_reduce(inspection: Inspection) -> Iterator[GateFinding]:
    spec, readings, runs = inspection.spec, inspection.readings, []
    if spec.racks and spec.crosses_fabric:
        return  # Each rack has its own run, which racks.py judges.
    for group in inspection.groups:
        run, reasons = judge_group(group, spec, spec.bar_for(len(group.nodes)))
        runs.append(run)
        if spec.crosses_fabric:
            yield from map(GateFinding, reasons)
            continue
        (node,) = group.nodes
        readings.of(node).in_node_busbw = run.peak_busbw if run.complete else None
        if reasons and not any(found.node == node for found in inspection.faults):
            yield GateFinding(reasons[0], node)
            if not CODES[reasons[0].code].action and (len(inspection.groups) > 1 or inspection.peers):
                yield fault("node-test-failed", reasons[0].message, node, judge.action_for(reasons))
    readings.run = min(runs, key=lambda run: run.busbw or 0)
    rails = next((run for pod in inspection.pods if (run := pod.read(RAILS))), None)
    if rails and not rails.complete:
        yield warning("health-unknown", "The test of the fabric without NVLink did not finish.")
    elif rails and rails.wrong_rows:
        yield fault("wrong-values", "Without NVLink, the all-reduce returned wrong values.")
    elif rails:
        readings.rail_busbw, line_rate = rails.peak_busbw, spec.hardware.rail_speed
        if line_rate and (rails.peak_busbw or 0) < line_rate * _SLOW_RAIL:
            yield warning(
                "slow-rail", f"Without NVLink the slowest GPU moves {rails.peak_busbw:g} GB/s, of {line_rate:g}."
            )


def judge_group(
    group: GroupResult, spec: GateSpec, threshold: Threshold | None, racks: Collection[list[str]] = ()
) -> tuple[Run, list[Reason]]:
    """A Job's run, and why it does not pass. Without the launcher's log, nothing can be said either way.

    `racks` gives each rack's nodes, for a run across racks.
    """
    launcher = next((pod for pod in group.pods if pod.index == 0), None)
    if launcher and launcher.log_error:
        return Run(), []
    run = next(read_runs(launcher.all_reduce_log.splitlines() if launcher else []), Run())
    expected = judge.Expectation(len(group.nodes), spec.gpus_per_node, threshold, "any", spec.hardware.largest_bytes)
    reasons = judge.faults(run, expected)
    if group.overdue:
        reasons.insert(
            0, reason("hang", "The test was still running at the gate's deadline, or after a peer had ended.")
        )
    elif not reasons and launcher and launcher.exit_code != 0:
        reasons.append(reason("exit-status", f"mpirun exited with status {launcher.exit_code}."))
    if sorted(pod.node for pod in group.pods) != sorted(group.nodes):
        reasons.append(reason("wrong-ranks", "The test did not end with one pod on each node."))
    evidence = Evidence()
    for pod in group.pods:
        evidence.add(pod.evidence)
    if spec.fabric.proof and all(spec.fabric.proof in pod.all_reduce_log for pod in group.pods):
        run.evidence.networks.add(spec.fabric.transport)
    if not spec.hardware.gpudirect:
        evidence.signatures.pop("gpudirect-off", None)
    if spec.racks and len(group.nodes) > 1 and run.complete:
        reasons[:0] = _nvlink_proof(group, spec.gpus_per_node, racks or [group.nodes])
    causes = judge.causes(evidence, run, uses_network=len(group.nodes) > 1)
    return run, judge.distinct([*causes, *reasons]) if reasons else []


def _nvlink_proof(group: GroupResult, gpus: int, racks: Collection[list[str]]) -> list[Reason]:
    """If one rank's fabric is not ready, NCCL drops multi-node NVLink for every rank, and logs nothing."""
    ranks = {node: len(rack) * gpus for rack in racks if len(rack) > 1 for node in rack}
    for pod in (pod for pod in group.pods if pod.node in ranks and not pod.log_error):
        if (sizes := pod.evidence.clique_sizes) != {ranks[pod.node]}:
            shown = f"joins only {min(sizes)} of {ranks[pod.node]} GPUs by" if sizes else "does not show multi-node"
            return [reason("nvlink-fallback", f"NCCL's log {shown} NVLink.")]
    return []
