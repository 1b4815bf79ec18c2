"""Test what is new in a pool, without taking GPUs from anyone."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from gpuyard.kube.client import Kube
from gpuyard.validation import gate
from gpuyard.validation.inspection import Progress
from gpuyard.validation.inventory import gpu_work, pool_nodes
from gpuyard.validation.node_history import NodeTest, last_tests
from gpuyard.validation.quarantine import is_quarantined
from gpuyard.validation.record import read_records
from gpuyard.validation.spec import GateSpec
from gpuyard.validation.standing import standing_verdict
from gpuyard.validation.verdict import Verdict

_RETRY = timedelta(minutes=15)


def untested_nodes(kube: Kube, spec: GateSpec) -> list[str]:
    """New or rebooted, or in a run that settled nothing. A suspect waits for its repair, and a cordon for its owner."""
    record, nodes = read_records(kube).get(spec.pool), pool_nodes(kube, spec)
    tests, suspects = last_tests(kube, spec.pool, record, nodes), standing_verdict(kube, spec, record).suspects
    return [
        name
        for name, node in sorted(nodes.items())
        if name not in suspects
        and (name not in tests or _is_due(tests[name]))
        and (is_quarantined(node) or not node["spec"].get("unschedulable"))
    ]


def _is_due(test: NodeTest) -> bool:
    return test.outcome == "undecided" and datetime.now(UTC) - datetime.fromisoformat(test.at) > _RETRY


def retest(kube: Kube, spec: GateSpec, say: Progress, log_folder: Path) -> Verdict | None:
    """The whole pool if it is whole and idle, or else its untested nodes that are. None if there are none."""
    nodes, work = pool_nodes(kube, spec), gpu_work(kube, spec)
    run = spec.model_copy(update={"quarantines": True, "pending": None, "skipped": None})
    is_free = [
        name not in work and (is_quarantined(node) or not node["spec"].get("unschedulable"))
        for name, node in nodes.items()
    ]
    if not (nodes and len(nodes) == spec.nodes and all(is_free)):
        idle = [name for name in untested_nodes(kube, spec) if name not in work]
        if not idle:
            return None
        run = run.narrowed_to(idle)
    return gate.validate(kube, run, say, log_folder, own_spec=spec.model_copy(update={"pending": None}))
