"""Each node's last test. A later test replaces an earlier one, and no test is ever edited."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel

from gpuyard.kube.client import Object, labels_of
from gpuyard.validation.model.verdict import NodeResult, Reason, Suspect
from gpuyard.validation.nodes.status import STATUS_FAULTS, identity
from gpuyard.validation.records.pool_run import Record

_VERSION = 2
_KEPT_ASIDE = 256
# The gate looks for these faults only in an all-reduce across nodes.
_SEEN_ACROSS_NODES = {"tcp-fallback", "gpudirect-off", "missing-adapter"}


class NodeTest(BaseModel, frozen=True):
    instance: str
    boot: str
    at: str
    outcome: Literal["passed", "failed", "undecided"]
    result: NodeResult = NodeResult()
    suspect: Suspect | None = None
    """Set if the node failed."""
    uid: str = ""
    """Of the Node object that failed."""
    logs: str | None = None
    was_measured: bool = True
    """False for a fault that showed before a test pod had run on the node."""
    group_failure: list[Reason] = []
    """Why a run on a few nodes, or on the node's rack, failed, if that run could blame none of them."""
    labels: dict[str, str] = {}
    """The labels on which a pass depends: that of the node's rack."""
    needs_partner: bool = False
    """Whether the failure showed only beside other nodes, so that a test of this node alone cannot clear it."""

    def applies_to(self, node: Object) -> bool:
        """A reboot ends every test but a failure that needs a replacement. A replacement may reuse the instance id."""
        now = identity(node)
        outlasts_reboot = (
            self.suspect and self.suspect.action == "replace" and self.uid in ("", node["metadata"]["uid"])
        )
        is_in_place = self.instance == now["instance"] and self.labels.items() <= labels_of(node).items()
        return is_in_place and (self.boot == now["boot"] or bool(outlasts_reboot))


class NodeTests(BaseModel, frozen=True):
    """The ConfigMap `tested-<pool>`."""

    version: int = 1
    nodes: dict[str, NodeTest] = {}
    failed_in_pairs: list[str] = []
    """A GPU's UUID for each host that passed its own tests and failed beside others. The host may return renamed."""
    inconclusive_at: dict[str, str] = {}
    """By node, when a run last left the node's test as it was. The node is not tried again at once."""
    short_since: str | None = None
    """When the watch first saw the pool with too few nodes."""

    def opened(self, run: Record | None) -> "NodeTests":
        """0.1.0 kept its passes only in the pool's verdict, and 0.2.0 still kept its suspects there."""
        if self.version >= _VERSION:
            return self
        found = _tests_in(run, {}) if run else {}
        kept = {name: test for name, test in self.nodes.items() if test.outcome != "failed"}
        nodes = found | kept
        for name, test in found.items():
            if test.suspect:  # 0.2.0 left an earlier pass's figures beside a fault that it read from a node's status.
                was_measured = test.was_measured and not set(test.suspect.codes) <= STATUS_FAULTS
                nodes[name] = test.model_copy(update={"was_measured": was_measured})
        return self.model_copy(update={"version": _VERSION, "nodes": nodes})

    def current(self, nodes: Mapping[str, Object]) -> dict[str, NodeTest]:
        return {name: test for name, test in self.nodes.items() if name in nodes and test.applies_to(nodes[name])}

    def needs_partner(self, name: str, node: Object) -> bool:
        """This outlasts a reboot, since a test of the node alone cannot show that the reboot has helped."""
        test = self.nodes.get(name)
        return test is not None and test.needs_partner and test.instance == identity(node)["instance"]

    def after(self, run: Record, nodes: Mapping[str, Object]) -> "NodeTests":
        """These tests, with those of one more run."""
        tests, doubted = self.current(nodes), set(self.failed_in_pairs)
        inconclusive = {name: at for name, at in self.inconclusive_at.items() if name in tests}
        # The nodes of one failed run share its time. Only a run that has all of them can clear that failure.
        left_out = (test for name, test in tests.items() if name not in run.measured.nodes)
        unmet = {test.at for test in left_out if test.group_failure and test.needs_partner}
        for name, new in _tests_in(run, nodes).items():
            # The node may have been rebooted or replaced during the run.
            if name not in nodes or not new.applies_to(nodes[name]) or (new.suspect and not new.uid):
                continue
            old = tests.get(name)
            is_unmet = old and old.group_failure and old.at in unmet and not new.suspect
            if old and (is_unmet or not _replaces(new, old, run)):
                inconclusive[name] = new.at
                continue
            is_doubted = new.outcome == "undecided" and self.needs_partner(name, nodes[name])
            tests[name] = new.model_copy(update={"needs_partner": True}) if is_doubted else new
            inconclusive.pop(name, None)
            if new.result.gpu_uuid and new.suspect and new.suspect.codes == ["bad-node"]:
                doubted.add(new.result.gpu_uuid)
            elif new.outcome == "passed":
                doubted -= {new.result.gpu_uuid}
        # A node that is absent or restarting may come back, and its failure must then still be known.
        aside = [item for item in self.nodes.items() if item[0] not in tests and item[1].outcome != "passed"]
        tests |= sorted(aside, key=lambda item: item[1].at)[-_KEPT_ASIDE:]
        changes = {"nodes": tests, "failed_in_pairs": sorted(doubted), "inconclusive_at": inconclusive}
        return self.model_copy(update=changes)


