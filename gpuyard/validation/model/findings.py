"""What the gate's stages find, and the one place where that becomes a verdict's reasons and suspects."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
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
    *("no-pod-address", "mount-failed", "node-not-ready", "gpu-slowdown", "operand-down", "no-rack", "no-channel"),
)


@dataclass(frozen=True)
class GateFinding:
    reason: Reason
    node: str | None = None
    """The node that the finding is about, or None for the whole pool."""
    is_warning: bool = False
    action: Action | None = None
    """Overrides the action that CODES gives for the reason's code."""
    rack: str | None = None
    """For a finding about no node, the rack to which it is confined."""
    is_of_adapters: bool = False
    """Whether it showed in that rack's run over the adapters alone."""


def fault(code: str, message: str | None = None, node: str | None = None, action: Action | None = None) -> GateFinding:
    return GateFinding(reason(code, message), node, action=action)


def warning(code: str, message: str | None = None, node: str | None = None) -> GateFinding:
    return GateFinding(reason(code, message), node, is_warning=True)


def whole_racks(nodes: Collection[str], racks: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The racks of several nodes that lie wholly among `nodes`."""
    return {rack: own for rack, own in racks.items() if len(own) > 1 and all(node in nodes for node in own)}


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


def conclude(
    findings: Iterable[GateFinding], nodes: int, *, is_partial: bool = False, racks: Mapping[str, list[str]] = {}
) -> Conclusion:
    """One reason for each code, in the order found. A fault on every node of the pool, or of a rack, blames no node.

    A few nodes are not the pool: in a partial run, a fault of their own hardware blames each of them.
    """
    by_code: dict[tuple[bool, str], list[GateFinding]] = defaultdict(list)
    for found in findings:
        by_code[found.is_warning, found.reason.code].append(found)
    result = Conclusion()
    for (is_warning, code), same in by_code.items():
        by_node = {found.node: found for found in reversed(same) if found.node}
        places = by_node or {f"Rack {found.rack}": found for found in reversed(same) if found.rack}
        details = some([f"{place}: {places[place].reason.message.rstrip('.')}" for place in sorted(places)], 3)
        merged = same[0].reason.model_copy(update={"message": f"{details}."}) if places else same[0].reason
        (result.warnings if is_warning else result.reasons).append(merged)
        if is_warning or code in _UNMEASURED:
            continue
        is_own = is_partial and CODES[code].action and code not in _MAY_BE_SHARED
        is_everywhere = len(by_node) == nodes > 1 and not is_own
        shared = {} if is_own or is_everywhere else whole_racks(by_node, racks)
        is_said = any(known.code == "common-fault" for known in result.reasons) or (False, "common-fault") in by_code
        if (is_everywhere or shared) and not is_said:
            which = f"Every node of rack {some(list(shared))}" if shared else "Every node"
            result.reasons.append(
                reason("common-fault", f"{which} shows the same fault, so replacing one will not help.", "")
            )
        spared = by_node.keys() if is_everywhere else {node for own in shared.values() for node in own}
        for found in same if CODES[code].action else ():
            if found.node and found.node not in spared:
                result.against.setdefault(found.node, []).append(found)
    statuses: set[Status] = {_UNMEASURED.get(item.code, "failed") for item in result.reasons}
    result.status = "failed" if "failed" in statuses else statuses.pop() if statuses else "passed"
    return result
