"""Compare each node's own tests with those of its peers, which finds a slow node without another round."""

import statistics
from collections.abc import Iterator, Mapping

from gpuyard.validation.model.findings import GateFinding, fault, warning, whole_racks
from gpuyard.validation.nccl import judge
from gpuyard.validation.nccl.run import Run
from gpuyard.validation.stages.context import Inspection
from gpuyard.validation.test_pods.pod_checks import IN_NODE, OWN_FABRIC, SECOND_TRY

SLOW = 0.7
"""A node is slow below this fraction of its peers' or the published bandwidth. Half a fabric gives 0.55."""


def compare_nodes(inspection: Inspection) -> list[GateFinding]:
    readings, published = inspection.readings, inspection.spec.published.node
    in_node, own_fabric = (
        {pod.node: run for pod in inspection.pods if (run := pod.read(check))} for check in (IN_NODE, OWN_FABRIC)
    )
    for node, run in in_node.items():
        readings.of(node).in_node_busbw = _speed(run)
    for node, run in own_fabric.items():
        readings.of(node).own_fabric_busbw = _speed(run)
    results = readings.node_results.items()
    peers_in_node = [peer.in_node_busbw for peer in inspection.peers if peer.in_node_busbw]
    peers_fabric = [peer.own_fabric_busbw for peer in inspection.peers if peer.own_fabric_busbw]
    inside, through = (
        {node: getattr(own, key) for node, own in results} for key in ("in_node_busbw", "own_fabric_busbw")
    )
    # The peers' figures are old, and the fabric may have failed for every node since they were measured.
    stalled = "fabric-stalled" if peers_fabric and not inspection.spec.crosses_fabric else None
    found = [
        *_failures(in_node, "the all-reduce inside it", "node-test-failed" if peers_in_node else None),
        *_slow(inside, peers_in_node, "slow-in-node", "among its own GPUs", published),
        *_failures(own_fabric, "the all-reduce through its own adapters", stalled),
        *_slow(through, peers_fabric, "slow-fabric", "through its own adapters", None),
    ]
    retried = [pod.node for pod in inspection.pods if SECOND_TRY in pod.log]
    found += [warning("gpu-warning", "a test of its own did not finish at the first try", node) for node in retried]
    # A fault that is already known accounts for a node's figures, and may need no more than a reboot.
    explained = {item.node for item in inspection.faults if item.node}
    found = [item for item in found if item.node not in explained]
    # A test that did not finish has its cause's action, which `bad-node` would turn into a replacement.
    named = sorted({item.node for item in found if item.node and not (item.is_warning or item.action)})
    shared = {node for own in whole_racks(set(named), readings.rack_members).values() for node in own}
    if len(named) < len(readings.nodes):
        own = (node for node in named if node not in shared)
        found += [fault("bad-node", "it fails a test of its own that its peers pass", node) for node in own]
    return found


def _speed(run: Run) -> float | None:
    return run.peak_busbw if run.complete else None


def _failures(runs: Mapping[str, Run], what: str, if_none_works: str | None) -> Iterator[GateFinding]:
    """A test that fails on every node may be one that this image or cloud cannot run, which only warns."""
    code = "node-test-failed" if any(run.complete for run in runs.values()) else if_none_works
    for node, run in runs.items():
        if run.wrong_rows or run.out_of_bounds:
            yield fault("wrong-values", f"{what} returned wrong values", node)
        elif not run.complete:
            causes = judge.causes(run.evidence, run)
            said = " ".join([f"{what} did not finish.", *(cause.message for cause in causes[:2])])
            action = judge.action_for(causes) if code == "node-test-failed" else "none"
            yield fault(code, said, node, action) if code else warning("health-unknown", said, node)


def _slow(
    speeds: Mapping[str, float | None], peers: list[float], code: str, where: str, published: float | None
) -> Iterator[GateFinding]:
    known = {node: speed for node, speed in speeds.items() if speed}
    usual = statistics.median_high([*known.values(), *peers]) if known else 0
    for node, speed in known.items():
        if speed < usual * SLOW:
            yield fault(code, f"{speed:.0f} GB/s {where}, where its peers reach {usual:.0f}", node)
        elif published and speed < published * SLOW:
            yield fault(code, f"{speed:.0f} GB/s {where}, where {published:.0f} is published", node)
