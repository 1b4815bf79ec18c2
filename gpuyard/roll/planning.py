"""Choose a roll's next move. Nothing here touches a cluster or a cloud, and nothing is remembered between moves."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

from gpuyard.errors import some
from gpuyard.repair.leaving import first_to_leave
from gpuyard.repair.node_actions import Capacity
from gpuyard.roll.node_groups import NodeGroup
from gpuyard.support.timestamps import rfc3339
from gpuyard.validation.health import PoolHealth
from gpuyard.validation.model.spec import Roll
from gpuyard.validation.nodes.quarantine import is_cordoned, marks_of, takes_jobs
from gpuyard.validation.nodes.status import instance_of

# A later start is left to the group's own schedule, since a day of failed launches can suspend a group.
_SOON, _LAST_HOUR = timedelta(hours=2), timedelta(hours=1)


@dataclass(frozen=True)
class Situation:
    roll: Roll
    health: PoolHealth
    old: NodeGroup
    new: NodeGroup
    capacity: Capacity
    """Of the new group."""
    work: Mapping[str, list[str]]
    """By node, the pods that would be lost with it."""

    def nodes_in(self, group: NodeGroup) -> dict[str, str]:
        """By instance, the name of its node. An instance that has not joined has none."""
        names = {instance_of(node): name for name, node in self.health.objects.items()}
        return {instance: names[instance] for instance in group.members if instance in names}

    @property
    def moved(self) -> list[str]:
        """The new group's nodes that have passed."""
        nodes = self.health.nodes
        return sorted(name for name in self.nodes_in(self.new).values() if nodes[name].has_passed)


@dataclass(frozen=True)
class Move:
    kind: Literal["test", "grow", "lower", "take", "await-cloud", "await-people", "stop", "close"]
    why: str = ""
    nodes: list[str] = field(default_factory=list)
    """The nodes to test. For `take`, every old node that is to be cordoned."""
    instances: list[str] = field(default_factory=list)
    """The instances to terminate."""
    size: int = 0


def next_move(situation: Situation, batch: int, *, evict: bool) -> Move:
    """No old node goes until the pool is whole again, and every new node has passed."""
    batch = batch if situation.moved else 1
    move = _prove(situation) or _fill(situation, batch) or _empty(situation, batch, evict=evict)
    old = situation.nodes_in(situation.old).values()
    cordoned = sorted(name for name in old if "roll" in marks_of(situation.health.objects[name]))
    if move.kind == "stop" and cordoned and not _has_switched(situation):
        # The roll may stay stopped for days, and those nodes would stand idle.
        return Move("take", f"lifting the cordon on {some(cordoned)}")
    return move


def _prove(situation: Situation) -> Move | None:
    new = {name: situation.health.nodes[name] for name in situation.nodes_in(situation.new).values()}
    unproven = {
        name: own
        for name, own in new.items()
        if not own.suspect and (not own.has_passed or (own.faults and name not in situation.work))
    }
    if testable := [name for name, own in unproven.items() if not own.set_aside]:
        return Move("test", f"testing {some(testable)}", testable)
    if failed := [own.suspect for own in new.values() if own.suspect]:
        return Move("stop", f"The new node {failed[0].node} has failed: {failed[0].evidence}")
    for name, own in unproven.items():
        return Move("await-people", f"waiting to test {name}. {own.set_aside}")
    return None


def _fill(situation: Situation, batch: int) -> Move | None:
    roll, old, new, capacity = situation.roll, situation.old, situation.new, situation.capacity
    nodes, now = situation.health.spec.nodes, situation.health.now
    owed = nodes - new.size - (0 if roll.fills_at_once else old.size)
    if capacity.starts_at and not (owed > 0 and capacity.starts_at - now <= _SOON):
        return Move("await-people", f"waiting for the reservation to start, at {rfc3339(capacity.starts_at)}")
    if len(situation.nodes_in(new)) < new.size:
        return Move("await-cloud", f"waiting for a new node to join the group {roll.target}")
    if owed <= 0:
        return None
    more = owed if roll.fills_at_once else min(owed, batch)
    if capacity.free_slots is not None and not capacity.starts_at and capacity.free_slots < more:
        if old.leaving or not capacity.free_slots:
            return Move("await-cloud", "waiting for a slot in the reservation")
        more = capacity.free_slots
    return Move("grow", f"raising the group {roll.target} to {new.size + more}", size=new.size + more)


def _empty(situation: Situation, batch: int, *, evict: bool) -> Move:
    roll, old, health, work = situation.roll, situation.old, situation.health, situation.work
    if old.size > len(old.members):
        return Move("lower", f"cancelling the launches of the group {roll.source}", size=len(old.members))
    if not old.members:
        return Move("await-cloud", "waiting for the old nodes to shut down") if old.leaving else Move("close")
    if situation.capacity.ends_at and situation.capacity.ends_at - health.now <= _LAST_HOUR:
        return Move("stop", "The reservation is in its last hour, too late for a new node to pay.")

    names, objects = situation.nodes_in(old), health.objects
    marked = {name for name in names.values() if "roll" in marks_of(objects[name])}
    # Whoever cordoned a node may be working on it.
    ours = [instance for instance in old.members if instance not in names or not is_cordoned(objects[names[instance]])]
    # A busy node keeps its cordon unless another node is idle. Under a full queue, no node would otherwise empty.
    order = sorted(
        first_to_leave(ours, objects, work), key=lambda it: (names.get(it) in work, names.get(it) not in marked)
    )
    cordoned = order if _has_switched(situation) else order[:batch]
    chosen = [names[instance] for instance in cordoned if instance in names]
    free = [instance for instance in order[:batch] if evict or names.get(instance) not in work]
    if free or set(chosen) != marked:
        return Move("take", f"cordoning {some(chosen)}" if set(chosen) - marked else "", chosen, free)
    if not chosen:
        return Move("await-people", f"waiting for {some(sorted(names.values()))}, which somebody has cordoned")
    return Move("await-people", f"waiting for {some([pod for name in chosen for pod in work[name]])}")


def _has_switched(situation: Situation) -> bool:
    """Where a job cannot span the groups, only one of them takes jobs: the new one, from when it is as large."""
    health = situation.health
    is_open = any(takes_jobs(health.objects[name]) for name in situation.nodes_in(situation.new).values())
    return health.has_two_sides and (is_open or len(situation.moved) >= len(situation.old.members))
