"""Test what is new in a pool, without taking GPUs from anyone."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from gpuyard.kube.client import Kube
from gpuyard.validation import gate
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.nodes.quarantine import is_cordoned
from gpuyard.validation.nodes.status import node_faults, pods_using_gpus, pool_nodes
from gpuyard.validation.records.config_maps import read_records
from gpuyard.validation.records.current_verdict import standing_verdict
from gpuyard.validation.records.node_tests import last_tests
from gpuyard.validation.requested_run import as_requested
from gpuyard.validation.stages.context import Progress

_RETRY = timedelta(minutes=15)


def untested_nodes(kube: Kube, spec: GateSpec) -> list[str]:
    """The nodes due for a test: new, rebooted or perhaps recovered. Other suspects and cordoned nodes are left out."""
    record, nodes = read_records(kube).get(spec.pool), pool_nodes(kube, spec)
    tests = last_tests(kube, spec.pool, record, nodes)
    suspects = {item.node: item for item in standing_verdict(kube, spec, record).suspect_details}

    def is_due(name: str) -> bool:
        test, suspect = tests.get(name), suspects.get(name)
        is_old = test is None or datetime.now(UTC) - datetime.fromisoformat(test.at) > _RETRY
        if suspect is None:
            return test is None or (test.outcome != "passed" and is_old)
        # A node's status shows when these two faults clear. Other faults that no repair cures are retested at times.
        has_cleared = bool(suspect.codes) and set(suspect.codes) <= {"node-not-ready", "disk-pressure"}
        return (has_cleared or (suspect.action == "none" and is_old)) and not node_faults([nodes[name]], spec)

    return [name for name, node in sorted(nodes.items()) if not is_cordoned(node) and is_due(name)]


def retest(kube: Kube, spec: GateSpec, say: Progress, log_folder: Path) -> Verdict | None:
    """Test the whole pool if it is complete and idle, or else its idle untested nodes. None if nothing was tested."""
    nodes = pool_nodes(kube, spec)
    work = pods_using_gpus(kube, spec, nodes)
    run = as_requested(kube, spec).model_copy(update={"quarantines": True})
    is_free = [name not in work and not is_cordoned(node) for name, node in nodes.items()]
    if not (nodes and len(nodes) == spec.nodes and all(is_free)):
        idle = [name for name in untested_nodes(kube, spec) if name not in work]
        if not idle:
            return None
        run = run.narrowed_to(idle)
    return gate.validate(kube, run, say, log_folder, own_spec=spec.model_copy(update={"pending": None}))
