"""Run Jobs side by side, one for each group of nodes, and bring back their logs."""

import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gpuyard.kube.client import Kube, KubeError, Object, has_finished, labels_of, name_of
from gpuyard.kube.watching import Watcher
from gpuyard.labels import GATE_NAMESPACE, JOB_LABEL, RANK_LABEL
from gpuyard.validation.model.findings import GateFinding, fault
from gpuyard.validation.nccl.log import read_evidence
from gpuyard.validation.nccl.run import Evidence
from gpuyard.validation.nodes.status import node_faults
from gpuyard.validation.test_pods.manifests import RUN_LABEL, TEST_LABEL, RunManifests, placement_patch
from gpuyard.validation.test_pods.pod_checks import LogSection, PodCheck, Value, split_log
from gpuyard.validation.test_pods.pod_failures import Patience, container_state, events_by_object, pod_obstacle

_JOBS = f"/apis/batch/v1/namespaces/{GATE_NAMESPACE}/jobs"
_PODS = f"/api/v1/namespaces/{GATE_NAMESPACE}/pods"
_RELEASE_SECONDS = 30
# Each poll costs time for each node, so a larger pool is polled less often: every three seconds at a thousand nodes.
_PAUSE_PER_NODE = 0.003
# A test cannot recover from these faults, so the gate does not wait for them to clear.
_FINAL = ("job-deleted", "pod-evicted", "node-lost", "oom")
_BREAKING_A_RUN = ("node-not-ready", "disk-pressure", "missing-gpu", "fabric-devices")

MakeJob = Callable[[str, list[str], float], Object]
"""Builds a Job from its name, its nodes and the seconds left."""


@dataclass(frozen=True)
class PodResult:
    index: int
    node: str
    exit_code: int | None
    log: str
    log_error: str = ""
    """Why the log could not be fetched."""
    _readings: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def _parts(self) -> tuple[str, dict[str, LogSection]]:
        return split_log(self.log)

    @property
    def all_reduce_log(self) -> str:
        return self._parts[0]

    @cached_property
    def evidence(self) -> Evidence:
        return read_evidence(self.all_reduce_log)

    def section(self, check: PodCheck) -> LogSection | None:
        return self._parts[1].get(check.name)

    def read(self, check: PodCheck[Value]) -> Value | None:
        """The check's parsed output, or None if the pod did not reach that check."""
        if check.name not in self._readings:
            section = self.section(check)
            self._readings[check.name] = section and check.read(section)
        return self._readings[check.name]


@dataclass
class GroupResult:
    job: str
    nodes: list[str]
    pods: list[PodResult] = field(default_factory=list)
    obstacles: list[GateFinding] = field(default_factory=list)
    """Why the test never ran, or was broken off."""
    overdue: bool = False


