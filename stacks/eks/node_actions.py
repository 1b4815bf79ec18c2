"""Reboot and replace the instances of an EKS managed node group."""

from collections.abc import Mapping
from typing import Any

from gpuyard.errors import GpuyardError
from gpuyard.repair.node_actions import Capacity, CloudStatus
from gpuyard.stacks.eks.account.reservations import Reservation
from gpuyard.stacks.eks.account.scaling_group import ScalingGroup
from gpuyard.stacks.eks.clients import Clients, calling_aws


def clients_for(settings: Mapping[str, str], attempts: int = 10) -> Clients:
    """From a pool's `CloudAccess.settings`."""
    return Clients(settings.get("region", ""), settings.get("profile"), {"roleArn": settings.get("role_arn")}, attempts)


class EksNodeActions:
    def __init__(self, settings: Mapping[str, str], pool: str, server: str) -> None:
        self._settings, self._aws = settings, clients_for(settings)
        self._pool, self._server, self._reservation_id = pool, server, settings.get("reservation")

    def capacity(self) -> Capacity:
        reservation = self._reservation()
        return Capacity(reservation.state == "active", reservation.end) if reservation else Capacity()

    def group_of(self, instance: str) -> str:
        """A node can claim any instance id, so AWS is asked whose it is."""
        found, refusal = self._member(instance), f"{instance} is not an instance of this cluster's pool {self._pool}"
        if found is None:
            raise GpuyardError(f"{refusal}: no Auto Scaling group in this account and region has it.")
        name = found["AutoScalingGroupName"]
        with calling_aws(f"reading the group {name}"):
            (group,) = self._aws("autoscaling").describe_auto_scaling_groups(AutoScalingGroupNames=[name])[
                "AutoScalingGroups"
            ]
            cluster = {tag["Key"]: tag["Value"] for tag in group.get("Tags", [])}.get("eks:cluster-name")
            if not (cluster and self._is_this_cluster(cluster)):
                raise GpuyardError(f"{refusal}: its group, {name}, belongs to {cluster or 'no EKS cluster'}.")
            pool = self._aws("eks").describe_nodegroup(clusterName=cluster, nodegroupName=self._pool)["nodegroup"]
        if name not in (item["name"] for item in pool.get("resources", {}).get("autoScalingGroups", [])):
            raise GpuyardError(f"{refusal}: it is in the group {name}.")
        if any(item["ProcessName"] == "Launch" for item in group.get("SuspendedProcesses", [])):
            raise GpuyardError(
                f"Auto Scaling has suspended the launches of {name}, so it would replace no node. Resume them."
            )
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
        return ScalingGroup(self._aws, group).size_and_states()[0]

    def status(self) -> CloudStatus:
        self._aws = clients_for(self._settings, attempts=2)  # Someone is waiting for the screen.
        with calling_aws(f"reading the node group {self._pool}"):
            cluster = next(filter(self._is_this_cluster, self._aws.every("eks", "list_clusters", "clusters")), None)
            if cluster is None:
                raise GpuyardError(f"This AWS account has no cluster at {self._server} in {self._aws.region}.")
            found = self._aws.find(
                "ResourceNotFound", "eks", "describe_nodegroup", clusterName=cluster, nodegroupName=self._pool
            )
        if found is None:
            return CloudStatus([f"EKS has no node group {self._pool}. The timer of expiry.at may have deleted it."])
        group, notes, until = found["nodegroup"], [], None
        if group["status"] != "ACTIVE":
            listed = group.get("health", {}).get("issues", [])
            issues = [" ".join(f"{item['code']}: {item.get('message', '')}".split()) for item in listed]
            notes.append(" ".join([f"EKS says that the node group {self._pool} is {group['status']}.", *issues]))
        if (block := self._reservation()) and block.is_block:
            profile = self._settings.get("profile")
            flags = ["--region", self._aws.region, *(["--profile", profile] if profile else [])]
            for item in group.get("resources", {}).get("autoScalingGroups", []):
                until, warning = ScalingGroup(self._aws, item["name"]).end_of_block(block, flags)
                notes += [warning] if warning else []
        return CloudStatus(notes, until)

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
