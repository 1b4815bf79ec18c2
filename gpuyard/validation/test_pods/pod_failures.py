"""Why a pod of ours is not running, from what Kubernetes says of it."""

import time
from collections import defaultdict
from collections.abc import Iterable

from gpuyard.kube.client import Object, condition
from gpuyard.kube.watching import Watcher
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.validation.model.findings import GateFinding, fault
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.test_pods.manifests import CONTAINER

_STILL_STARTING = ("ContainerCreating", "PodInitializing", "ErrImagePull", "ImagePullBackOff", "")
_PATIENCE_SECONDS = 100


class Patience:
    """A pull, a webhook or a network plugin may fail once and then work. This tells when a failure has lasted."""

    def __init__(self, spec: GateSpec) -> None:
        self._at_most = spec.node_wait_seconds
        self._since: dict[tuple[str, object], float] = {}

    def outlasted(self, troubles: Iterable[tuple[str, object]]) -> set[str]:
        """The codes of the troubles that have lasted too long. Pass all troubles: one that is left out is forgotten."""
        now = time.monotonic()
        self._since = {trouble: self._since.get(trouble, now) for trouble in troubles}
        return {code for (code, _), since in self._since.items() if now - since >= self._seconds(code)}

    def _seconds(self, code: str) -> float:
        # gpu-operator's own validator waits five minutes for fabric manager, and other operands may crash until then.
        # A channel waits for its IMEX daemon's pod to start.
        is_slow = code in ("fabric-manager", "operand-down", "no-channel")
        return min(_PATIENCE_SECONDS * (3 if is_slow else 1), self._at_most)


def events_by_object(watcher: Watcher) -> dict[str, dict[str, str]]:
    """In the gate's namespace: by the object's name, a message for each reason, with the latest reason last."""

    def order(event: Object) -> tuple[str, bool]:
        return event.get("lastTimestamp") or "", event.get("reason") != "Pulling"  # A pull can fail within its second.

    events = defaultdict(dict)
    for event in sorted(watcher.items(f"/api/v1/namespaces/{GATE_NAMESPACE}/events"), key=order):
        own, reason = events[event["involvedObject"].get("name")], event.get("reason", "")
        own.pop(reason, None)
        own[reason] = event.get("message", "")
    return events


def container_state(pod: Object, name: str = CONTAINER) -> Object:
    statuses = pod.get("status", {}).get("containerStatuses", [])
    return next((status.get("state", {}) for status in statuses if status["name"] == name), {})


def stuck_before_start(pod: Object, events: dict[str, str], container: str = CONTAINER) -> GateFinding | None:
    """The fault, if any, that keeps a test pod or an image puller from starting."""
    node, waiting = pod["spec"].get("nodeName"), container_state(pod, container).get("waiting", {})
    # A pod's status keeps the last pull's error until the pod starts. Only the events show a retry that is working.
    last_step = next(
        (reason for reason in reversed(events) if reason in ("Pulling", "Pulled", "Failed", "BackOff")), ""
    )
    if "Image" in waiting.get("reason", "") and last_step not in ("Pulling", "Pulled"):
        return fault("image-pull", f"cannot pull the test image: {waiting.get('message', waiting['reason'])}", node)
    # The kubelet pulls only once the pod has its network, and a long pull looks the same as this in the pod's status.
    is_past_it = {"Pulling", "Pulled"} & events.keys() or pod.get("status", {}).get("phase") != "Pending"
    if (said := events.get("FailedMount")) and not is_past_it and "gpuyard-" in said:
        return fault("mount-failed", f"cannot mount a volume: {said[-300:]}", node)
    if (said := events.get("FailedPrepareDynamicResources")) and not is_past_it:
        return fault("no-channel", f"cannot prepare the IMEX channel: {said[-300:]}", node)
    if (said := events.get("FailedCreatePodSandBox")) and not is_past_it:
        lacks_address = any(words in said.lower() for words in ("ip address", "no ip", "range is full"))
        return fault("no-pod-address" if lacks_address else "pod-failed", f"cannot start a pod: {said[-300:]}", node)
    return None


def pod_obstacle(pod: Object, events: dict[str, str]) -> GateFinding | None:
    status, state, node = pod.get("status", {}), container_state(pod), pod["spec"].get("nodeName")
    scheduled, disrupted = condition(pod, "PodScheduled"), condition(pod, "DisruptionTarget")
    if scheduled.get("reason") == "Unschedulable":
        return fault("unschedulable", f"A test pod cannot be scheduled: {scheduled.get('message', '')}")
    if status.get("reason") == "Evicted" or disrupted.get("status") == "True":
        return fault(
            "pod-evicted", f"evicted the test pod: {status.get('message') or disrupted.get('message', '')}", node
        )
    if stuck := stuck_before_start(pod, events):
        return stuck
    waiting, ended = state.get("waiting", {}), state.get("terminated", {})
    if ended.get("reason") == "OOMKilled":
        return fault("oom", "the test pod ran out of memory and was killed", node)
    for cause, failed in (
        (waiting, waiting.get("reason", "") not in _STILL_STARTING),
        (ended, ended.get("reason") in ("StartError", "ContainerCannotRun")),
        (status, status.get("phase") == "Failed" and "reason" in status),
    ):
        if failed:
            return fault(
                "pod-failed", f"the test pod could not run: {cause['reason']}: {cause.get('message', '')}", node
            )
    return None
