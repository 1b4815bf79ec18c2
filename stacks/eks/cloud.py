"""The EKS cloud. Each method is one step of the `Cloud` contract, in the order in which the program calls them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import pulumi
import pulumi_aws as aws

from gpuyard.components.restart_diff import Loss
from gpuyard.components.roll_diff import PoolGroups
from gpuyard.recipes.preconditions import Fact
from gpuyard.stacks.config.loading import Problems, Stack
from gpuyard.stacks.contract.cloud import (
    ClusterHandle,
    PoolHandle,
    PoolPlan,
    Removal,
    StorageAccess,
    Unchanged,
    WatchRole,
)
from gpuyard.stacks.contract.lookup_errors import asking
from gpuyard.stacks.declare.schedulers import job_namespaces
from gpuyard.stacks.eks.account import problems as account_rules
from gpuyard.stacks.eks.account.without_state import commands_that_empty_pools
from gpuyard.stacks.eks.checks.immutable_settings import own_parts_supplied
from gpuyard.stacks.eks.checks.storage_edits import deleted_data, withdrawn_access
from gpuyard.stacks.eks.config.model import eks_config
from gpuyard.stacks.eks.config.resolved import eks_settings
from gpuyard.stacks.eks.declare.cluster import declare_cluster
from gpuyard.stacks.eks.declare.pool import declare_pool
from gpuyard.stacks.eks.declare.storage import guard_file_system
from gpuyard.stacks.eks.declare.watch_role import declare_watch_role
from gpuyard.stacks.eks.node_removal import NodeRemoval
from gpuyard.stacks.eks.plan import EksPlan, make_plan
from gpuyard.stacks.eks.pool_plan import pool_access, pool_plan
from gpuyard.stacks.eks.scale_in.requests import running_kubeconfig, running_nodes, shrink_requests
from gpuyard.stacks.eks.state import NAME, EksState
from gpuyard.validation.model.spec import CloudAccess, Roll

_POOL_SETTINGS = (
    *("reservation", "instanceType", "zone", "spot", "image", "diskGib", "labels", "instanceTags"),
    *("securityGroupId", "extraSecurityGroupIds", "taints", "bootScript", "holdUntested", "autoRepair"),
)


class Eks:
    settings = (
        *("cluster", "network", "iam", "storage", "expiry", "testbed", "tags", "kmsKeyArn", "instanceTypes"),
        "teams.<name>.roles",
        *(f"pools.<name>.{key}" for key in _POOL_SETTINGS),
    )

    def __init__(self, stack: Stack) -> None:
        self._stack, self._state, self._settings = stack, EksState(stack.deployed), eks_settings(stack)
        self._unchanged = Unchanged()
        Problems([*own_parts_supplied(eks_config(stack.config), self._state)]).raise_any()

    @cached_property
    def _plan(self) -> EksPlan:
        return make_plan(self._stack, self._state)

    def facts(self) -> Mapping[str, Fact]:
        return self._settings.facts()

    def how_to_stop_gpus(self) -> Sequence[str]:
        return commands_that_empty_pools(self._stack, self._settings)

    def plan(self) -> Mapping[str, PoolPlan]:
        # The plan's settings have a supplied cluster's own version, which `facts` must give from now on.
        config, self._settings = self._plan.config, self._plan.settings
        if config.repairs_itself and config.validation.repair:
            pulumi.log.warn("validation.repair: it has no effect on a pool with autoRepair. Remove one of the two.")
        return {name: pool_plan(self._plan, name) for name in config.pools}

    def existing_kubeconfig(self) -> str | None:
        return self._plan.supplied_kubeconfig

    def running_kubeconfig(self) -> str | None:
        return running_kubeconfig(self._plan)

    def running_nodes(self, pool: str) -> int | None:
        return running_nodes(self._plan, pool)

    def losses(self) -> Sequence[Loss]:
        return list(deleted_data(self._plan.config, self._state, self._settings.region))

    def withdrawn_storage(self) -> Sequence[StorageAccess]:
        kept = [mount.claim for mount in self._plan.supplied_mounts]
        return list(withdrawn_access(self._plan.config, self._state, job_namespaces(self._stack), kept))

    def use_groups(self, groups: Mapping[str, PoolGroups]) -> None:
        self._plan = replace(self._plan, groups=groups)

    def access(self, pool: str) -> tuple[CloudAccess, Roll | None]:
        return pool_access(self._plan, pool)

    def hold(self, unchanged: Unchanged) -> None:
        self._unchanged, plan, problems = unchanged, self._plan, Problems()
        # With every pool renamed, the guard has nothing to compare, and does not say that the cluster stays.
        is_replaced = not unchanged.cluster and any(plan.live.pool(name).stored for name in plan.pools)
        if plan.supplied_cluster or (plan.live.cluster and not is_replaced):
            for name, group in ((name, plan.live.group(plan.group_names(name)[0])) for name in plan.pools):
                if name not in unchanged.pools or group.hopeless or not group.live:
                    problems.found += plan.new_group_problems(name)
        elif (admins := plan.config.cluster.admin_roles) or plan.team_roles:
            with asking("the deployer's identity"):
                caller = aws.get_caller_identity().arn
            problems.found += account_rules.creator_problems(admins, caller)
            problems.found += account_rules.creator_problems(plan.team_roles, caller, "teams")
        problems.raise_any()

    def scale_in(self, removal: Removal) -> pulumi.Resource:
        sizes = {name: pool.nodes for name, pool in self._plan.pools.items()}
        return NodeRemoval(f"{NAME}-scale-in", shrink_requests(self._plan, sizes, removal), self._stack.now)

    def cluster(self, after: Sequence[pulumi.Resource]) -> ClusterHandle:
        self._cluster = declare_cluster(self._plan, after, keep=self._unchanged.cluster)
        return self._cluster

    def watch_role(self) -> WatchRole:
        return declare_watch_role(self._plan, self._cluster)

    def guard_data(self, after: Sequence[pulumi.Resource]) -> Sequence[pulumi.Resource]:
        made = self._cluster.storage.file_system
        return [guard_file_system(self._plan, made, after)] if made else []

    def pool(self, name: str, after: Sequence[pulumi.Resource]) -> PoolHandle:
        return declare_pool(self._plan, self._cluster, name, after, is_unchanged=name in self._unchanged.pools)

    def empty(self, departing: Collection[str], removal: Removal, after: Sequence[pulumi.Resource]) -> None:
        requests = shrink_requests(self._plan, dict.fromkeys(departing, 0), removal)
        NodeRemoval(f"{NAME}-removed-pools", requests, self._stack.now, pulumi.ResourceOptions(depends_on=list(after)))
