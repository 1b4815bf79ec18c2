"""How far a pool's roll is, as the cluster shows it."""

from dataclasses import dataclass

from gpuyard.kube.client import Object, qualified_name
from gpuyard.repair.leaving import work_on
from gpuyard.validation.health import PoolHealth
from gpuyard.validation.model.spec import Roll


@dataclass(frozen=True)
class RollProgress:
    roll: Roll
    moved: list[str]
    """The new nodes that have passed."""
    old: dict[str, list[str]]
    """By old node, the pods that the roll waits for."""

    @classmethod
    def of(cls, pods: list[Object] | None, health: PoolHealth, roll: Roll) -> "RollProgress":
        old = {name: node for name, node in health.objects.items() if roll.is_old(node)}
        work = work_on(pods or [], old, health.spec.operator_namespace, qualified_name)
        moved = [name for name, own in health.nodes.items() if own.has_passed and name not in old]
        return cls(roll, moved, {name: work.get(name, []) for name in old})

    def as_json(self) -> dict[str, object]:
        waiting = [{"node": name, "for": pods} for name, pods in self.old.items()]
        return {"changes": self.roll.changes, "moved": self.moved, "waiting": waiting}

    @property
    def summary(self) -> str:
        moved, old = len(self.moved), len(self.old)
        return f"{moved} new node{'s' * (moved != 1)} passed, {old} old node{'s' * (old != 1)} left"
