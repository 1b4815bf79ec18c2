"""Reboot, replace and move the instances of a pool's EKS managed node groups."""

import os
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from gpuyard.errors import GpuyardError
from gpuyard.repair.node_actions import Capacity, CloudStatus
from gpuyard.roll.node_groups import NodeGroup
from gpuyard.stacks.eks.account.reservations import Reservation
from gpuyard.stacks.eks.account.scaling_group import ScalingGroup
from gpuyard.stacks.eks.clients import Clients, calling_aws
from gpuyard.stacks.eks.definition import CLUSTER_VARIABLE
from gpuyard.support import clock
from gpuyard.support.timestamps import rfc3339
from gpuyard.support.trees import lookup


def clients_for(settings: Mapping[str, str], attempts: int = 10) -> Clients:
    """From a pool's `CloudAccess.settings`."""
    if CLUSTER_VARIABLE in os.environ:
        return Clients(settings.get("region", ""), attempts=attempts)
    return Clients(settings.get("region", ""), settings.get("profile"), {"roleArn": settings.get("role_arn")}, attempts)


class EksNodeActions:
    def __init__(self, settings: Mapping[str, str], pool: str, server: str) -> None:
        self._settings, self._aws = settings, clients_for(settings)
        self._pool, self._server, self._reservation_id = pool, server, settings.get("reservation")
        self._groups = settings.get("node_groups", pool).split(",")
        """The group with the pool's settings, and during a roll the old one."""
        self._scaling_groups: dict[str, ScalingGroup] = {}

    def capacity(self) -> Capacity:
        if (found := self._reservation()) is None:
            return Capacity()
        return Capacity(found.state == "active", found.end, found.start if found.is_waiting else None, found.available)

    def group_of(self, instance: str) -> str:
        """A node can claim any instance id, so AWS is asked whose it is."""
        found, refusal = self._member(instance), f"{instance} is not an instance of this cluster's pool {self._pool}"
        if found is None:
            raise GpuyardError(f"{refusal}: no Auto Scaling group in this account and region has it.")
        name = found["AutoScalingGroupName"]
        if (own := next((group for group in self._groups if self._scaling(group).name == name), None)) is None:
            raise GpuyardError(f"{refusal}: it is in the group {name}.")
        for trouble in _troubles(own, self._described(own), fine=("ACTIVE", "UPDATING", "DEGRADED")):
            raise GpuyardError(trouble)
        self._scaling(own).require_launches()
        return name

    def reboot(self, instance: str) -> None:
        with calling_aws(f"rebooting {instance}"):
            self._aws("ec2").reboot_instances(InstanceIds=[instance])

    def terminate(self, instance: str) -> None:
        with calling_aws(f"terminating {instance}"):
            self._aws("autoscaling").terminate_instance_in_auto_scaling_group(
                InstanceId=instance, ShouldDecrementDesiredCapacity=False
            )

    def is_leaving(self, instance: str) -> bool:
        found = self._member(instance)
        return found is None or found["LifecycleState"].startswith("Terminat")

    def advance(self, group: str, instance: str) -> str:
        state = (self._member(instance) or {}).get("LifecycleState")
        if state == "Terminating:Wait":
            ScalingGroup(self._aws, group).release_hook(instance)
        if state not in (None, "Terminated"):
            slot = ", which frees its slot in the reservation" if self._reservation_id else ""
            return f"waiting for {instance} to shut down{slot}"
        with calling_aws(f"reading the activities of {group}"):
            found = self._aws("autoscaling").describe_scaling_activities(AutoScalingGroupName=group, MaxRecords=1)
        for activity in found["Activities"]:
            if activity["StatusCode"] in ("Failed", "Cancelled"):
                reservation = self._reservation()
                slots = f"{reservation.id} has {reservation.available} free slots. " if reservation else ""
                return f"waiting for a launch to succeed. {slots}The last said: {activity.get('StatusMessage', '')}"
        return "waiting for the new instance to join"

    def size_of(self, group: str) -> int:
        return sum(self.node_group(name).size for name in self._groups)

    def node_group(self, name: str) -> NodeGroup:
        return self._scaling(name).now()

    def require_launches(self, name: str) -> None:
        for trouble in _troubles(name, self._described(name), fine=("ACTIVE", "UPDATING")):
            raise GpuyardError(trouble)
        self._scaling(name).require_launches()
        if (reservation := self._reservation()) and reservation.state != "active":
            raise GpuyardError(f"{reservation.id} is {reservation.state}, so no node can launch in it.")

    def remove(self, name: str, instance: str) -> None:
        self._scaling(name).remove(instance)

    def hasten(self, name: str, instance: str) -> None:
        if (self._member(instance) or {}).get("LifecycleState") == "Terminating:Wait":
            self._scaling(name).release_hook(instance)

    def lower(self, name: str, size: int) -> None:
        self._scaling(name).resize(size)

    def grow(self, name: str, size: int, most: int) -> None:
        """Through EKS, which would otherwise send its own older size with the group's next update."""
        sizes = {"minSize": 0, "desiredSize": size, "maxSize": max(size, most)}
        with calling_aws(f"raising the node group {name}"):
            which = {"clusterName": self._cluster, "nodegroupName": name}
            self._aws.find("ResourceInUse", "eks", "update_nodegroup_config", scalingConfig=sizes, **which)

    def maintenance(self) -> dict[str, str]:
        codes = ["instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop"]
        with calling_aws("reading the scheduled maintenance"):
            filters = [{"Name": "event.code", "Values": codes}]
            found = list(self._aws.every("ec2", "describe_instance_status", "InstanceStatuses", Filters=filters))
        events = [(item["InstanceId"], event) for item in found for event in item.get("Events", [])]
        return {
            instance: f"AWS has scheduled {event['Code']}, from {rfc3339(event['NotBefore'])}. {description}"
            for instance, event in events
            if not (description := event.get("Description", "")).startswith(("[Completed]", "[Canceled]"))
        }

    def status(self) -> CloudStatus:
        self._aws = clients_for(self._settings, attempts=2)  # Someone is waiting for the screen.
        described = {name: self._described(name) for name in self._groups}
        notes, until = [note for name, group in described.items() for note in _troubles(name, group)], None
        if described[self._groups[0]] and (block := self._reservation()) and block.is_block:
            profile = self._settings.get("profile")
            flags = ["--region", self._aws.region, *(["--profile", profile] if profile else [])]
            until, warning = self._scaling(self._groups[0]).end_of_block(block, flags)
            notes += filter(None, [warning, block.next_block_advice(clock.now(), flags)])
        return CloudStatus(notes, until)

    @cached_property
    def _cluster(self) -> str:
        if own := os.environ.get(CLUSTER_VARIABLE):
            return own
        with calling_aws("finding the cluster"):
            for name in filter(self._is_this_cluster, self._aws.every("eks", "list_clusters", "clusters")):
                return name
        raise GpuyardError(f"This AWS account has no cluster at {self._server} in {self._aws.region}.")

    def _described(self, name: str) -> dict[str, Any] | None:
        with calling_aws(f"reading the node group {name}"):
            which = {"clusterName": self._cluster, "nodegroupName": name}
            return (self._aws.find("ResourceNotFound", "eks", "describe_nodegroup", **which) or {}).get("nodegroup")

    def _scaling(self, name: str) -> ScalingGroup:
        if name not in self._scaling_groups:
            group = self._described(name)
            if not (made := lookup(group, "resources.autoScalingGroups")):
                raise GpuyardError(" ".join(_troubles(name, group)))
            self._scaling_groups[name] = ScalingGroup(self._aws, made[0]["name"])
        return self._scaling_groups[name]

    def _is_this_cluster(self, name: str) -> bool:
        # A role may be allowed to list clusters that it cannot describe.
        found = self._aws.find("AccessDenied", "eks", "describe_cluster", name=name) or {"cluster": {}}
        return str(found["cluster"].get("endpoint")).lower().rstrip("/") == self._server.lower().rstrip("/")

    def _member(self, instance: str) -> dict[str, Any] | None:
        with calling_aws(f"looking up {instance}"):
            found = self._aws("autoscaling").describe_auto_scaling_instances(InstanceIds=[instance])
        return next((item for item in found["AutoScalingInstances"] if item["InstanceId"] == instance), None)

    def _reservation(self) -> Reservation | None:
        if not self._reservation_id:
            return None
        with calling_aws(f"reading {self._reservation_id}"):
            found = self._aws("ec2").describe_capacity_reservations(CapacityReservationIds=[self._reservation_id])
        return next(map(Reservation.from_api, found["CapacityReservations"]), None)


def _troubles(name: str, group: dict[str, Any] | None, fine: Collection[str] = ("ACTIVE",)) -> list[str]:
    if group is None:
        return [f"EKS has no node group {name}. The timer of expiry.at may have deleted it."]
    listed = group.get("health", {}).get("issues", [])
    issues = [" ".join(f"{item['code']}: {item.get('message', '')}".split()) for item in listed]
    said = " ".join([f"EKS says that the node group {name} is {group['status']}.", *issues])
    return [] if group["status"] in fine else [said]