class Rounds:
    def __init__(self, kube: Kube, watcher: Watcher, manifests: RunManifests, deadline: float) -> None:
        self._kube, self._watcher, self._manifests, self._deadline = kube, watcher, manifests, deadline
        self._seen_pods: dict[str, dict[str, str]] = defaultdict(dict)
        self._placed: set[str] = set()
        self.count = 0
        self.logs: dict[str, str] = {}

    @property
    def seconds_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def run(self, groups: list[list[str]], make_job: MakeJob) -> list[GroupResult]:
        self.count += 1
        prefix = f"{self._manifests.run}-r{self.count}"
        results = [GroupResult(f"{prefix}-{number}", nodes) for number, nodes in enumerate(groups)]
        for result in results:
            self._create(result, make_job)
        running = {result.job: (result, Patience(self._manifests.spec)) for result in results if not result.obstacles}

        def all_ended() -> bool:
            pods = self._pods_by_job()
            for result, _ in running.values():
                self._place(pods[result.job], result.nodes)
            obstacles = self._obstacles([result for result, _ in running.values()], pods)
            for job, (result, patience) in list(running.items()):
                result.obstacles, finished = obstacles[job], sum(map(has_finished, pods[job]))
                # Pods end together, so if some have ended and no more follow, the others are stuck.
                troubles = [
                    *((found.reason.code, found.node) for found in result.obstacles),
                    *[("alone", finished)] * bool(finished),
                ]
                if finished == len(result.nodes) or _is_final(result.obstacles) or patience.outlasted(troubles):
                    del running[job]
            return not running

        self._watcher.wait(all_ended, self._deadline, _PAUSE_PER_NODE * sum(map(len, groups)))
        pods = self._pods_by_job()
        with ThreadPoolExecutor(8) as pool:
            collected = [pool.map(self._collect, pods[result.job]) for result in results]
            for result, own in zip(results, collected, strict=True):
                result.overdue = not any(_index(pod) == 0 and has_finished(pod) for pod in pods[result.job])
                result.obstacles = result.obstacles or _unstarted(result, pods[result.job])
                result.pods = sorted(own, key=lambda pod: pod.index)
                for pod in result.pods:
                    self.logs[f"{result.job}-{pod.index}.log"] = f"node: {pod.node}\n{pod.log_error}{pod.log}"
        self._free_gpus()
        return results

    def _create(self, result: GroupResult, make_job: MakeJob) -> None:
        try:
            self._kube.create(_JOBS, make_job(result.job, result.nodes, self.seconds_left))
        except KubeError as error:
            if error.status not in (400, 403, 422):
                raise
            result.obstacles = [_refused(str(error))]

    def _place(self, pods: list[Object], nodes: list[str]) -> None:
        for pod in pods:
            if name_of(pod) not in self._placed and (patch := placement_patch(pod, nodes[_index(pod)])):
                try:
                    self._kube.send("PATCH", f"{_PODS}/{name_of(pod)}", patch)
                except KubeError as error:
                    if error.status != 404:  # The run reports a deleted pod by itself.
                        raise
                self._placed.add(name_of(pod))

    def _pods_by_job(self) -> dict[str, list[Object]]:
        by_job = defaultdict(list)
        for pod in self._watcher.items(_PODS, labelSelector=f"{TEST_LABEL}={self._manifests.run}"):
            by_job[labels_of(pod).get(JOB_LABEL)].append(pod)
        return by_job

    def _obstacles(self, results: list[GroupResult], pods: dict[str, list[Object]]) -> dict[str, list[GateFinding]]:
        """Each job's obstacles, preferring the root cause: a node's fault before its effect on the pods.

        Each collection has its own watch, so a pod's end can show before its cause, and a Job can come and go between
        two looks. The API server is therefore asked before a run ends on what the watches show.
        """
        spec, events = self._manifests.spec, events_by_object(self._watcher)
        stuck = {
            result.job: list(filter(None, (pod_obstacle(pod, events[name_of(pod)]) for pod in pods[result.job])))
            for result in results
        }
        deleted = {job: self._deleted_pods(job, pods[job]) for job in stuck}
        ending = {job for job in stuck if _is_final(stuck[job] or deleted[job])}
        watched = self._watcher.items(_JOBS, labelSelector=f"{RUN_LABEL}={self._manifests.run}")
        trusted = set(map(name_of, filter(_is_staying, watched))) - ending
        source = self._kube if ending else self._watcher
        nodes = {name_of(node): node for node in source.items("/api/v1/nodes", labelSelector=spec.label_selector)}
        found = {}
        for result in results:
            job = result.job
            faults = node_faults([nodes[name] for name in result.nodes if name in nodes], spec)
            # A pod that admission refuses never exists. Only the Job's events tell of it.
            refusal = events[job].get("FailedCreate") if len(pods[job]) < len(result.nodes) else None
            of_nodes = [fault("node-lost", "it left the cluster", name) for name in result.nodes if name not in nodes]
            of_nodes += [item for item in faults if item.reason.code in _BREAKING_A_RUN]
            if job not in trusted and not _is_staying(self._kube.get(f"{_JOBS}/{job}")):
                found[job] = [fault("job-deleted", f"The Job {job} was deleted while it ran.")]
            elif of_nodes:
                found[job] = of_nodes + [item for item in stuck[job] if item.reason.code == "pod-evicted"]
            else:
                found[job] = [_refused(refusal)] if refusal else stuck[job] or deleted[job]
        return found

    def _deleted_pods(self, job: str, pods: list[Object]) -> list[GateFinding]:
        seen = self._seen_pods[job]
        seen |= {name_of(pod): pod["spec"].get("nodeName", "") for pod in pods}
        gone = seen.keys() - map(name_of, filter(_is_staying, pods))
        return [fault("pod-evicted", "its test pod was deleted", seen[name] or None) for name in gone]

    def _collect(self, pod: Object) -> PodResult:
        state, log, error = container_state(pod), "", ""
        if "running" in state or "terminated" in state:
            try:
                log = self._kube.text(f"{_PODS}/{name_of(pod)}/log", limitBytes=8 * 2**20)
            except KubeError as failure:
                error = str(failure)
        exit_code = state.get("terminated", {}).get("exitCode")
        return PodResult(_index(pod), pod["spec"].get("nodeName", ""), exit_code, log, error)

    def _free_gpus(self) -> None:
        self._kube.delete(_JOBS, labelSelector=f"{RUN_LABEL}={self._manifests.run}")
        self._kube.delete(_PODS, labelSelector=f"{TEST_LABEL}={self._manifests.run}")

        def released() -> bool:
            return all(has_finished(pod) for pods in self._pods_by_job().values() for pod in pods)

        self._watcher.wait(released, time.monotonic() + _RELEASE_SECONDS)


def _is_staying(item: Object | None) -> bool:
    return item is not None and "deletionTimestamp" not in item["metadata"]


def _is_final(obstacles: list[GateFinding]) -> bool:
    return any(found.reason.code in _FINAL for found in obstacles)


def _index(pod: Object) -> int:
    return int(pod["metadata"]["annotations"][RANK_LABEL])


def _unstarted(result: GroupResult, pods: list[Object]) -> list[GateFinding]:
    """The launcher gives up on a peer that never comes, and that says nothing of the peer's hardware."""
    waiting = [pod for pod in pods if not {"running", "terminated"} & container_state(pod).keys()]
    if not (waiting or (result.overdue and len(pods) < len(result.nodes))):
        return []
    nodes = ", ".join(sorted(filter(None, (pod["spec"].get("nodeName") for pod in waiting))))
    return [fault("deadline", f"The test pods had not all started in time{f' on {nodes}' if nodes else ''}.")]


def _refused(detail: str) -> GateFinding:
    return fault("admission-refused", f"The cluster refused the test pods: {detail}")
