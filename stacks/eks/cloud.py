"""The EKS cloud: compose the AWS components from a stack's config."""

import json
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pulumi
import pulumi_aws as aws

from gpuyard.clouds.registry import profile_for
from gpuyard.components.aws.checkpoints import Checkpoints
from gpuyard.components.aws.expiry import Expiry, ExpiryArgs
from gpuyard.components.aws.gpu_pool import GpuPool, boot_script, registered_taints
from gpuyard.components.aws.gpu_pool_args import Capacity
from gpuyard.components.aws.kubeconfig import exec_kubeconfig
from gpuyard.components.aws.roles import RoleRules
from gpuyard.components.remembered import REMEMBERED, Choice, Remembered
from gpuyard.components.restart_diff import Loss
from gpuyard.labels import EXPIRY_TAG, OWNER_TAG, POOL_LABEL, REGION_TAG, STACK_TAG, TESTBED_TAG
from gpuyard.recipes.preconditions import Fact
from gpuyard.stacks.config.loading import Problems, Stack
from gpuyard.stacks.contract.cloud import ClusterHandle, PoolHandle, PoolPlan, Removal, StorageAccess, Unchanged
from gpuyard.stacks.contract.lookup_errors import asking
from gpuyard.stacks.eks.account import problems as account_rules
from gpuyard.stacks.eks.account.live_state import NAME
from gpuyard.stacks.eks.account.supplied import SuppliedCluster, supplied_cluster
from gpuyard.stacks.eks.account.without_state import commands_that_empty_pools
from gpuyard.stacks.eks.checks.state_mismatch import confirm_size
from gpuyard.stacks.eks.config.model import eks_config
from gpuyard.stacks.eks.config.resolved import eks_settings
from gpuyard.stacks.eks.declare.addons import further_addons
from gpuyard.stacks.eks.declare.cluster import Rules, new_site, supplied_site
from gpuyard.stacks.eks.declare.storage import Storage
from gpuyard.stacks.eks.declare.warnings import node_access, note_launch, warn_of_drift
from gpuyard.stacks.eks.definition import EKS
from gpuyard.stacks.eks.node_removal import NodeRemoval
from gpuyard.stacks.eks.plan import look_up
from gpuyard.stacks.eks.scale_in.requests import Shrinking
from gpuyard.support.timestamps import rfc3339
from gpuyard.support.trees import lookup
from gpuyard.topology.labels import levels_of
from gpuyard.validation.model.spec import CloudAccess, Hardware, Published
from gpuyard.validation.model.verdict import Reason

_POOL_SETTINGS = (
    "reservation",
    "instanceType",
    "zone",
    "spot",
    "image",
    "diskGib",
    "labels",
    "instanceTags",
    "securityGroupId",
    "extraSecurityGroupIds",
    "taints",
    "bootScript",
    "holdUntested",
    "autoRepair",
)
_REPLACING_THE_CLUSTER = ("aws:region", "cluster.name", "iam.path", "iam.prefix", "iam.roles.cluster")


@dataclass(frozen=True)
class EksClusterHandle(ClusterHandle):
    expiry: ExpiryArgs | None = None
    """The stack's timer. A GpuPool that the user puts on this cluster sets one like it."""


