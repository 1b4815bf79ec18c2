"""When a run has failed and no node's own pod says why, run pairs to find out. On racks, pairs stay within a rack."""

from collections.abc import Iterator
from functools import partial

from gpuyard.validation.model.findings import GateFinding, fault
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.stages.all_reduce import judge_group
from gpuyard.validation.stages.blame import UNKNOWN, Blame, Nodes, find_blame
from gpuyard.validation.stages.context import Inspection
from gpuyard.validation.stages.node_health import fabric_use
from gpuyard.validation.stages.racks import over_adapters
from gpuyard.validation.test_pods.jobs import GroupResult
from gpuyard.validation.test_pods.manifests import RunManifests

_OF_A_RACK = "Look at what the rack's nodes share, such as its switches, and report the rack to the cloud provider."


def search_pairs(inspection: Inspection) -> Iterator[GateFinding]:
    spec, readings, manifests = inspection.spec, inspection.readings, inspection.manifests
    faults = [found for found in inspection.faults if found.reason.code != "log-unread"]
    if not (faults and spec.crosses_fabric) or any(found.reason.code in ("pool-changed", "busy") for found in faults):
        return
    named, floor = {found.node for found in faults if found.node}, spec.threshold.busbw if spec.threshold else 0
    if not (spec.racks or named):
        measure = partial(_measure, inspection, manifests)
        blame = find_blame(readings.nodes, measure, spec.published.pair, floor, readings.placement)
        yield from _findings(inspection, blame)
    for rack in readings.racks.values():
        own = [found for found in faults if found.rack == rack.name]
        if own and len(rack.nodes) > 1 and named.isdisjoint(rack.nodes):
            is_nvlink = not all(found.is_of_adapters for found in own)
            measure = partial(_measure, inspection, manifests if is_nvlink else over_adapters(manifests))
            yield from _findings(inspection, find_blame(rack.nodes, measure, None, floor * is_nvlink), rack.name)


def _findings(inspection: Inspection, blame: Blame, rack: str | None = None) -> Iterator[GateFinding]:
    inspection.readings.pairs += blame.pairs
    yield from (fault("bad-node", evidence, node) for node, evidence in blame.bad_nodes.items())
    for item in blame.reasons:
        remedy = _OF_A_RACK if rack and item.code == "common-fault" else item.remedy
        yield GateFinding(item.model_copy(update={"remedy": remedy}), rack=rack)


def _measure(inspection: Inspection, manifests: RunManifests, pairs: list[Nodes]) -> list[float | None] | None:
    rounds = inspection.rounds
    if not rounds.seconds_left:
        return None
    inspection.say(f"round {rounds.count + 1}: {len(pairs)} pairs side by side")
    jobs = rounds.run([list(pair) for pair in pairs], partial(manifests.job, checks=()))
    # A pair that was cut short by the deadline says nothing against its nodes.
    return [_reading(job, manifests.spec) for job in jobs] if rounds.seconds_left else None


def _reading(job: GroupResult, spec: GateSpec) -> float | None:
    if job.obstacles or any(pod.log_error for pod in job.pods if pod.index == 0):
        return UNKNOWN
    run, reasons = judge_group(job, spec, None)
    return None if reasons or fabric_use(job, spec) else run.busbw
