"""An instance's life in its group: EKS's lifecycle hook, a slot that is slow to come free, and reboots."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from gpuyard.kube.client import KubeError
from gpuyard.rehearsal.aws.fleet import Fleet, instance_of
from gpuyard.rehearsal.aws.store import Store
from gpuyard.rehearsal.cluster.kubelet import Kubelet
from gpuyard.rehearsal.provider import Props, Rejected

_HOOK = "Terminate-LC-Hook"


@dataclass
class Delays:
    """Simulated delays, in seconds. On AWS each step takes minutes."""

    hook: float = 3
    """Until EKS releases the hook by itself."""
    shutdown: float = 0.5
    slot: float = 0.5
    """From an instance's end until a launch succeeds in its place."""
    reboot: float = 0.5
    eks_catches_up: float = 5
    """Until the node group shows a desired size that was changed in Auto Scaling."""


class AutoScaling:
    def __init__(self, store: Store, fleet: Fleet, kubelet: Kubelet) -> None:
        self._store, self._fleet, self._kubelet = store, fleet, kubelet
        self.delays = Delays()
        self.requests: list[tuple[str, str]] = []
        """Each reboot and termination that was asked for, with its instance."""
        self.fails_health_check = False
        """Whether a reboot is slow enough for Auto Scaling to terminate the instance."""
        self._states: dict[str, str] = {}

    def answer(self, operation: str, given: Props) -> Props | None:
        instance = given.get("InstanceId") or given.get("InstanceId.1") or given.get("InstanceIds.member.1", "")
        found, state = self._fleet.find(instance), self._states.get(instance, "InService")
        group = given.get("AutoScalingGroupName") or given.get("AutoScalingGroupNames.member.1", "")
        match operation:
            case "DescribeAutoScalingInstances":
                if not found or state == "Terminated":
                    return {"AutoScalingInstances": []}
                member = {"AutoScalingGroupName": found[0], "InstanceId": instance, "LifecycleState": state}
                return {"AutoScalingInstances": [member]}
            case "DescribeAutoScalingGroups":
                inputs = self._store.get(group).inputs
                tags = {"eks:cluster-name": inputs["clusterName"], "eks:nodegroup-name": inputs["nodeGroupName"]}
                described = {
                    "AutoScalingGroupName": group,
                    "DesiredCapacity": self._fleet.desired.get(group, 0),
                    "Instances": [
                        {"InstanceId": id, "LifecycleState": self._states.get(id, "InService")}
                        for id in map(instance_of, list(self._fleet.machines.get(group, [])))
                    ],
                    "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
                    "SuspendedProcesses": [{"ProcessName": "Launch"}] * (group in self._fleet.suspended),
                }
                return {"AutoScalingGroups": [described]}
            case "DescribeScheduledActions":
                name = "Amazon EKS Node Group Capacity Scaledown Before Reservation End"
                action = {"ScheduledActionName": name, "StartTime": self._fleet.scale_downs.get(group)}
                return {"ScheduledUpdateGroupActions": [action | {"DesiredCapacity": 0}] if action["StartTime"] else []}
            case "UpdateAutoScalingGroup":
                with self._store.lock:
                    inputs = self._store.get(group).inputs
                    inputs["scalingConfig"] = inputs["scalingConfig"] | {"minSize": int(given["MinSize"])}
                    self._fleet.scale(self._store.get(group), int(given["DesiredCapacity"]))
                _after(self.delays.eks_catches_up, partial(self._tell_eks, group))
                return {}
            case "DescribeLifecycleHooks":
                hooks = {"Launch-LC-Hook": "LAUNCHING", _HOOK: "TERMINATING"}
                return {
                    "LifecycleHooks": [
                        {"LifecycleHookName": name, "LifecycleTransition": f"autoscaling:EC2_INSTANCE_{when}"}
                        for name, when in hooks.items()
                    ]
                }
            case "DescribeScalingActivities":
                if any(self._fleet.find(id) for id, now in list(self._states.items()) if now == "Terminated"):
                    return {"Activities": [{"StatusCode": "Failed", "StatusMessage": "ReservationCapacityExceeded"}]}
                return {"Activities": [{"StatusCode": "Successful"}]}
            case "CompleteLifecycleAction":
                if (given["LifecycleHookName"], state) != (_HOOK, "Terminating:Wait") or not found or found[0] != group:
                    raise Rejected("ValidationError", "No active Lifecycle Action found")
                self._shut_down(instance)
                return {}
            case "TerminateInstanceInAutoScalingGroup":
                self.requests.append(("terminate", instance))
                if not found or state != "InService":
                    raise Rejected("ValidationError", f"{instance} is not in service in an Auto Scaling group")
                if given["ShouldDecrementDesiredCapacity"] == "true":
                    if self._fleet.desired[found[0]] <= self._store.get(found[0]).inputs["scalingConfig"]["minSize"]:
                        raise Rejected("ValidationError", "desiredSize equals minSize")
                    self._fleet.leaving.add(instance)
                    self._fleet.desired[found[0]] -= 1
                    _after(self.delays.eks_catches_up, partial(self._tell_eks, found[0]))
                self._begin_to_terminate(instance, found[1].name)
                return {}
            case "RebootInstances":
                self.requests.append(("reboot", instance))
                if not found:
                    raise Rejected("InvalidInstanceID.NotFound", instance)
                if self.fails_health_check:
                    _after(self.delays.reboot, lambda: self._begin_to_terminate(instance, found[1].name))
                else:
                    _after(self.delays.reboot, lambda: self._kubelet.restart(found[1]))
                return {}
        return None

    def _begin_to_terminate(self, instance: str, node: str) -> None:
        self._states[instance] = "Terminating:Wait"
        with suppress(KubeError):  # The node may never have joined.
            self._kubelet.kube.send("PATCH", f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}})
        _after(self.delays.hook, lambda: self._shut_down(instance))

    def _tell_eks(self, group: str) -> None:
        with self._store.lock:
            inputs = self._store.get(group).inputs
            inputs["scalingConfig"] = inputs["scalingConfig"] | {"desiredSize": self._fleet.desired[group]}

    def _shut_down(self, instance: str) -> None:
        def end() -> None:
            self._states[instance] = "Terminated"
            if found := self._fleet.find(instance):
                self._kubelet.remove(found[1].name)
            _after(self.delays.slot, lambda: self._fleet.terminate(instance))

        with self._store.lock:
            if self._states[instance] == "Terminating:Wait":
                self._states[instance] = "Terminating:Proceed"
                _after(self.delays.shutdown, end)


def _after(seconds: float, action: Callable[[], None]) -> None:
    def act() -> None:
        with suppress(KubeError, Rejected):  # The rehearsal may have ended.
            action()

    timer = threading.Timer(seconds, act)
    timer.daemon = True
    timer.start()
