"""What `gpuyard doctor` checks on the neocloud."""

from gpuyard import Finding, Stack
from gpuyard_neocloud import B200

MAX_NODES = 16


class AccountLimit:
    def __init__(self, stack: Stack) -> None:
        self._nodes = sum(pool.nodes or 0 for pool in stack.config.pools.values())

    def examine(self) -> list[Finding]:
        message = f"The stack has {self._nodes} nodes, and an account may have {MAX_NODES}."
        if self._nodes > MAX_NODES:
            return [Finding("node limit", "problem", message, "Ask for fewer.")]
        return [Finding("node limit", "ok", message)]

    def cost_per_hour(self) -> float | None:
        return B200.cost_per_hour(self._nodes)
