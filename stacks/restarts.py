"""Hold an update against what is running, and declare the guard that keeps the record."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi

from gpuyard.components.remembered import REMEMBERED, Choice, Remembered
from gpuyard.components.restart_guard import GuardedPool, RestartGuard, RestartGuardArgs
from gpuyard.deployment import is_ours
from gpuyard.errors import ConsentNeeded
from gpuyard.recipes.recipe import OPERATOR
from gpuyard.recipes.trees import lookup
from gpuyard.stacks.charts import uninstall_losses
from gpuyard.stacks.cloud import PoolPlan, Unchanged
from gpuyard.stacks.loading import NAMESPACE, Stack
from gpuyard.timestamps import rfc3339

_GUARD = "pulumi-python:dynamic/gpuyard:RestartGuard"
# Another cloud guards other settings, so none of the old ones would be seen to change.
_MAKER = "recipe.service or attach.kubeconfig"
# gpu-operator's values that shape the driver and toolkit pods. The upgrade policy is not one of them.
_DRIVER_VALUES = ("driver", "toolkit", "daemonsets", "gds", "gdrcopy", "cdi", "hostPaths")


class Restarts:
    """Raises ConsentNeeded before anything is declared, which no --target can get around."""

    def __init__(self, name: str, stack: Stack, plans: Mapping[str, PoolPlan], losses: Sequence[str] = ()) -> None:
        stored = stack.deployed.all(_GUARD).get(name, {}).get("inputs", {})
        # A pool's components bear its name, and are the last of it to be deleted.
        in_state = {item["urn"].rpartition("::")[2] for item in stack.deployed.resources}
        self.departing = sorted(json.loads(stored.get("digests", "{}")).keys() & in_state - plans.keys())
        """The pools that this update deletes, if it gets to its end."""
        args = _guard_args(stack, plans, self.departing, losses)
        self._review, self._is_tracked = RestartGuard.foresee(stored, args), stack.deployed.is_known
        if self._review.refusal:
            raise ConsentNeeded(self._review.refusal)
        self.unchanged = Unchanged(self._review.unchanged, self._review.keeps_cluster)
        self.guard = RestartGuard(name, args)

    def mark_applied(self, pool: str, after: Sequence[pulumi.Resource]) -> None:
        """Until this is saved, the next update assumes that the pool may have its old settings or its new ones."""
        serial = str(self._review.records[pool]["serial"]) if self._is_tracked else "0"
        Remembered(f"{pool}-applied", Choice.fixed(serial), pulumi.ResourceOptions(depends_on=list(after)))


def _guard_args(
    stack: Stack, plans: Mapping[str, PoolPlan], departing: list[str], losses: Sequence[str]
) -> RestartGuardArgs:
    maker = "attach" if stack.config.attach.is_set else stack.config.recipe.service
    shared = {_MAKER: Choice.fixed(maker), **_driver_settings(stack)}
    owns_cluster = any(
        item.get("custom") and item["type"].endswith(":Cluster") and is_ours(item) for item in stack.deployed.resources
    )
    of_cluster = {_MAKER, *(path for plan in plans.values() for path in plan.cluster_replaced_by)}
    return {
        "pools": {name: _guarded(stack, name, plan, shared) for name, plan in plans.items()},
        "departing": departing,
        "cluster_settings": of_cluster if owns_cluster else [],
        "deletions": [*uninstall_losses(stack), *losses],
        "consent": stack.config.allow_restart,
        "consent_key": "allowRestart" if pulumi.get_project() == NAMESPACE else f"{NAMESPACE}:allowRestart",
        # A testbed's stack file is written afresh for each run.
        "consent_command": "the same `gpuyard testbed up`, with --set allowRestart=" if stack.config.testbed.id else "",
    }


def _guarded(stack: Stack, name: str, plan: PoolPlan, shared: Mapping[str, Choice]) -> GuardedPool:
    pool: GuardedPool = {
        "nodes": plan.nodes,
        "settings": {**plan.restarted_by, **shared},
        "running": plan.running,
        "observed": plan.observed,
    }
    if plan.usable_until:
        hours = (plan.usable_until - stack.now).total_seconds() / 3600
        pool["note"] = (
            f"Its reservation has {hours:.1f} hours left, until {rfc3339(plan.usable_until)}, "
            "and the restart comes out of that time."
        )
    if stack.deployed.is_known:
        applied = lookup(stack.deployed.all(REMEMBERED).get(f"{name}-applied"), "outputs.value")
        pool["applied"] = int(applied) if applied else None
    return pool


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
