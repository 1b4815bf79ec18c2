"""What the gate's stages find, and the one place where that becomes a verdict's reasons and suspects."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpuyard.errors import some
from gpuyard.validation.model.reasons import CODES, reason
from gpuyard.validation.model.verdict import ACTIONS, Action, Reason, Status

# These codes mean that the pool was not measured, and not that it is faulty.
_UNMEASURED: dict[str, Status] = {"busy": "busy", "log-unread": "pending", "dcgm-unread": "pending"}
_UNMEASURED |= {"gpus-shared": "pending", "needs-partner": "pending"}
# A setting or the network can cause these on every node at once.
_MAY_BE_SHARED = (
    *("tcp-fallback", "gpudirect-off", "missing-adapter", "slow-fabric", "node-test-failed"),
    *("no-pod-address", "mount-failed", "node-not-ready", "gpu-slowdown", "operand-down"),
)


@dataclass(frozen=True)
class GateFinding:
    reason: Reason
    node: str | None = None
    """The node that the finding is about, or None for the whole pool."""
    is_warning: bool = False
    action: Action | None = None
    """Overrides the action that CODES gives for the reason's code."""


def fault(code: str, message: str | None = None, node: str | None = None, action: Action | None = None) -> GateFinding:
    return GateFinding(reason(code, message), node, action=action)


def warning(code: str, message: str | None = None, node: str | None = None) -> GateFinding:
    return GateFinding(reason(code, message), node, is_warning=True)


def strongest(actions: Iterable[Action]) -> Action:
    return ACTIONS[max(map(ACTIONS.index, actions), default=0)]


@dataclass
class Conclusion:
    status: Status = "passed"
    reasons: list[Reason] = field(default_factory=list)
    warnings: list[Reason] = field(default_factory=list)
    against: dict[str, list[GateFinding]] = field(default_factory=dict)
    """The findings against each suspect node."""

    def action(self, node: str) -> Action:
        return strongest(found.action or CODES[found.reason.code].action or "none" for found in self.against[node])


def conclude(findings: Iterable[GateFinding], nodes: int, *, is_partial: bool = False) -> Conclusion:
    """One reason for each code, in the order found. A fault on every node is the pool's, and blames no node.

    A few nodes are not the pool: in a partial run, a fault of their own hardware blames each of them.
    """
    by_code: dict[tuple[bool, str], list[GateFinding]] = defaultdict(list)
    for found in findings:
        by_code[found.is_warning, found.reason.code].append(found)
    result = Conclusion()
    for (is_warning, code), same in by_code.items():
        by_node = {found.node: found for found in reversed(same) if found.node}
        details = some([f"{node}: {by_node[node].reason.message.rstrip('.')}" for node in sorted(by_node)], 3)
        merged = same[0].reason.model_copy(update={"message": f"{details}."}) if by_node else same[0].reason
        (result.warnings if is_warning else result.reasons).append(merged)
        if is_warning or code in _UNMEASURED:
            continue
        is_own = is_partial and CODES[code].action and code not in _MAY_BE_SHARED
        if len(by_node) == nodes > 1 and not is_own:
            if all(known.code != "common-fault" for known in result.reasons) and (False, "common-fault") not in by_code:
                message = "Every node shows the same fault, so replacing one will not help."
                result.reasons.append(reason("common-fault", message, ""))
        elif CODES[code].action:
            for found in same:
                if found.node:
                    result.against.setdefault(found.node, []).append(found)
    statuses: set[Status] = {_UNMEASURED.get(item.code, "failed") for item in result.reasons}
    result.status = "failed" if "failed" in statuses else statuses.pop() if statuses else "passed"
    return result