def _replaces(new: NodeTest, old: NodeTest, run: Record) -> bool:
    """A test replaces an earlier one only if it says at least as much about the node."""
    if new.suspect:
        return new.was_measured or not (old.suspect and old.was_measured)
    if new.outcome == "passed":
        return True
    if old.suspect:
        return False
    if old.group_failure:  # The failure of a run on the whole pool stands in its place.
        return run.verdict.found_a_fault and (new.needs_partner or not run.verdict.is_partial or not old.needs_partner)
    return bool(new.group_failure) or old.outcome == "undecided"


def _tests_in(run: Record, nodes: Mapping[str, Object]) -> dict[str, NodeTest]:
    verdict, tests = run.verdict, {}
    suspects, passed = {item.node: item for item in verdict.suspect_details}, set(verdict.passed_nodes)
    uids = {(name, identity(node)["boot"]): node["metadata"]["uid"] for name, node in nodes.items()}
    in_failed_racks = {name for rack in verdict.racks if rack.has_failed for name in rack.nodes}
    is_decided = verdict.found_a_fault and "pool-changed" not in verdict.codes
    for name, measured in run.measured.nodes.items():
        instance, boot, at = measured["instance"], measured["boot"], verdict.measured_at or ""
        result = verdict.node_results.get(name, NodeResult())
        if suspect := suspects.get(name):
            tests[name] = NodeTest(
                instance=instance,
                boot=boot,
                at=at,
                outcome="failed",
                result=result,
                suspect=suspect,
                uid=uids.get((name, boot), ""),
                logs=verdict.logs,
                was_measured=name in verdict.node_results,
                needs_partner=set(suspect.codes) <= {"bad-node"} or bool(_SEEN_ACROSS_NODES & set(suspect.codes)),
            )
        elif name in passed:
            labels = {run.spec.racks.label: measured["rack"]} if run.spec.racks else {}
            tests[name] = NodeTest(instance=instance, boot=boot, at=at, outcome="passed", result=result, labels=labels)
        # Beside a suspect the other nodes get no entry, so that they are tested again at once, without that suspect.
        elif name in in_failed_racks or (not suspects and verdict.status != "busy"):
            reasons = verdict.reasons if is_decided and (verdict.is_partial or name in in_failed_racks) else []
            together = bool(reasons) and run.spec.crosses_fabric
            tests[name] = NodeTest(
                instance=instance,
                boot=boot,
                at=at,
                outcome="undecided",
                result=result,
                group_failure=reasons,
                needs_partner=together,
            )
    return tests
