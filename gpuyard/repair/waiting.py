"""Wait for a node to come back from a reboot, or for its replacement to join."""

import math
import time
from collections.abc import Callable

from gpuyard.errors import GpuyardError
from gpuyard.kube.client import Kube, Object, is_ready
from gpuyard.kube.watching import Watcher
from gpuyard.repair.journal import Repair
from gpuyard.repair.node_actions import KnowsGroupSize, NodeActions
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.nodes.status import agent_findings, identity, instance_of
from gpuyard.validation.stages.context import Progress

REBOOT_SECONDS, REPLACE_SECONDS = 20 * 60, 45 * 60
# Time for a health agent to restart, and clear the node conditions that it set before the reboot.
_AGENT_SECONDS = 300

IsBack = Callable[[dict[str, Object]], bool]
"""It is given the pool's nodes by instance id."""
Wait = Callable[[IsBack, Callable[[], str], float], bool]


def outlives_reboot(wait: Wait, cloud: NodeActions, repair: Repair) -> bool:
    """Auto Scaling may take a slow reboot for a failed health check, and terminate the instance."""
    is_leaving = False

    def is_over(nodes: dict[str, Object]) -> bool:
        node = nodes.get(repair.instance_id)
        return is_leaving or (node is not None and identity(node)["boot"] != repair.boot and is_ready(node))

    def agent_has_caught_up(nodes: dict[str, Object]) -> bool:
        node = nodes.get(repair.instance_id)
        return node is None or not is_ready(node) or all(found.is_warning for found in agent_findings(node))

    def ask_cloud() -> str:
        nonlocal is_leaving
        is_leaving = cloud.is_leaving(repair.instance_id)
        return f"waiting for {repair.node} to start again"

    # A node that does not come back is still a suspect, and is then replaced.
    wait(is_over, ask_cloud, REBOOT_SECONDS)
    if not is_leaving:
        wait(agent_has_caught_up, lambda: f"waiting for the health agent of {repair.node}", _AGENT_SECONDS)
    return not cloud.is_leaving(repair.instance_id)


def await_replacement(wait: Wait, cloud: NodeActions, repair: Repair, pool_size: int) -> str:
    """Returns the new instance's id, which is empty if the pool has shrunk and no replacement is coming."""
    wanted, arrived = math.inf, set[str]()

    def has_joined(nodes: dict[str, Object]) -> bool:
        arrived.update(nodes.keys() - {repair.instance_id, *repair.others})
        return repair.instance_id not in nodes and (len(nodes) >= wanted or bool(arrived))

    def ask_cloud() -> str:
        nonlocal wanted
        wanted = cloud.size_of(repair.group) if isinstance(cloud, KnowsGroupSize) else pool_size
        return cloud.advance(repair.group, repair.instance_id)

    if not wait(has_joined, ask_cloud, REPLACE_SECONDS):
        raise GpuyardError(
            f"No replacement for {repair.instance_id} has joined in {REPLACE_SECONDS // 60} minutes. The cloud "
            "keeps trying. Run this again to go on waiting."
        )
    return min(arrived, default="")


def watch_nodes(
    kube: Kube, spec: GateSpec, say: Progress, is_back: IsBack, progress: Callable[[], str], seconds: float
) -> bool:
    """Watch the nodes until `is_back` or the timeout. `progress` is called often at first, then every 15 s."""
    started, said, asked, told = time.monotonic(), "", 0.0, 0.0
    with Watcher(kube) as watcher:
        while (waited := time.monotonic() - started) < seconds:
            watcher.changed.clear()
            nodes = watcher.items("/api/v1/nodes", labelSelector=spec.label_selector)
            if is_back({instance_of(node): node for node in nodes}):
                return True
            if waited >= asked:
                asked, status = waited + min(15, max(0.5, waited / 20)), progress()
                if status != said or waited - told >= 60:
                    say(f"{status} ({waited / 60:.0f} min)" if waited >= 60 else status)
                    said, told = status, waited
            watcher.changed.wait(asked - waited)
    return False
