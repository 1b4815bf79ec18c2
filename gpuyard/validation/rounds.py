"""Run NCCL Jobs side by side, one for each group of nodes, and bring back their logs."""

import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from gpuyard.kube.client import Kube, KubeError, Object, condition, has_finished, labels_of, name_of
from gpuyard.kube.watching import Watcher
from gpuyard.validation.manifests import NAMESPACE, RUN_LABEL, TEST_LABEL, RunManifests
from gpuyard.validation.verdict import Reason

_JOBS = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"
_PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
_EVENTS = f"/api/v1/namespaces/{NAMESPACE}/events"
_PATIENCE_SECONDS = 120
_RELEASE_SECONDS = 30
_STILL_STARTING = ("ContainerCreating", "PodInitializing", "")


@dataclass(frozen=True)
class PodResult:
    index: int
    node: str
    exit_code: int | None
    stop_reason: str
    log: str


@dataclass
class GroupResult:
    job: str
    nodes: list[str]
    pods: list[PodResult] = field(default_factory=list)
    obstacle: Reason | None = None
    """Why the test never ran."""
    overdue: bool = False


class Rounds:
    def __init__(self, kube: Kube, watcher: Watcher, manifests: RunManifests, deadline: float) -> None:
        self._kube, self._watcher, self._manifests, self._deadline = kube, watcher, manifests, deadline
        # A pull or an admission webhook may fail once and then work.
        self._patience = min(_PATIENCE_SECONDS, manifests.spec.node_wait_seconds)
        self.count = 0
        self.logs: dict[str, str] = {}

    @property
    def seconds_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def run(self, groups: list[list[str]]) -> list[GroupResult]:
        self.count += 1
        prefix = f"{self._manifests.run}-r{self.count}"
        results = [GroupResult(f"{prefix}-{number}", nodes) for number, nodes in enumerate(groups)]
        for result in results:
            self._create(result)
        troubled_since: dict[str, float] = {}

        def all_ended() -> bool:
            pods, now = self._pods_by_job(), time.monotonic()
            running = [item for item in results if not self._has_ended(item, pods[item.job], troubled_since, now)]
            return not running

        self._watcher.wait(all_ended, self._deadline)
        pods = self._pods_by_job()
        with ThreadPoolExecutor(8) as pool:
            for result in results:
                own = pods[result.job]
                result.obstacle = result.obstacle or self._obstacle(result, own)
                result.overdue = not any(_index(pod) == 0 and has_finished(pod) for pod in own)
                result.obstacle = result.obstacle or _unstarted(result, own)
                result.pods = sorted(pool.map(self._collect, own), key=lambda pod: pod.index)
                self.logs |= {f"{result.job}-{pod.index}.log": f"node: {pod.node}\n{pod.log}" for pod in result.pods}
        self._free_gpus()
        return results

    def _create(self, result: GroupResult) -> None:
        try:
            self._kube.create(_JOBS, self._manifests.job(result.job, result.nodes, self.seconds_left))
        except KubeError as error:
            if error.status not in (400, 403, 422):
                raise
            result.obstacle = _refused(str(error))

    def _pods_by_job(self) -> dict[str, list[Object]]:
        by_job = defaultdict(list)
        for pod in self._watcher.items(_PODS, labelSelector=f"{TEST_LABEL}={self._manifests.run}"):
            by_job[labels_of(pod)["batch.kubernetes.io/job-name"]].append(pod)
        return by_job

    def _has_ended(self, result: GroupResult, pods: list[Object], since: dict[str, float], now: float) -> bool:
        finished = sum(map(has_finished, pods))
        if result.obstacle or finished == len(result.nodes):
            return True
        # Pods end together, so one that has ended alone has left the rest waiting for nothing.
        if finished or self._obstacle(result, pods):
            return now - since.setdefault(result.job, now) >= self._patience
        since.pop(result.job, None)
        return False

    def _obstacle(self, result: GroupResult, pods: list[Object]) -> Reason | None:
        if len(pods) < len(result.nodes):
            # A pod that admission refuses never exists. Only the Job's events tell of it.
            for event in self._watcher.items(_EVENTS, fieldSelector="reason=FailedCreate"):
                if event["involvedObject"].get("name") == result.job:
                    return _refused(event.get("message", ""))
        return next(filter(None, map(_pod_obstacle, pods)), None)

    def _collect(self, pod: Object) -> PodResult:
        state = _container_state(pod)
        log = ""
        if "running" in state or "terminated" in state:
            try:
                log = self._kube.text(f"{_PODS}/{name_of(pod)}/log", limitBytes=8 * 2**20)
            except KubeError as error:
                log = f"gpuyard: the log could not be read: {error}\n"
        ended = state.get("terminated", {})
        return PodResult(
            _index(pod), pod["spec"].get("nodeName", ""), ended.get("exitCode"), ended.get("reason", ""), log
        )

    def _free_gpus(self) -> None:
        self._kube.delete(_JOBS, labelSelector=f"{RUN_LABEL}={self._manifests.run}")
        self._kube.delete(_PODS, labelSelector=f"{TEST_LABEL}={self._manifests.run}")

        def released() -> bool:
            return all(has_finished(pod) for pods in self._pods_by_job().values() for pod in pods)

        self._watcher.wait(released, time.monotonic() + _RELEASE_SECONDS)


