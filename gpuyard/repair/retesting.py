"""Test the nodes that need it, without taking GPUs from any job."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from gpuyard.kube.client import Kube
from gpuyard.kube.node_users import node_users
from gpuyard.repair.drain import drain
from gpuyard.validation import gate
from gpuyard.validation.health import PoolHealth, read_health
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.nodes.quarantine import marks_of
from gpuyard.validation.nodes.status import pods_using_gpus
from gpuyard.validation.requested_run import as_requested
from gpuyard.validation.stages.context import Progress

# The search among pairs can name a bad node only if that node has a few good partners.
_PARTNERS = 3


def retest(kube: Kube, spec: GateSpec, say: Progress, log_folder: Path) -> Verdict | None:
    """Test the whole pool if it is whole and idle, or else its idle nodes that are due. None if there are none."""
    health = read_health(kube, spec)
    due = [name for name, own in health.nodes.items() if own.is_due]
    idle = idle_nodes(kube, health, evict_workers_from=due)
    is_whole = idle and len(idle) == len(health.nodes) == spec.nodes and set(health.verdict.suspects) <= set(due)
    if is_whole and not spec.roll and (due or health.verdict.status != "passed"):
        spec = as_requested(kube, spec)
        return gate.validate(kube, spec, say, log_folder)
    chosen = [name for name in due if name in idle]
    return run_on_nodes(kube, health, chosen, idle, say, log_folder) if chosen else None


def run_on_nodes(
    kube: Kube, health: PoolHealth, chosen: Sequence[str], idle: Collection[str], say: Progress, log_folder: Path
) -> Verdict:
    """Test the chosen nodes together, and with healthy partners if any are idle. Some faults show only across nodes."""
    spec, beside = as_requested(kube, health.spec), health.beside(chosen[0])
    chosen, idle = [name for name in chosen if name in beside], beside & set(idle)
    free = [
        name
        for name, own in health.nodes.items()
        if name in idle and name not in chosen and not (own.suspect or own.faults)
    ]
    free.sort(key=lambda name: not health.nodes[name].has_passed)
    for rack, count in Counter(map(health.rack_of, chosen)).items() if spec.crosses_fabric else ():
        chosen += [name for name in free if health.rack_of(name) == rack][: max(0, _PARTNERS + 1 - count)]
    if (
        len(chosen) == 1
        and spec.racks
        and list(map(health.rack_of, health.nodes)).count(health.rack_of(chosen[0])) == 1
    ):
        chosen += [name for name in free if health.rack_of(name) == health.rack_of(free[0])][:_PARTNERS]
    waiting = health.lacking_a_partner(chosen)
    chosen = [name for name in chosen if name not in waiting] or chosen[:1]
    return gate.validate(kube, spec.narrowed_to(sorted(chosen)), say, log_folder, own_spec=spec)


def idle_nodes(kube: Kube, health: PoolHealth, evict_workers_from: Collection[str] = ()) -> set[str]:
    """The nodes whose GPUs a test may take now."""
    spec, objects = health.spec, health.objects
    marked = {name: objects[name] for name in evict_workers_from if name in objects and marks_of(objects[name])}
    for name, users in node_users(kube, marked, spec.operator_namespace).items() if marked else ():
        # A drained Slurm worker runs no job, but keeps its GPUs. It comes back when the node is released.
        if all(user.is_idle_worker and not user.awaits_jobs for user in users):
            drain(kube, objects[name], only={user.pod for user in users})
    in_use = pods_using_gpus(kube, spec, objects)
    return {name for name, own in health.nodes.items() if name not in in_use and not own.set_aside}
