"""A glance at a pool: a few reads that take no turn and wait for nothing. It quarantines a node with a new fault."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from gpuyard.errors import GpuyardError
from gpuyard.kube.client import Kube
from gpuyard.kube.node_users import current_pods, users_among
from gpuyard.repair.journal import Repair, read_journal
from gpuyard.repair.leaving import work_on
from gpuyard.repair.node_actions import ReportsMaintenance, node_actions_for
from gpuyard.repair.observing import has_news, observation
from gpuyard.repair.repairer import with_quarantine
from gpuyard.repair.slurm_nodes import workers_due
from gpuyard.validation.health import PoolHealth, read_health
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.nodes.quarantine import cordon_marks, marks_of, marks_patch, try_patch
from gpuyard.validation.nodes.status import instance_of
from gpuyard.validation.reconcile import patches
from gpuyard.validation.stages.context import Progress
from gpuyard.watch.heartbeat import beat
from gpuyard.watch.look import overdue_for_test
from gpuyard.watch.notices import Notice

# Listing every pod is the costliest read, and a cloud's notices come days ahead.
_PODS_EVERY, _CLOUD_EVERY = timedelta(minutes=2), timedelta(minutes=15)
_NEVER = datetime.min.replace(tzinfo=UTC)


@dataclass
class PoolView:
    """What the watch last saw of a pool. The metrics are read from here."""

    health: PoolHealth | None = None
    repairs: list[Repair] = field(default_factory=list)
    gpus_by_namespace: Counter[str] = field(default_factory=Counter)
    busy_nodes: set[str] = field(default_factory=set)
    reservation_ends_at: datetime | None = None
    is_repair_stopped: bool = False
    is_look_failing: bool = False
    needs_look: bool = False
    _pods_read_at: datetime = _NEVER
    _cloud_read_at: datetime = _NEVER

    def glance(self, kube: Kube, spec: GateSpec, interval: int, say: Progress) -> Iterator[Notice]:
        health = self.health = read_health(kube, with_quarantine(spec))
        seen = observation(health).verdict
        # The evidence follows once the pool's turn is free. A fault that has passed by then is lifted again.
        for node in (health.objects[name] for name in seen.suspects):
            try_patch(kube, node, marks_patch(node, [*marks_of(node), "quarantine"], cordon_marks(node)))
        # A look may be busy with a repair for an hour, and a new node's driver must not wait for that.
        wanted = patches(health)
        for name, patch in wanted.items():
            if health.is_driver_held_off(health.objects[name]):
                try_patch(kube, health.objects[name], patch)
        if health.now - self._pods_read_at >= _PODS_EVERY:
            self._read_pods(kube, health)
        journal = read_journal(kube, health.evidence.key)
        self.repairs = journal.repairs
        self.needs_look = bool(spec.nodes) and bool(
            has_news(health, seen)
            or health.verdict.status == "failed"
            or health.is_test_due
            or journal.unfinished
            or wanted
            or workers_due(health)
            or overdue_for_test(health, self.busy_nodes)
        )
        self.is_repair_stopped &= self.needs_look
        self.is_look_failing &= self.needs_look
        if health.evidence.run:
            beat(kube, health.evidence.key, health.now, interval)
        if health.now - self._cloud_read_at >= _CLOUD_EVERY:
            self._cloud_read_at = health.now
            try:
                yield from self._read_cloud(kube, health)
            except GpuyardError as error:
                say(f"warning: the reservation and the maintenance notices were not read. {error}")

    def _read_pods(self, kube: Kube, health: PoolHealth) -> None:
        pods, operator = current_pods(kube), health.spec.operator_namespace
        users, gpus = users_among(pods, health.objects, operator), Counter[str]()
        for user in (user for own in users.values() for user in own if user.is_work):
            gpus[user.pod.partition("/")[0]] += user.gpus
        self.busy_nodes = set(work_on(pods, health.objects, operator))
        self.gpus_by_namespace, self._pods_read_at = gpus, health.now

    def _read_cloud(self, kube: Kube, health: PoolHealth) -> Iterator[Notice]:
        spec = health.spec
        if (cloud := node_actions_for(kube, spec)) is None:
            return
        self.reservation_ends_at = cloud.capacity().ends_at
        planned = cloud.maintenance() if isinstance(cloud, ReportsMaintenance) else {}
        for name, node in health.objects.items():
            if said := planned.get(instance_of(node)):
                yield Notice.about(spec, "MaintenanceScheduled", name, f"{instance_of(node)}: {said}")
