"""Compare an update with what is running and stored, and refuse it if it would lose work without consent."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pulumi

from gpuyard.components.remembered import REMEMBERED, Choice, Remembered
from gpuyard.components.restart_diff import GuardedPool, Loss, most_nodes, review
from gpuyard.components.restart_guard import RestartGuard, stored_record
from gpuyard.components.roll_diff import how_to_roll, stored_groups, with_rolls
from gpuyard.digest import digest
from gpuyard.errors import ConsentNeeded, GpuyardError, InputError, some
from gpuyard.labels import POOL_LABEL
from gpuyard.project.state import RESTART_GUARD, is_ours
from gpuyard.recipes.recipe import OPERATOR
from gpuyard.stacks.checks.chart_conflicts import uninstall_losses
from gpuyard.stacks.checks.losses_to_people import JOBS_NAMED, losses_to_people, unanswered
from gpuyard.stacks.checks.running_jobs import RunningJobs
from gpuyard.stacks.config.loading import NAMESPACE, Stack
from gpuyard.stacks.contract.cloud import (
    Cloud,
    FindsItsCluster,
    KeepsNodes,
    PoolHandle,
    PoolPlan,
    Removal,
    RemovesIdleNodes,
    RollsPools,
    Unchanged,
)
from gpuyard.stacks.declare.outputs import stack_name
from gpuyard.stacks.declare.schedulers import SLURM
from gpuyard.support.timestamps import rfc3339
from gpuyard.support.trees import lookup

# Another cloud guards other settings, so none of the old ones would be seen to change.
_MAKER = "recipe.service or attach.kubeconfig"
# gpu-operator's values that shape the driver and toolkit pods. The upgrade policy is not one of them.
_DRIVER_VALUES = ("driver", "toolkit", "daemonsets", "gds", "gdrcopy", "cdi", "hostPaths")


class Guard:
    """Raises ConsentNeeded before anything is declared, which no --target can get around."""

    def __init__(
        self,
        stack: Stack,
        cloud: Cloud,
        plans: Mapping[str, PoolPlan],
        operator_namespace: str,
    ) -> None:
        self._stack, self._cloud, self._plans = stack, cloud, plans
        self._maker = "attach" if stack.config.attach.is_set else stack.config.recipe.service
        stored = stack.deployed.all(RESTART_GUARD).get(NAMESPACE, {})
        self._old = stored_record(stored.get("inputs", {}))
        self._jobs = RunningJobs(self._kubeconfig, operator_namespace)
        # A pool's components have the pool's name, and are deleted after its other resources.
        in_state = {item["urn"].rpartition("::")[2] for item in stack.deployed.resources}
        self.departing = sorted(self._old.pools.keys() & in_state - plans.keys())
        """The pools that this update deletes, if it gets to its end."""
        shared = {_MAKER: Choice.fixed(self._maker), **_driver_settings(stack)}
        self._pools = {pool: self._guarded(pool, shared) for pool in plans}
        self._old = with_rolls(self._old, self._pools, stack.roll_request)
        if isinstance(cloud, RollsPools):
            cloud.use_groups({name: stored_groups(record) for name, record in self._old.pools.items()})
        elif stack.roll_request:
            raise InputError("gpuyard roll: only the nodes that a stack makes on EKS can be rolled.")
        self._review = review(
            self._old,
            self._pools,
            "" if stack.roll_request else stack.config.allow_restart,  # A roll never ends a job on a token.
            losses=[
                *self._removed_nodes(),
                *map(Loss, uninstall_losses(stack)),
                *losses_to_people(stack, cloud, plans, self._jobs),
            ],
            departing=self.departing,
            cluster_settings=self._cluster_settings(),
            created=stored.get("created", ""),
        )
        # First, so that no token is offered for an update that the cloud would then refuse.
        if isinstance(cloud, KeepsNodes):
            cloud.hold(Unchanged(self._review.unchanged, self._review.keeps_cluster))
        if self._review.is_refused:
            raise ConsentNeeded(self._refusal())
        # A token for another loss does not let a shrink that would end no job skip its second look.
        agreed = [loss for loss in [*self._review.restarts, *self._review.losses] if loss.needs_consent]
        may_end_jobs = {loss.pool for loss in agreed if loss.pool}
        self._removal = Removal(may_end_jobs, operator_namespace)
        self.resources: list[pulumi.Resource] = [RestartGuard(NAMESPACE, self._review.record)]
        """What every other resource must wait for."""
        if isinstance(cloud, RemovesIdleNodes):
            # Surplus GPUs go before anything else has had the chance to fail.
            self.resources.append(cloud.scale_in(self._removal))

    @property
    def adds_nodes(self) -> bool:
        """Whether this update launches a GPU node."""
        return self._maker != "attach" and any(
            plan.nodes > (self._running(name) if name in self._review.unchanged else 0)
            for name, plan in self._plans.items()
            if not stored_groups(self._review.record.pools[name]).rolling_from
        )

    def _running(self, pool: str) -> int:
        known = self._plans[pool].running
        return most_nodes(self._old.pools.get(pool), self._applied(pool)) if known is None else known

    def mark_applied(self, pools: Mapping[str, PoolHandle], platform: pulumi.Resource) -> None:
        """Record that each pool was updated. Until then, the next update assumes either its old or new settings."""
        for name, pool in pools.items():
            serial = Choice.fixed(str(self._review.record.pools[name]["serial"]))
            Remembered(f"{name}-applied", serial, pulumi.ResourceOptions(depends_on=[platform, *pool.ready]))

    def empty_departing_pools(self, after: Sequence[pulumi.Resource]) -> None:
        if isinstance(self._cloud, RemovesIdleNodes):
            self._cloud.empty(self.departing, self._removal, after)

    def _applied(self, pool: str) -> int | None:
        serial = lookup(self._stack.deployed.all(REMEMBERED).get(f"{pool}-applied"), "outputs.value")
        return int(serial) if serial else None

    def _guarded(self, name: str, shared: Mapping[str, Choice]) -> GuardedPool:
        plan, note = self._plans[name], ""
        if plan.usable_until:
            hours = (plan.usable_until - self._stack.now).total_seconds() / 3600
            note = (
                f"Its reservation has {hours:.1f} hours left, until {rfc3339(plan.usable_until)}, "
                "and the restart comes out of that time."
            )
        settings, applied = {**plan.restarted_by, **shared}, self._applied(name)
        rollable = plan.restarted_by.keys() - plan.cluster_replaced_by if isinstance(self._cloud, RollsPools) else ()
        return GuardedPool(
            plan.nodes, settings, plan.running, plan.observed, applied, note, plan.groups, rollable, plan.irreversible
        )

    def _cluster_settings(self) -> set[str]:
        resources = self._stack.deployed.resources
        if not any(item.get("custom") and item["type"].endswith(":Cluster") and is_ours(item) for item in resources):
            return set()
        return {_MAKER, *(path for plan in self._plans.values() for path in plan.cluster_replaced_by)}

    def _was_made_by(self, pool: str, maker: str) -> bool:
        # The earliest guard records do not store which cloud made the pool.
        stored = self._old.pools[pool]["settings"].get(_MAKER)
        return stored[1] == digest(maker) if stored else maker == self._maker

    def _kubeconfig(self) -> str | None:
        """The kubeconfig of the cluster that the running nodes are in, or None if the config no longer leads there."""
        if not all(self._was_made_by(pool, self._maker) for pool in self._old.pools):
            return None
        cloud = self._cloud
        return cloud.running_kubeconfig() if isinstance(cloud, FindsItsCluster) else cloud.existing_kubeconfig()

    def _removed_nodes(self) -> Iterator[Loss]:
        """A Loss for each pool that shrinks or goes, even an idle one, so that the token ignores job changes."""
        cloud, old = self._cloud, self._old.pools
        has_new_pool = any(name not in old or old[name].get("departing") for name in self._plans)
        has_slurm = any(step.name == SLURM for step in self._stack.steps)
        for name in sorted(old.keys() & {*self._plans, *self.departing}):
            plan = self._plans.get(name)
            # Attached nodes stay. Only the Slurm workers of a pool that is removed go.
            if self._was_made_by(name, "attach") and (plan or not has_slurm):
                continue
            running = cloud.running_nodes(name) if isinstance(cloud, RemovesIdleNodes) else plan and plan.running
            running = most_nodes(old[name], self._applied(name)) if running is None else running
            staying = plan.nodes if plan and not plan.remade_because else 0
            if running <= staying:
                continue
            cause = f"of pools.{name}" if plan is None else plan.remade_because or f"of pools.{name}.nodes"
            try:
                busy = self._jobs_on(name)
                needs_consent = len(busy) > (staying if isinstance(cloud, RemovesIdleNodes) else 0)
                detail = _busy_nodes(busy)
            except GpuyardError as error:
                needs_consent, detail = True, unanswered(error)
            # Removing one pool while adding another is a rename, whose cost users seldom expect.
            is_renamed = plan is None and has_new_pool and not old[name].get("departing")
            what = f"{running - staying} of {running} nodes in pool {name}, because {cause}"
            yield Loss(what, detail, needs_consent or is_renamed, name, self._applied(name))

    def _jobs_on(self, pool: str) -> dict[str, list[str]]:
        measured = self._stack.deployed.specs.get(pool) or self._plans.get(pool)
        return self._jobs.on_nodes(measured.selector if measured else {POOL_LABEL: pool})

    def _refusal(self) -> str:
        restarts = []
        for loss in self._review.restarts:
            with suppress(GpuyardError):  # A restart needs consent whether or not the cluster answers.
                loss = replace(loss, detail=f"{_busy_nodes(self._jobs_on(loss.pool or ''))} {loss.detail}".strip())
            restarts.append(loss)
        losses = self._review.losses
        sections = {
            "This update would restart GPU nodes, ending their jobs:": restarts,
            "This update would remove GPU nodes, ending any jobs on them:": [loss for loss in losses if loss.pool],
            "This update would delete users' work or storage:": [loss for loss in losses if not loss.pool],
        }
        lines = []
        for title, listed in sections.items():
            lines += [title] if listed else []
            for loss in listed:
                lines += [f"  {loss.what}", *([f"    {loss.detail}"] if loss.detail else [])]
        key = "allowRestart" if pulumi.get_project() == NAMESPACE else f"{NAMESPACE}:allowRestart"
        command = f"pulumi config set {key} "
        if self._stack.config.testbed.id:
            # A testbed's stack file is written afresh for each run.
            command = "the same `gpuyard testbed up`, with --set allowRestart="
        if self._stack.roll_request:
            return "\n".join(
                [*lines, "A roll ends no job and deletes no data. Make this edit first, with `pulumi up`."]
            )
        advice = ["Nothing was touched. Undo the edit, or allow this one change and run again:"]
        ways = {how_to_roll(self._old.pools[loss.pool], self._pools[loss.pool]) for loss in restarts}
        if len(ways) == 1 and None not in ways and not self._stack.config.testbed.id:
            roll = " ".join(filter(None, ["gpuyard roll --stack", shlex.quote(stack_name()), *ways]))
            advice = [
                "Nothing was touched. To move each node when it falls idle, and end no job:",
                f"  {roll}",
                "Or allow this one change, which ends the jobs, and run again:",
            ]
        return "\n".join([*lines, *advice, f"  {command}{self._review.token}"])


def _busy_nodes(busy: Mapping[str, list[str]]) -> str:
    if not busy:
        return "The pool runs no job now."
    jobs = sorted({job for own in busy.values() for job in own})
    return f"{len(busy)} of the pool's nodes {'is' if len(busy) == 1 else 'are'} busy, with {some(jobs, JOBS_NAMED)}."


def _driver_settings(stack: Stack) -> Mapping[str, Choice]:
    """Where the operator owns the driver, a change to its pod evicts GPU work just as a reboot does."""
    step = next((step for step in stack.steps if step.name == OPERATOR), None)
    owned = step is not None and lookup(step.values, "driver.enabled", True)
    settings: dict[str, Any] = dict.fromkeys(["chart version", "namespace", "pre-manifests", *_DRIVER_VALUES])
    if step and owned:
        settings |= {key: step.values.get(key) for key in _DRIVER_VALUES}
        settings["driver"] = {key: value for key, value in (settings["driver"] or {}).items() if key != "upgradePolicy"}
        settings["chart version"] = step.chart and step.chart.revision
        settings |= {"namespace": step.namespace, "pre-manifests": step.pre_manifests}
    return {
        f"recipe.overrides.{OPERATOR}.{key}" if key in _DRIVER_VALUES else f"{OPERATOR}'s {key}": Choice.fixed(
            json.dumps(value, sort_keys=True)
        )
        for key, value in settings.items()
    }
