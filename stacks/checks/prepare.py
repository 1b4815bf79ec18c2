"""Choose the cloud and refuse what cannot work, before anything is declared."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import pulumi

from gpuyard.clouds.registry import cloud_for
from gpuyard.errors import InputError
from gpuyard.kube.client import KubeError
from gpuyard.kube.survey import Survey
from gpuyard.recipes.preconditions import Fact, check_constraints
from gpuyard.recipes.recipe import OPERATOR
from gpuyard.stacks.attach import Attach
from gpuyard.stacks.checks.chart_conflicts import foreign_namespaces, has_installed
from gpuyard.stacks.checks.override_keys import unknown_override_keys
from gpuyard.stacks.checks.racks import on_racks, rack_problems
from gpuyard.stacks.checks.slurm_rules import slurm_problems
from gpuyard.stacks.checks.supplied_but_ours import own_cluster_attached
from gpuyard.stacks.checks.team_rules import share_problems, team_problems
from gpuyard.stacks.config.instance_types import unused_instance_types
from gpuyard.stacks.config.loading import Problems, Stack
from gpuyard.stacks.config.paths import given_paths, given_under
from gpuyard.stacks.contract.cloud import Cloud, GivesWatchARole, PoolPlan

_EVERY_CLOUD = (
    "recipe",
    "validation",
    "watch",
    "slurm",
    "mirror",
    "allowRestart",
    "pools.<name>.nodes",
    *(f"teams.<name>.{key}" for key in ("groups", "nodes", "borrow", "pool", "serves")),
)
_SUPPLIED_OPERATOR = f"recipe.overrides.{OPERATOR}.enabled"


class Prepared(NamedTuple):
    stack: Stack
    """Without the charts that the cluster turns out to have."""
    cloud: Cloud
    plans: Mapping[str, PoolPlan]
    facts: Mapping[str, Fact]
    operator_namespace: str | None
    """Where the cluster's own gpu-operator runs."""


def checked_cloud(stack: Stack) -> Cloud:
    """Check every rule that needs no account, and return the stack's cloud. `gpuyard doctor` starts here too."""
    config = stack.config
    Problems(list(rack_problems(stack))).raise_any()
    cloud: Cloud = Attach(stack) if config.attach.is_set else cloud_for(config.recipe.service)(stack)
    mode = "with attach" if config.attach.is_set else f"when the stack makes its nodes on {config.recipe.service}"
    acted_on = given_under(config, [*_EVERY_CLOUD, *cloud.settings])
    ignored = [
        f"{path}: it would have no effect {mode}. Remove it." for path in given_paths(config) if path not in acted_on
    ]
    unmet = check_constraints(stack.recipe, cloud.facts()).problems
    misspelt = [key.problem for key in unknown_override_keys(stack) if key.is_refused]
    unworkable = [*unused_instance_types(config), *misspelt, *unmet, *team_problems(stack), *slurm_problems(stack)]
    Problems([*ignored, *unworkable]).raise_any()
    return cloud


def prepare(stack: Stack, surveyor: Callable[[str], Survey]) -> Prepared:
    cloud = checked_cloud(stack)
    plans, facts = cloud.plan(), {}
    if stack.config.validation.repair and not all(plan.cloud for plan in plans.values()):
        raise InputError("validation.repair: gpuyard cannot reboot or replace these nodes. Remove it.")
    if stack.config.watch.repair and not isinstance(cloud, GivesWatchARole):
        raise InputError("watch.repair: the watch cannot reboot or replace these nodes. Remove it.")
    Problems(list(share_problems(stack, plans))).raise_any()
    kubeconfig = cloud.existing_kubeconfig()
    Problems(list(own_cluster_attached(stack, kubeconfig)) if kubeconfig else []).raise_any()
    try:
        existing = surveyor(kubeconfig) if kubeconfig else None
    except KubeError as error:
        # A cluster that does not answer must not keep GPUs running. The guard then asks for consent.
        sizes = {name: plan.nodes for name, plan in plans.items()}
        shrinking = [spec for name, spec in stack.deployed.specs.items() if spec.nodes > sizes.get(name, 0)]
        if stack.config.attach.is_set or not shrinking:
            raise
        pulumi.log.warn(f"The cluster's version and charts were not checked. {error}")
        return Prepared(stack, cloud, plans, cloud.facts(), shrinking[0].operator_namespace)
    if existing:
        facts["K8s.server.version"] = Fact(existing.version, "the cluster's version")
        stack, plans = on_racks(stack, plans, existing)
    if OPERATOR in stack.recipe.components:
        facts |= _operator_facts(stack, existing)
    facts |= cloud.facts()
    findings = check_constraints(stack.recipe, facts)
    Problems([*findings.problems, *(foreign_namespaces(stack, existing) if existing else ())]).raise_any()
    unknown_keys = [key.problem for key in unknown_override_keys(stack)]
    for warning in [*stack.recipe.all_warnings, *findings.warnings, *unknown_keys]:
        pulumi.log.warn(warning)
    return Prepared(stack, cloud, plans, facts, existing.operator_namespace if existing else None)


def _operator_facts(stack: Stack, existing: Survey | None) -> dict[str, Fact]:
    """A cluster needs exactly one gpu-operator."""
    ours = next((step for step in stack.steps if step.name == OPERATOR), None)
    theirs = existing.operator_namespace if existing else None
    if ours and theirs and not has_installed(stack, OPERATOR, theirs):
        raise InputError(
            f"{_SUPPLIED_OPERATOR}: the cluster already runs gpu-operator, in {theirs}. Set this to false."
        )
    if ours:
        return {}
    if not (existing and theirs):
        raise InputError(
            f"{_SUPPLIED_OPERATOR}: it is false, and the cluster runs no gpu-operator of its own. Remove it."
        )
    return {
        f"Deployment.{OPERATOR}.version": Fact(
            existing.operator_version or "unlabelled", f"the gpu-operator in {theirs}"
        )
    }
