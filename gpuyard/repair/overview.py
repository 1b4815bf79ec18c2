"""What `gpuyard status` shows of a pool beside its verdict: each node, and the recent repairs."""

from dataclasses import dataclass

from gpuyard.kube.client import Kube, Object
from gpuyard.kube.node_users import node_users
from gpuyard.labels import UNTESTED_TAINT
from gpuyard.repair.journal import Repair, read_journal
from gpuyard.repair.node_actions import CloudStatus, cloud_status
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.nodes.quarantine import has_taint, is_cordoned, is_quarantined, quarantined_among
from gpuyard.validation.nodes.status import instance_of, node_faults, pool_nodes
from gpuyard.validation.records.config_maps import Record
from gpuyard.validation.records.current_verdict import standing_verdict
from gpuyard.validation.records.node_tests import NodeTest, last_tests
from gpuyard.validation.records.trend import read_history

_RECENT = 5


@dataclass(frozen=True)
class NodeRow:
    node: str
    instance_id: str
    health: str
    """One of healthy, suspect, unhealthy, untested and undecided."""
    detail: str
    tested_at: str | None
    gpus_in_use: int
    gpus: int


@dataclass(frozen=True)
class Overview:
    verdict: Verdict
    nodes: list[NodeRow]
    repairs: list[Repair]
    cloud: CloudStatus


def overview(kube: Kube, spec: GateSpec, record: Record | None) -> Overview:
    verdict, nodes = standing_verdict(kube, spec, record), pool_nodes(kube, spec)
    tests, users = last_tests(kube, spec.pool, record, nodes), node_users(kube, nodes, spec.operator_namespace)
    verdict.quarantined = quarantined_among(nodes)
    verdict.history = read_history(kube, spec.pool)
    codes = {suspect.node: suspect.codes for suspect in verdict.suspect_details}
    rows = [
        NodeRow(
            name,
            instance_of(node),
            *_health(node, spec, tests.get(name), codes.get(name)),
            tests[name].at if name in tests else None,
            min(spec.gpus_per_node, sum(user.gpus for user in users.get(name, []) if user.is_work)),
            spec.gpus_per_node,
        )
        for name, node in sorted(nodes.items())
    ]
    return Overview(verdict, rows, read_journal(kube, spec.pool).repairs[-_RECENT:], cloud_status(kube, spec))


def _health(node: Object, spec: GateSpec, test: NodeTest | None, codes: list[str] | None) -> tuple[str, str]:
    faults = [found.reason.code for found in node_faults([node], spec) if found.reason.code != "node-cordoned"]
    marks = {
        "quarantined": is_quarantined(node),
        "held": has_taint(node, UNTESTED_TAINT),
        "cordoned": is_cordoned(node),
    }
    detail = ", ".join([*(mark for mark, is_set in marks.items() if is_set), *(codes or faults)[:2]])
    if codes is not None or (test and test.outcome == "failed"):
        return "suspect", detail
    if test is None:
        return "untested", detail
    return "unhealthy" if faults else "healthy" if test.outcome == "passed" else "undecided", detail
