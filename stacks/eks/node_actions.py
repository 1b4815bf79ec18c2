"""Reboot and replace the instances of an EKS managed node group."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gpuyard.errors import GpuyardError
from gpuyard.repair.node_actions import Capacity
from gpuyard.stacks.eks.clients import AWS_ERRORS, Clients
from gpuyard.stacks.eks.reservations import Reservation

# Any other hook on the group is somebody else's, and runs its course.
_EKS_HOOK = "Terminate-LC-Hook"


class EksNodeActions:
    def __init__(self, settings: Mapping[str, str], pool: str, server: str) -> None:
        self._aws = Clients(settings.get("region", ""), settings.get("profile"), settings.get("role_arn"))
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
        with _asking(f"reading the group {name}"):
            (group,) = self._aws("autoscaling").describe_auto_scaling_groups(AutoScalingGroupNames=[name])[
                "AutoScalingGroups"
            ]
            cluster = {tag["Key"]: tag["Value"] for tag in group.get("Tags", [])}.get("eks:cluster-name")
            endpoint = cluster and self._aws("eks").describe_cluster(name=cluster)["cluster"].get("endpoint")
            if str(endpoint).lower().rstrip("/") != self._server.lower().rstrip("/"):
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
        with _asking(f"rebooting {instance}"):
            self._aws("ec2").reboot_instances(InstanceIds=[instance])

    def terminate(self, instance: str) -> None:
        with _asking(f"terminating {instance}"):
            self._aws("autoscaling").terminate_instance_in_auto_scaling_group(
                InstanceId=instance, ShouldDecrementDesiredCapacity=False
            )

    def is_leaving(self, instance: str) -> bool:
        found = self._member(instance)
        return found is None or found["LifecycleState"].startswith("Terminat")

    def advance(self, group: str, instance: str) -> str:
        state = (self._member(instance) or {}).get("LifecycleState")
        if state == "Terminating:Wait":
            self._release_hook(group, instance)
        if state not in (None, "Terminated"):
            slot = ", which frees its slot in the reservation" if self._reservation_id else ""
            return f"waiting for {instance} to shut down{slot}"
        with _asking(f"reading the activities of {group}"):
            found = self._aws("autoscaling").describe_scaling_activities(AutoScalingGroupName=group, MaxRecords=1)
        for activity in found["Activities"]:
            if activity["StatusCode"] in ("Failed", "Cancelled"):
                reservation = self._reservation()
                slots = f"{reservation.id} has {reservation.available} free slots. " if reservation else ""
                return f"waiting for a launch to succeed. {slots}The last said: {activity.get('StatusMessage', '')}"
        return "waiting for the new instance to join"

    def _release_hook(self, group: str, instance: str) -> None:
        """EKS would hold a node that it cannot drain for half an hour."""
        with _asking(f"releasing the lifecycle hook of {instance}"):
            for hook in self._aws("autoscaling").describe_lifecycle_hooks(AutoScalingGroupName=group)["LifecycleHooks"]:
                if _EKS_HOOK in hook["LifecycleHookName"]:
                    # EKS may have released it in the meantime.
                    self._aws.find(
                        "ValidationError",
                        "autoscaling",
                        "complete_lifecycle_action",
                        LifecycleHookName=hook["LifecycleHookName"],
                        AutoScalingGroupName=group,
                        InstanceId=instance,
                        LifecycleActionResult="CONTINUE",
                    )

    def _member(self, instance: str) -> dict[str, Any] | None:
        with _asking(f"looking up {instance}"):
            found = self._aws("autoscaling").describe_auto_scaling_instances(InstanceIds=[instance])
        return next((item for item in found["AutoScalingInstances"] if item["InstanceId"] == instance), None)

    def _reservation(self) -> Reservation | None:
        if not self._reservation_id:
            return None
        with _asking(f"reading {self._reservation_id}"):
            found = self._aws("ec2").describe_capacity_reservations(CapacityReservationIds=[self._reservation_id])
        return next(map(Reservation.from_api, found["CapacityReservations"]), None)


@contextmanager
def _asking(what: str) -> Iterator[None]:
    try:
        yield
    except AWS_ERRORS as error:
        raise GpuyardError(f"AWS failed while {what}: {error}") from None