class Eks:
    settings = (
        *("cluster", "network", "iam", "storage", "expiry", "testbed", "tags", "kmsKeyArn", "instanceTypes"),
        *(f"pools.<name>.{key}" for key in _POOL_SETTINGS),
    )

    def __init__(self, stack: Stack) -> None:
        self._stack, self._config, self._settings = stack, eks_config(stack.config), eks_settings(stack)
        self._supplied: SuppliedCluster | None = None
        self._held = Unchanged()
        testbed, deadline, iam = stack.config.testbed, stack.config.expiry.at, stack.config.iam
        ownership = {OWNER_TAG: testbed.owner, **({TESTBED_TAG: testbed.id} if testbed.id else {})}
        tags = {**stack.config.tags, **ownership, STACK_TAG: stack.name, REGION_TAG: self._settings.region}
        roles = RoleRules(iam.permissions_boundary, iam.path, iam.prefix, iam.roles.model_dump(exclude_none=True))
        self._rules = Rules(tags | ({EXPIRY_TAG: rfc3339(deadline)} if deadline else {}), ownership, roles)

    def facts(self) -> Mapping[str, Fact]:
        return self._settings.facts()

    def plan(self) -> Mapping[str, PoolPlan]:
        if self._config.cluster.name:
            self._supplied = supplied_cluster(self._config.cluster.name, self._config.storage)
            self._settings = eks_settings(self._stack, self._supplied.version)
        self._lookups = look_up(self._stack, self._settings, self._supplied)
        self._storage = Storage(self._stack, self._settings, self._lookups)
        self._shrinking = Shrinking(self._stack, self._settings, self._lookups.running)
        if self._config.repairs_itself and self._config.validation.repair:
            pulumi.log.warn("validation.repair: it has no effect on a pool with autoRepair. Remove one of the two.")
        return {name: self._plan_pool(name) for name in self._config.pools}

    def existing_kubeconfig(self) -> str | None:
        cluster, settings = self._supplied, self._settings
        if cluster is None:
            return None
        return exec_kubeconfig(
            cluster.name, cluster.endpoint, cluster.certificate, settings.region, settings.token_flags
        )

    def hold(self, unchanged: Unchanged) -> None:
        self._held, running, problems = unchanged, self._lookups.running, Problems()
        # With every pool renamed, the guard has nothing to compare, and does not say that the cluster stays.
        is_replaced = not unchanged.cluster and any(running.pool(name).stored for name in self._config.pools)
        live = self._supplied or (None if is_replaced else running.cluster)
        for name in self._config.pools:
            group = running.pool(name)
            if live and (name not in unchanged.pools or group.hopeless or not group.live):
                problems.found += self._new_group_problems(name, live.version)
        if live is None and self._config.cluster.admin_roles:
            with asking("the deployer's identity"):
                caller = aws.get_caller_identity().arn
            problems.found += account_rules.creator_problems(self._config.cluster.admin_roles, caller)
        problems.raise_any()

    def running_kubeconfig(self) -> str | None:
        return self._shrinking.kubeconfig()

    def running_nodes(self, pool: str) -> int | None:
        return self._shrinking.running_nodes(pool)

    def scale_in(self, removal: Removal) -> pulumi.Resource:
        sizes = {name: pool.nodes for name, pool in self._lookups.pools.items()}
        self._scale_in = NodeRemoval(f"{NAME}-scale-in", self._shrinking.requests(sizes, removal), self._stack.now)
        return self._scale_in

    def empty(self, departing: Collection[str], removal: Removal, after: Sequence[pulumi.Resource]) -> None:
        requests = self._shrinking.requests(dict.fromkeys(departing, 0), removal)
        NodeRemoval(f"{NAME}-removed-pools", requests, self._stack.now, pulumi.ResourceOptions(depends_on=list(after)))

    def how_to_stop_gpus(self) -> Sequence[str]:
        return commands_that_empty_pools(self._stack, self._settings)

    def losses(self) -> Sequence[Loss]:
        return self._storage.losses()

    def withdrawn_storage(self) -> Sequence[StorageAccess]:
        return self._storage.withdrawn()

    def guard_data(self, after: Sequence[pulumi.Resource]) -> Sequence[pulumi.Resource]:
        return self._storage.guard(after)

    def cluster(self, after: Sequence[pulumi.Resource]) -> ClusterHandle:
        config, settings, rules = self._config, self._settings, self._rules
        self._guards = list(after)
        if self._supplied:
            subnets, kubeconfig = [item.id for item in self._lookups.subnets], self.existing_kubeconfig() or ""
            self._site = supplied_site(self._supplied, subnets, kubeconfig, settings.version, rules, after)
        else:
            addons = further_addons(config, self._stack.deployed, rules, after)
            self._site = new_site(config, settings, self._lookups, rules, after, keep=self._held.cluster, addons=addons)
        site = self._site
        expiry = self._expiry(config.expiry.at) if config.expiry.at else None
        self._timers = [Expiry(NAME, expiry)] if expiry else []
        update = ["aws", "eks", "update-kubeconfig", "--region", settings.region, *settings.token_flags]
        outputs = {
            "service": "eks",
            "name": site.name,
            "region": settings.region,
            "version": settings.version,
            "endpoint": site.endpoint,
            "arn": site.arn,
            "vpc_id": site.vpc_id,
            "subnet_ids": site.subnet_ids,
            "security_group_id": site.security_group_id,
            "service_cidr": site.service_cidr,
            "node_role_arn": site.node_role_arn,
            "oidc_issuer": site.oidc_issuer,
            "cost_per_hour": round(settings.base_cost_per_hour, 2),
            "expires_at": rules.tags.get(EXPIRY_TAG),
            "checkpoints": self._checkpoints() if config.storage.checkpoints else None,
            "storage": self._storage.declare(site, rules.tags, after),
        }
        access = pulumi.Output.concat(shlex.join(update), " --name ", site.name)
        return EksClusterHandle(
            site.kubeconfig,
            site.provider,
            site.ready,
            site.owned,
            access,
            outputs,
            node_access(settings),
            self._storage.mounts,
            expiry,
        )

    def pool(self, name: str, after: Sequence[pulumi.Resource]) -> PoolHandle:
        config, found, site = self._config.pools[name], self._lookups.pools[name], self._site
        guarded = pulumi.ResourceOptions(depends_on=self._guards)
        zone = Remembered(f"{name}-zone", found.zone, guarded).value
        image = Remembered(f"{name}-image", found.image, guarded).value.apply(str.split)
        capacity, group = self._capacity(name), self._lookups.running.pool(name)
        # An empty group is made again over any drift, unless EKS would refuse its version.
        live = self._supplied or self._lookups.running.cluster
        is_behind = bool(live and self._new_group_problems(name, live.version))
        keep = name in self._held.pools and (bool(group.nodes) or is_behind)
        pool = GpuPool(
            name,
            {
                "cluster_name": site.name,
                "cluster_version": site.version,
                "cluster_security_group_id": site.security_group_id,
                "service_cidr": site.service_cidr,
                "node_role_arn": site.node_role_arn,
                "vpc_id": site.vpc_id,
                "subnet_id": site.subnet_of(zone),
                "security_group_id": config.security_group_id,
                "extra_security_group_ids": self._extra_groups(name),
                "attempt": group.attempt,
                "keep_nodes": keep,
                "kms_key_arn": self._config.kms_key_arn,
                "instance_type": self._settings.instance_types[name],
                "nodes": found.nodes,
                "capacity": capacity,
                "os": self._settings.os,
                "image": image[0],
                "root_device": image[1],
                "disk_gib": config.disk_gib,
                "labels": config.labels,
                "taints": [taint.model_dump() for taint in config.taints],
                "boot_script": self._settings.boot_scripts[name],
                "hold_untested": config.hold_untested,
                # The provider leaves a setting that is no longer given as it is.
                "auto_repair": config.auto_repair
                or (False if lookup(group.stored, "inputs.nodeRepairConfig") else None),
                "tags": self._rules.tags,
                "instance_tags": {**config.instance_tags, **self._rules.ownership},
            },
            pulumi.ResourceOptions(depends_on=[*after, *self._timers, self._scale_in.once_finished()]),
        )
        # A Capacity Block's group turns ACTIVE whatever becomes of its nodes.
        launching = 0 if capacity.kind == "capacity-block" else found.nodes
        note_launch(
            f"{name}-nodes", pool, group, self._settings.instance_types[name].cost_per_hour(launching), self._settings
        )
        if keep:
            warn_of_drift(name, group, image[0] if self._settings.os == "amazonlinux" else None, pool.template_version)
        identity = confirm_size(f"pools.{name}.nodes", pool.node_group, group).apply(lambda _: pool.identity)
        outputs: dict[str, Any] = {
            "instance_type": self._settings.instance_types[name].name,
            "zone": zone.apply(lambda chosen: chosen.split()[0]),
            "image": image[0],
            "capacity": capacity.kind,
            "node_group": pool.node_group.node_group_name,
        }
        if reservation := found.reservation:
            times = {"starts_at": reservation.start, "usable_until": found.usable_until}
            outputs |= {"reservation": reservation.id, **{key: rfc3339(at) for key, at in times.items() if at}}
        # Not the whole component, or the gate would wait for its Auto Scaling group's tags while the GPUs bill.
        return PoolHandle([pool.node_group], identity, outputs)

    def _new_group_problems(self, name: str, cluster_version: str) -> list[str]:
        return list(account_rules.new_group_problems(name, self._settings.os, self._settings.version, cluster_version))

    def _expiry(self, deadline: datetime) -> ExpiryArgs:
        return {
            "at": rfc3339(deadline),
            "cluster_name": self._site.name,
            "cluster_arn": self._site.arn,
            "node_groups": [*self._config.pools, *self._departing_without_timer(deadline)],
            "roles": self._rules.roles,
            "tags": self._rules.tags,
        }

    def _departing_without_timer(self, deadline: datetime) -> list[str]:
        """The removed pools that have no timer for this deadline. They run until an update succeeds."""
        timers = self._stack.deployed.all("aws:scheduler/schedule:Schedule")
        # A GpuPool that the user declares has no remembered zone.
        remembered, groups = self._stack.deployed.all(REMEMBERED), self._lookups.running.groups
        pools = {name.removesuffix("-nodes") for name in groups if name.removesuffix("-nodes") + "-zone" in remembered}
        return [
            name
            for name in sorted(pools - self._config.pools.keys())
            if lookup(timers.get(f"{NAME}-expire-{name}"), "inputs.startDate") != rfc3339(deadline)
        ]

    def _checkpoints(self) -> dict[str, Any]:
        storage = self._config.storage
        checkpoints = Checkpoints(
            NAME,
            {
                "cluster_name": self._site.name,
                "namespace": storage.namespace,
                "service_account": storage.service_account,
                "delete_on_destroy": storage.delete_on_destroy,
                "kms_key_arn": self._config.kms_key_arn,
                "roles": self._rules.roles,
                "tags": self._rules.tags,
            },
        )
        return {
            "bucket": checkpoints.bucket.bucket,
            "namespace": storage.namespace,
            "service_account": storage.service_account,
            "survives_destroy": not storage.delete_on_destroy,
        }

    def _capacity(self, name: str) -> Capacity:
        reservation = self._lookups.pools[name].reservation
        if reservation is None:
            return Capacity("spot" if self._config.pools[name].spot else "on-demand")
        if reservation.is_block:
            return Capacity("capacity-block", reservation.id, starts_at=reservation.scale_up_at(self._stack.now))
        return Capacity("reservation", reservation.id, reservation.placement_group)

    def _extra_groups(self, name: str) -> list[str]:
        """In a fixed order, so that reordering the list restarts nothing."""
        return sorted(set(self._config.pools[name].extra_security_group_ids))

    def _plan_pool(self, name: str) -> PoolPlan:
        found, settings = self._lookups.pools[name], self._settings
        hardware, pending = settings.instance_types[name], None
        if (reservation := found.reservation) and reservation.is_waiting:
            start = f" at {rfc3339(reservation.start)}" if reservation.start else " later"
            remedy = "The nodes then arrive by themselves. Run `pulumi up` once they have, to measure them."
            pending = Reason(
                code="not-started", message=f"Capacity Block {reservation.id} starts{start}.", remedy=remedy
            )
        terminate = "aws autoscaling terminate-instance-in-auto-scaling-group --no-should-decrement-desired-capacity"
        account, group = shlex.join(settings.account_flags), self._lookups.running.pool(name)
        access = settings.account | ({"reservation": reservation.id} if reservation else {})
        return PoolPlan(
            nodes=found.nodes,
            selector={POOL_LABEL: name},
            gpus_per_node=hardware.gpus,
            devices_per_node=hardware.fabric_devices,
            fabric=profile_for(hardware),
            published=Published.of(hardware),
            hardware=Hardware.of(hardware),
            replace_command=f"{terminate} --instance-id {{instance_id}} {account}",
            reboot_command=f"aws ec2 reboot-instances --instance-ids {{instance_id}} {account}",
            restarted_by=self._restarted_by(name),
            cost_per_hour=hardware.cost_per_hour(found.nodes),
            pending=pending,
            topology_labels=levels_of(hardware),
            running=group.nodes,
            observed=self._observed(name),
            cluster_replaced_by=[*_REPLACING_THE_CLUSTER, *([] if self._config.kms_key_arn else ["kmsKeyArn"])],
            usable_until=found.usable_until,
            cloud=CloudAccess(node_actions=EKS.node_actions or "", settings=access),
            holds_untested=self._config.pools[name].hold_untested,
            is_reserved=reservation is not None,
            repairs_itself=self._config.pools[name].auto_repair,
            remade_because=group.hopeless or "",
        )

    def _observed(self, name: str) -> dict[str, str]:
        """EKS can roll a group's image and version by itself, as its console does."""
        live = self._lookups.running.pool(name).live
        if not (live and live.ami_type and live.ami_type.startswith("AL2023") and self._settings.os == "amazonlinux"):
            return {}
        return {f"pools.{name}.image": f"{live.release_version} /dev/xvda", "cluster.version": json.dumps(live.version)}

    def _restarted_by(self, name: str) -> dict[str, Choice]:
        pool, found, settings = self._config.pools[name], self._lookups.pools[name], self._settings
        hardware, path = settings.instance_types[name], f"pools.{name}"
        fixed = {
            "aws:region": settings.region,
            "network.cidr": self._config.network.cidr,
            "network.subnetIds": [item.vpc_id for item in self._lookups.subnets[:1]],
            "cluster.name": self._config.cluster.name,
            "cluster.version": settings.version,
            "kmsKeyArn": self._config.kms_key_arn,
            "iam.path": self._config.iam.path,
            "iam.prefix": self._config.iam.prefix,
            "iam.roles.cluster": self._config.iam.roles.cluster,
            "iam.roles.node": self._config.iam.roles.node,
            f"{path}.securityGroupId": pool.security_group_id,
            "recipe.os": settings.os,
            "testbed": self._rules.ownership,
            f"{path}.instanceType": [hardware.name, hardware.interfaces],
            f"{path}.spot": pool.spot,
            f"{path}.reservation": pool.reservation,
            f"{path}.diskGib": pool.disk_gib,
            f"{path}.instanceTags": pool.instance_tags,
            f"the {settings.os} boot script": boot_script(name, settings.os, hardware, "", "10.0.0.0/24"),
        }
        choices = {key: Choice.fixed(json.dumps(value, sort_keys=True)) for key, value in fixed.items()}
        # Stacks of 0.1.0 had none of these.
        added = {
            "extraSecurityGroupIds": self._extra_groups(name),
            "taints": sorted([taint.key, taint.value] for taint in pool.taints if taint.effect == "NoExecute"),
            # The kubelet then registers with every taint, so they are all in the user data.
            "holdUntested": registered_taints([taint.model_dump() for taint in pool.taints])
            if pool.hold_untested
            else [],
            "bootScript": list(filter(None, [settings.boot_scripts[name]])),
        }
        choices |= {f"{path}.{key}": Choice.fixed(json.dumps(value), formerly="[]") for key, value in added.items()}
        return {**choices, f"{path}.zone": found.zone, f"{path}.image": found.image}
