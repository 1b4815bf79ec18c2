"""The Auto Scaling group behind an EKS node group. Its figures are current, where EKS's own lag."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from gpuyard.errors import GpuyardError
from gpuyard.roll.node_groups import NodeGroup
from gpuyard.stacks.eks.account.reservations import Reservation
from gpuyard.stacks.eks.clients import Clients, calling_aws
from gpuyard.support.timestamps import rfc3339

# Any other hook on the group is somebody else's, and runs its course.
_EKS_HOOK = "Terminate-LC-Hook"
_EKS_SCALE_DOWN = "Amazon EKS Node Group Capacity Scaledown"
_SAME_TIME = timedelta(minutes=30)


@dataclass(frozen=True)
class ScalingGroup:
    """Each method may raise GpuyardError."""

    aws: Clients
    name: str

    def size_and_states(self) -> tuple[int, dict[str, str]]:
        """Its desired capacity, and the lifecycle state of each instance."""
        group = self._described()
        return group["DesiredCapacity"], {item["InstanceId"]: item["LifecycleState"] for item in group["Instances"]}

    def require_launches(self) -> None:
        if any(item["ProcessName"] == "Launch" for item in self._described().get("SuspendedProcesses", [])):
            raise GpuyardError(
                f"Auto Scaling has suspended the launches of {self.name}, so it would replace no node. Resume them."
            )

    def _described(self) -> dict[str, Any]:
        with calling_aws(f"reading the group {self.name}"):
            found = self.aws("autoscaling").describe_auto_scaling_groups(AutoScalingGroupNames=[self.name])
        for group in found["AutoScalingGroups"]:
            return group
        raise GpuyardError(f"Auto Scaling does not list {self.name}. Check that the AWS CLI's account is the stack's.")

    def now(self) -> NodeGroup:
        size, states = self.size_and_states()
        leaving = [instance for instance, state in states.items() if state.startswith(("Terminat", "Detach"))]
        return NodeGroup(size, sorted(states.keys() - leaving), leaving)

    def resize(self, size: int) -> None:
        """Also undo a minimum that was raised in the console, since Auto Scaling terminates nothing below it."""
        with calling_aws(f"resizing the group {self.name}"):
            self.aws("autoscaling").update_auto_scaling_group(
                AutoScalingGroupName=self.name, MinSize=0, DesiredCapacity=size
            )

    def remove(self, instance: str) -> bool:
        """Terminate an instance with no replacement. False if Auto Scaling is busy, and must be asked again."""
        with calling_aws(f"terminating {instance}"):
            request = {"InstanceId": instance, "ShouldDecrementDesiredCapacity": True}
            done = self.aws.find(
                "ScalingActivityInProgress", "autoscaling", "terminate_instance_in_auto_scaling_group", **request
            )
        return done is not None

    def release_hook(self, instance: str) -> None:
        """Complete EKS's termination hook, which keeps a node that it cannot drain running for half an hour."""
        with calling_aws(f"releasing the lifecycle hook of {instance}"):
            hooks = self.aws("autoscaling").describe_lifecycle_hooks(AutoScalingGroupName=self.name)["LifecycleHooks"]
            for hook in (item["LifecycleHookName"] for item in hooks if _EKS_HOOK in item["LifecycleHookName"]):
                # EKS may have released it in the meantime.
                self.aws.find(
                    "ValidationError",
                    "autoscaling",
                    "complete_lifecycle_action",
                    LifecycleHookName=hook,
                    AutoScalingGroupName=self.name,
                    InstanceId=instance,
                    LifecycleActionResult="CONTINUE",
                )

    def end_of_block(self, block: Reservation, account_flags: Sequence[str]) -> tuple[datetime | None, str | None]:
        """When EKS really empties the group, and a warning if extending the block has not moved that time."""
        with calling_aws(f"reading the scheduled actions of {self.name}"):
            which = {"AutoScalingGroupName": self.name}
            actions = list(
                self.aws.every("autoscaling", "describe_scheduled_actions", "ScheduledUpdateGroupActions", **which)
            )
        action = next((item for item in actions if item["ScheduledActionName"].startswith(_EKS_SCALE_DOWN)), None)
        if action is None or block.usable_until is None:
            return block.usable_until, None
        if action["StartTime"] > block.usable_until - _SAME_TIME:
            return min(action["StartTime"], block.usable_until), None
        flags = [
            *("--auto-scaling-group-name", self.name, "--scheduled-action-name", action["ScheduledActionName"]),
            *("--start-time", rfc3339(block.usable_until), "--min-size", "0", "--desired-capacity", "0"),
        ]
        return action["StartTime"], (
            f"EKS will terminate the pool's nodes at {rfc3339(action['StartTime'])}, though {block.id} now lasts "
            "longer: its extension has not moved the scheduled scale-down. To move it, run:\n"
            f"  aws autoscaling put-scheduled-update-group-action {shlex.join([*flags, *account_flags])}"
        )
