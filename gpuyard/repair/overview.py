"""What `gpuyard status` shows of a pool beside its verdict: each node, and the recent repairs."""

from dataclasses import dataclass

from gpuyard.kube.client import Kube, Object
from gpuyard.kube.node_users import users_among
from gpuyard.repair.journal import Repair, read_journal
from gpuyard.repair.node_actions import CloudStatus, cloud_status
from gpuyard.validation.health import NodeHealth, PoolHealth, read_health
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.nodes.quarantine import is_cordoned, is_quarantined, marks_of
from gpuyard.validation.nodes.status import instance_of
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
    gpus_in_use: int | None
    gpus: int


@dataclass(frozen=True)
class Overview:
    health: PoolHealth
    verdict: Verdict
    nodes: list[NodeRow]
    repairs: list[Repair]
    cloud: CloudStatus


def overview(kube: Kube, spec: GateSpec, pods: list[Object] | None) -> Overview:
    """`pods` are the cluster's, or None if the caller may not list them."""
    health = read_health(kube, spec)
    key = health.evidence.key
    users = users_among(pods or [], health.objects, spec.operator_namespace)
    rows = [
        NodeRow(
            name,
            instance_of(own.node),
            *_in_words(own),
            own.test.at if own.test else None,
            None
            if pods is None
            else min(spec.gpus_per_node, sum(user.gpus for user in users.get(name, []) if user.is_work)),
            spec.gpus_per_node,
        )
        for name, own in health.nodes.items()
    ]
    verdict = health.verdict.replacing(history=read_history(kube, key))
    return Overview(health, verdict, rows, read_journal(kube, key).repairs[-_RECENT:], cloud_status(kube, spec))


def _in_words(own: NodeHealth) -> tuple[str, str]:
    marks = {
        "quarantined": is_quarantined(own.node),
        "held": "untested" in marks_of(own.node),
        "leaving": "roll" in marks_of(own.node),
        "cordoned": is_cordoned(own.node),
    }
    codes = (own.suspect and own.suspect.codes) or [found.reason.code for found in own.faults]
    detail = ", ".join([*(mark for mark, is_set in marks.items() if is_set), *codes[:2]])
    if own.suspect or own.test is None:
        return "suspect" if own.suspect else "untested", detail
    return "unhealthy" if own.faults else "healthy" if own.has_passed else "undecided", detail
