"""When the pool has failed and no node's own pod says why, run pairs to find out."""

from functools import partial

from gpuyard.validation.model.findings import GateFinding, fault
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.stages.all_reduce import judge_group
from gpuyard.validation.stages.blame import UNKNOWN, Nodes, find_blame
from gpuyard.validation.stages.context import Inspection
from gpuyard.validation.stages.node_health import fabric_use
from gpuyard.validation.test_pods.jobs import GroupResult


def search_pairs(inspection: Inspection) -> list[GateFinding]:
    spec, readings = inspection.spec, inspection.readings
    faults = [found for found in inspection.faults if found.reason.code != "log-unread"]
    if not (faults and spec.crosses_fabric) or any(
        found.node or found.reason.code == "pool-changed" for found in faults
    ):
        return []
    floor = spec.threshold.busbw if spec.threshold else 0
    blame = find_blame(readings.nodes, partial(_measure, inspection), spec.published.pair, floor, readings.placement)
    readings.pairs = blame.pairs
    return [
        *(fault("bad-node", evidence, node) for node, evidence in blame.bad_nodes.items()),
        *map(GateFinding, blame.reasons),
    ]


def _measure(inspection: Inspection, pairs: list[Nodes]) -> list[float | None] | None:
    rounds = inspection.rounds
    if not rounds.seconds_left:
        return None
    inspection.say(f"round {rounds.count + 1}: {len(pairs)} pairs side by side")
    jobs = rounds.run([list(pair) for pair in pairs], partial(inspection.manifests.job, checks=()))
    # A pair that was cut short by the deadline says nothing against its nodes.
    return [_reading(job, inspection.spec) for job in jobs] if rounds.seconds_left else None


def _reading(job: GroupResult, spec: GateSpec) -> float | None:
    if job.obstacles or any(pod.log_error for pod in job.pods if pod.index == 0):
        return UNKNOWN
    run, reasons = judge_group(job, spec, None)
    off_fabric = any(list(fabric_use(pod, spec, run.complete)) for pod in job.pods if not pod.log_error)
    return None if reasons or off_fabric else run.busbw
