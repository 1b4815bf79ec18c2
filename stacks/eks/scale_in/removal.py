"""Take chosen nodes out of a pool. Left to itself, Auto Scaling would take the oldest, busy or not."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from pydantic import BaseModel

from gpuyard.errors import GpuyardError, some
from gpuyard.kube.client import Kube, Object, name_of
from gpuyard.kube.node_users import current_pods
from gpuyard.labels import POOL_LABEL
from gpuyard.repair.drain import must_go
from gpuyard.repair.leaving import (
    cordon,
    cordoned_by_an_update,
    first_to_leave,
    jobs_after_cordon,
    leave_cordoned,
    work_on,
)
from gpuyard.stacks.eks.account.scaling_group import ScalingGroup
from gpuyard.stacks.eks.node_actions import clients_for
from gpuyard.validation.nodes.status import instance_of

_OCCUPIED_SECONDS, _HOOK_SECONDS, _SHUTDOWN_SECONDS, _PAUSE_SECONDS = 600, 60, 1800, 2


class Shrink(BaseModel):
    """What the program has decided for one pool. It contains no secret."""

    pool: str
    nodes: int
    """How many nodes stay."""
    may_end_jobs: bool
    scaling_groups: list[str]
    """Between equally idle nodes, the first group's go first."""
    frees_slots: bool = False
    """Whether the update goes on to launch nodes in the place of these."""
    account: dict[str, str]
    """The pool's `CloudAccess.settings`."""
    kubeconfig: str
    operator_namespace: str


class ScaleIn:
    def __init__(self, shrink: Shrink, say: Callable[[str], None]) -> None:
        self._shrink, self._say = shrink, say
        self._groups = [ScalingGroup(clients_for(shrink.account), name) for name in shrink.scaling_groups]

    def run(self) -> None:
        members, surplus = self._count()
        if surplus <= 0:
            return
        kube, nodes, jobs = None, {}, {}
        with self._asking_cluster():
            kube = Kube(self._shrink.kubeconfig)
            found = kube.items("/api/v1/nodes", labelSelector=f"{POOL_LABEL}={self._shrink.pool}")
            nodes = {name_of(node): node for node in found}
            jobs = work_on(current_pods(kube), nodes, self._shrink.operator_namespace)
        chosen = first_to_leave(members, nodes, jobs)[:surplus]
        leaving = {name: node for name, node in nodes.items() if instance_of(node) in chosen}
        self._require_idle({name: own for name, own in jobs.items() if name in leaving})
        to_uncordon: dict[str, str] = {}
        try:
            with self._asking_cluster():
                if kube and leaving:
                    self._cordon(kube, leaving, to_uncordon)
            if kube and not self._shrink.may_end_jobs:
                self._require_idle(jobs_after_cordon(kube, leaving, self._shrink.operator_namespace))
            for instance in chosen:
                self._terminate(members[instance], instance)
                if kube and (name := to_uncordon.pop(instance, None)):
                    with suppress(GpuyardError):  # The node may be gone already.
                        leave_cordoned(kube, name)
        finally:
            for name in to_uncordon.values():
                self._uncordon(kube, name)
        # The nodes are leaving whatever happens here. Releasing their hooks only ends their bill sooner.
        with suppress(GpuyardError):
            pods = current_pods(kube) if kube and leaving else []
            occupied = {pod["spec"].get("nodeName") for pod in pods if must_go(pod)}
            empty = set(chosen) - {instance_of(node) for name, node in leaving.items() if name in occupied}
            for group in self._groups:
                _release_hooks(group, empty)
        deadline = time.monotonic() + _SHUTDOWN_SECONDS * self._shrink.frees_slots
        while time.monotonic() < deadline and any(group.now().leaving for group in self._groups):
            time.sleep(_PAUSE_SECONDS)

    def _count(self) -> tuple[dict[str, ScalingGroup], int]:
        """The instances, and how many must go. Both come from Auto Scaling, so a rerun terminates nothing twice."""
        states = [(group, group.now()) for group in self._groups]
        surplus = sum(now.size for _, now in states) - self._shrink.nodes
        for group, now in states:
            # A launch that succeeded later would leave the group too large, and Auto Scaling would then choose.
            unlaunched = max(0, min(surplus, now.size - len(now.members)))
            if surplus > 0:
                group.resize(now.size - unlaunched)
            surplus -= unlaunched
        return {instance: group for group, now in states for instance in sorted(now.members)}, surplus

    @contextmanager
    def _asking_cluster(self) -> Iterator[None]:
        try:
            yield
        except GpuyardError as error:
            if not self._shrink.may_end_jobs:
                raise GpuyardError(f"The cluster could not be asked, so no node was terminated. {error}") from None
            self._say(f"going on without the cluster, as was agreed. {error}")

    def _require_idle(self, jobs: Mapping[str, list[str]]) -> None:
        if jobs and not self._shrink.may_end_jobs:
            names = sorted({job for own in jobs.values() for job in own})
            raise GpuyardError(
                f"A job has arrived since this update began: {some(names)}, on {some(sorted(jobs))}. "
                "No node was terminated. Run `pulumi up` again, which takes other idle nodes or asks for consent."
            )

    def _cordon(self, kube: Kube, leaving: Mapping[str, Object], to_uncordon: dict[str, str]) -> None:
        for name, node in leaving.items():
            # Somebody else's cordon is not ours to lift.
            if not node["spec"].get("unschedulable") or cordoned_by_an_update({name: node}):
                to_uncordon[instance_of(node)] = name
                cordon(kube, name)

    def _uncordon(self, kube: Kube | None, name: str) -> None:
        assert kube
        try:
            cordon(kube, name, lift=True)
        except GpuyardError as error:
            self._say(f"warning: {name} may still be cordoned. Run `kubectl uncordon {name}`. {error}")

    def _terminate(self, group: ScalingGroup, instance: str) -> None:
        self._say(f"terminating {instance}")
        deadline = time.monotonic() + _OCCUPIED_SECONDS
        while not group.remove(instance):
            if time.monotonic() > deadline:
                raise GpuyardError(f"Auto Scaling is still occupied with {group.name}. Run `pulumi up` again.")
            time.sleep(_PAUSE_SECONDS)


def _release_hooks(group: ScalingGroup, empty: set[str]) -> None:
    """Release the hooks of instances with no pod to evict. EKS drains the others and releases their hooks."""
    deadline = time.monotonic() + _HOOK_SECONDS
    while empty and time.monotonic() < deadline:
        states = group.size_and_states()[1]
        for instance in sorted(empty):
            if states.get(instance) == "Terminating:Wait":
                group.release_hook(instance)
        if empty := {instance for instance in empty if states.get(instance) in ("InService", "Terminating")}:
            time.sleep(_PAUSE_SECONDS)