def _index(pod: Object) -> int:
    return int(pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"])


def _container_state(pod: Object) -> Object:
    statuses = pod.get("status", {}).get("containerStatuses", [])
    return next((status.get("state", {}) for status in statuses if status["name"] == "nccl"), {})


def _unstarted(result: GroupResult, pods: list[Object]) -> Reason | None:
    """The launcher gives up on a peer that never comes, and that says nothing of the peer's hardware."""
    waiting = [pod for pod in pods if not {"running", "terminated"} & _container_state(pod).keys()]
    if not (waiting or (result.overdue and len(pods) < len(result.nodes))):
        return None
    nodes = ", ".join(sorted(filter(None, (pod["spec"].get("nodeName") for pod in waiting))))
    message = f"The test pods had not all started in time{f' on {nodes}' if nodes else ''}."
    remedy = "Read the nodes' events. If the image is still being pulled, run again or raise validation.timeout."
    return Reason(code="deadline", message=message, remedy=remedy)


def _refused(detail: str) -> Reason:
    remedy = f"Allow root pods with the IPC_LOCK capability in the {NAMESPACE} namespace, and check its quotas."
    return Reason(code="admission-refused", message=f"The cluster refused the test pods: {detail}", remedy=remedy)


def _pod_obstacle(pod: Object) -> Reason | None:
    status, state, node = pod.get("status", {}), _container_state(pod), pod["spec"].get("nodeName", "")
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("reason") == "Unschedulable":
        message = f"A test pod cannot be scheduled: {scheduled.get('message', '')}"
        remedy = "Remove extra taints from the pool's nodes, and leave 32 GiB of memory free on each."
        return Reason(code="unschedulable", message=message, remedy=remedy)
    waiting = state.get("waiting", {})
    if "Image" in waiting.get("reason", ""):
        message = f"{node} cannot pull the test image: {waiting.get('message', waiting['reason'])}"
        remedy = "Check validation.image, and the nodes' route and rights to its registry."
        return Reason(code="image-pull", message=message, remedy=remedy)
    ended = state.get("terminated", {})
    for cause, failed in (
        (waiting, waiting.get("reason", "") not in _STILL_STARTING),
        (ended, ended.get("reason") in ("StartError", "ContainerCannotRun")),
        (status, status.get("phase") == "Failed" and "reason" in status),
    ):
        if failed:
            message = f"The test pod could not run on {node}: {cause['reason']}: {cause.get('message', '')}"
            remedy = "Read the node's events, and the device plugins' logs there."
            return Reason(code="pod-failed", message=message, remedy=remedy)
    return None
