"""Each node's last test and its outcome. The pool's verdict does not cover nodes that joined later."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel

from gpuyard.kube.client import Kube, Object
from gpuyard.validation.model.verdict import NodeResult, Verdict
from gpuyard.validation.nodes.status import identity
from gpuyard.validation.records.config_maps import Record, read_document, write_document
from gpuyard.validation.records.current_verdict import needs_a_partner

NodeTestOutcome = Literal["passed", "failed", "undecided"]


class NodeTest(BaseModel):
    instance: str
    boot: str
    at: str
    outcome: NodeTestOutcome
    result: NodeResult = NodeResult()


class _Stored(BaseModel):
    nodes: dict[str, NodeTest] = {}
    failed_in_pairs: list[str] = []
    """One GPU UUID for each host that passed its own tests, and failed when paired with other nodes."""


def last_tests(kube: Kube, pool: str, record: Record | None, nodes: Mapping[str, Object]) -> dict[str, NodeTest]:
    """The last test of each of `nodes`, leaving out any node that has been rebooted or replaced since."""
    # A pass from before this history was kept counts too.
    tests = (_tests_in(record) if record else {}) | read_document(kube, "tested", pool, _Stored).nodes
    now = {name: identity(node) for name, node in nodes.items()}
    return {
        name: test
        for name, test in tests.items()
        if name in now and (test.instance, test.boot) == (now[name]["instance"], now[name]["boot"])
    }


def note_tests(kube: Kube, earlier: Record | None, new: Record, nodes: Mapping[str, Object]) -> None:
    tests = last_tests(kube, new.spec.pool, earlier, nodes)
    for name, test in _tests_in(new).items():
        if test.outcome != "undecided" or name not in tests or tests[name].outcome == "undecided":
            tests[name] = test
    uuids = {name: result.gpu_uuid for name, result in new.verdict.node_results.items()}
    doubted = {*hosts_that_failed_in_pairs(kube, new.spec.pool), *map(uuids.get, needs_a_partner(new.verdict))}
    doubted -= set(map(uuids.get, passed_nodes(new.verdict)))
    write_document(kube, "tested", new.spec.pool, _Stored(nodes=tests, failed_in_pairs=sorted(filter(None, doubted))))


def hosts_that_failed_in_pairs(kube: Kube, pool: str) -> list[str]:
    return read_document(kube, "tested", pool, _Stored).failed_in_pairs


def passed_nodes(verdict: Verdict) -> list[str]:
    return verdict.nodes if verdict.status == "passed" else verdict.usable


def _tests_in(record: Record) -> dict[str, NodeTest]:
    verdict, outcomes = record.verdict, dict[str, NodeTestOutcome]()
    # If the run found a bad node, record no "undecided" for the other nodes, so that `watch` tests them at once.
    if verdict.status != "busy" and not verdict.suspects:
        outcomes |= dict.fromkeys(verdict.nodes, "undecided")
    outcomes |= dict.fromkeys(passed_nodes(verdict), "passed")
    outcomes |= dict.fromkeys(verdict.suspects, "failed")
    return {
        name: NodeTest(
            instance=identity["instance"],
            boot=identity["boot"],
            at=verdict.measured_at or "",
            outcome=outcome,
            result=verdict.node_results.get(name, NodeResult()),
        )
        for name, outcome in outcomes.items()
        if (identity := record.measured.nodes.get(name))
    }
