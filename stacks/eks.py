"""The EKS cloud: compose the AWS components from a stack's config."""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi

from gpuyard.components.aws.cluster import Cluster
from gpuyard.components.aws.expiry import Expiry
from gpuyard.components.aws.gpu_pool import Capacity, GpuPool, boot_script
from gpuyard.components.aws.network import Network
from gpuyard.components.remembered import Choice, Remembered
from gpuyard.labels import EXPIRY_TAG, OWNER_TAG, POOL_LABEL, REGION_TAG, STACK_TAG, TESTBED_TAG
from gpuyard.recipes.preconditions import Fact
from gpuyard.stacks.cloud import ClusterHandle, PoolHandle, PoolPlan
from gpuyard.stacks.eks_lookups import look_up
from gpuyard.stacks.eks_settings import eks_settings
from gpuyard.stacks.fields import rfc3339
from gpuyard.stacks.loading import Stack
from gpuyard.validation.fabric import EFA
from gpuyard.validation.spec import Published
from gpuyard.validation.verdict import Reason

_NAME = "gpuyard"


class Eks:
    def __init__(self, stack: Stack) -> None:
        self._stack, self._config, self._settings = stack, stack.config, eks_settings(stack)
        testbed, deadline = stack.config.testbed, stack.config.expiry.at
        # Only tags that never change may reach instances: editing one makes a new launch template version.
        self._ownership = {OWNER_TAG: testbed.owner, **({TESTBED_TAG: testbed.id} if testbed.id else {})}
        self._tags = {**stack.config.tags, **self._ownership, STACK_TAG: stack.name, REGION_TAG: self._settings.region}
        if deadline:
            self._tags[EXPIRY_TAG] = rfc3339(deadline)

    def facts(self) -> Mapping[str, Fact]:
        return self._settings.facts()

    def plan(self) -> Mapping[str, PoolPlan]:
        self._lookups = look_up(self._stack, self._settings)
        return {name: self._plan_pool(name) for name in self._config.pools}

    def cluster(self, after: Sequence[pulumi.Resource]) -> ClusterHandle:
        config, settings = self._config, self._settings
        self._guards = list(after)
        self._network = Network(
            _NAME,
            {
                "region": settings.region,
                "cidr": config.network.cidr,
                "zone_ids": self._lookups.zone_ids,
                "tags": self._tags,
            },
            pulumi.ResourceOptions(depends_on=self._guards),
        )
        flags = [*settings.aws_flags, *(["--role-arn", settings.role_arn] if settings.role_arn else [])]
        self._cluster = cluster = Cluster(
            _NAME,
            {
                "region": settings.region,
                "version": settings.version,
                "subnet_ids": self._network.cluster_subnet_ids,
                "addon_versions": self._lookups.addon_versions,
                "system_nodes": config.cluster.system_nodes,
                "system_instance_type": config.cluster.system_instance_type,
                "admin_roles": list(dict.fromkeys(config.cluster.admin_roles)),
                "public_cidrs": config.cluster.public_cidrs,
                "aws_flags": flags,
                "tags": self._tags,
                "instance_tags": self._ownership,
            },
            # Nodes need the route out to join, and must go before it does.
            pulumi.ResourceOptions(depends_on=[*after, self._network]),
        )
        self._timers: list[pulumi.Resource] = []
        if config.expiry.at:
            self._timers.append(
                Expiry(
                    _NAME,
                    {
                        "at": rfc3339(config.expiry.at),
                        "cluster_name": cluster.eks.name,
                        "cluster_arn": cluster.eks.arn,
                        "node_groups": list(config.pools),
                        "tags": self._tags,
                    },
                )
            )
        return ClusterHandle(
            kubeconfig=cluster.kubeconfig,
            provider=cluster.provider,
            ready=[cluster],
            owned=cluster.eks,
            access_command=cluster.eks.name.apply(
                lambda name: shlex.join(
                    ["aws", "eks", "update-kubeconfig", "--name", name, "--region", settings.region, *flags]
                )
            ),
            outputs={
                "service": "eks",
                "name": cluster.eks.name,
                "region": settings.region,
                "version": settings.version,
                "endpoint": cluster.eks.endpoint,
                "vpc_id": self._network.vpc_id,
                "cost_per_hour": round(settings.base_cost_per_hour, 2),
                "expires_at": self._tags.get(EXPIRY_TAG),
            },
        )

    def pool(self, name: str, after: Sequence[pulumi.Resource]) -> PoolHandle:
        config, found, eks = self._config.pools[name], self._lookups.pools[name], self._cluster.eks
        guarded = pulumi.ResourceOptions(depends_on=self._guards)
        zone = Remembered(f"{name}-zone", found.zone, guarded).value
        image = Remembered(f"{name}-image", found.image, guarded).value.apply(str.split)
        capacity = self._capacity(name)
        pool = GpuPool(
            name,
            {
                "cluster_name": eks.name,
                "cluster_version": eks.version,
                "cluster_security_group_id": eks.vpc_config.apply(lambda vpc: vpc.cluster_security_group_id or ""),
                "service_cidr": eks.kubernetes_network_config.apply(lambda network: network.service_ipv4_cidr or ""),
                "node_role_arn": self._cluster.node_role_arn,
                "vpc_id": self._network.vpc_id,
                "subnet_id": self._network.private_subnet_id(zone),
                "instance_type": self._settings.instance_types[name],
                "nodes": found.nodes,
                "capacity": capacity,
                "os": self._settings.os,
                "image": image[0],
                "root_device": image[1],
                "disk_gib": config.disk_gib,
                "labels": config.labels,
                "tags": self._tags,
                "instance_tags": {**config.instance_tags, **self._ownership},
            },
            pulumi.ResourceOptions(depends_on=[*after, *self._timers]),
        )
        outputs: dict[str, Any] = {
            "instance_type": self._settings.instance_types[name].name,
            "zone": zone,
            "image": image[0],
            "capacity": capacity.kind,
            "node_group": pool.node_group.node_group_name,
        }
        if reservation := found.reservation:
            times = {"starts_at": reservation.start, "usable_until": reservation.usable_until}
            outputs |= {"reservation": reservation.id, **{key: rfc3339(at) for key, at in times.items() if at}}
        return PoolHandle([pool], pool.identity, outputs)

    def _capacity(self, name: str) -> Capacity:
        reservation = self._lookups.pools[name].reservation
        if reservation is None:
            return Capacity("spot" if self._config.pools[name].spot else "on-demand")
        if reservation.is_block:
            return Capacity("capacity-block", reservation.id)
        return Capacity("reservation", reservation.id, reservation.placement_group)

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
        account = shlex.join(["--region", settings.region, *settings.aws_flags])
        return PoolPlan(
            nodes=found.nodes,
            selector={POOL_LABEL: name},
            gpus_per_node=hardware.gpus,
            devices_per_node=hardware.fabric_devices,
            fabric=EFA,
            published=Published(pair=hardware.pair_busbw, ring=hardware.ring_busbw),
            replace_command=f"{terminate} --instance-id {{instance_id}} {account}",
            restarted_by=self._restarted_by(name),
            cost_per_hour=round(found.nodes * hardware.dollars_per_hour, 2),
            pending=pending,
        )

    def _restarted_by(self, name: str) -> dict[str, Choice]:
        pool, found, settings = self._config.pools[name], self._lookups.pools[name], self._settings
        hardware, path = settings.instance_types[name], f"pools.{name}"
        fixed = {
            "aws:region": settings.region,
            "network.cidr": self._config.network.cidr,
            "cluster.version": settings.version,
            "recipe.os": settings.os,
            "testbed": self._ownership,
            f"{path}.instanceType": [hardware.name, hardware.interfaces],
            f"{path}.spot": pool.spot,
            f"{path}.reservation": pool.reservation,
            f"{path}.diskGib": pool.disk_gib,
            f"{path}.instanceTags": pool.instance_tags,
            f"the {settings.os} boot script": boot_script(name, settings.os, hardware, "", "10.0.0.0/24"),
        }
        choices = {key: Choice.fixed(json.dumps(value, sort_keys=True)) for key, value in fixed.items()}
        return {**choices, f"{path}.zone": found.zone, f"{path}.image": found.image}
