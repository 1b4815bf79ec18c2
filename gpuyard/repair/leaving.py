"""The one way for a node to leave: cordon it, and then look again at who is using it."""

import time
from collections.abc import Callable, Iterable, Mapping

from gpuyard.errors import GpuyardError, some
from gpuyard.kube.client import Kube, Object, is_ready, name_of, qualified_name
from gpuyard.kube.node_users import current_pods, finished_ranks, is_idle_worker, job_of, users_among
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.repair.drain import must_go
from gpuyard.validation.nodes.quarantine import is_quarantined
from gpuyard.validation.nodes.status import instance_of

# A pod that the scheduler placed just before the cordon shows on its node a moment later.
_BINDING_SECONDS = 1
SLURM_DRAIN_SECONDS = 120
# Mountpoint for S3 keeps a bare pod on the node for a while after a job has ended.
_SYSTEM_NAMESPACES = ("kube-system", "mount-s3")
_BY_UPDATE = "gpuyard/scaling-in"


def jobs_after_cordon(kube: Kube, cordoned: Mapping[str, Object], operator_namespace: str) -> dict[str, list[str]]:
    """The jobs that reached each node before its cordon took effect. No new job can arrive after this returns."""
    deadline = time.monotonic() + SLURM_DRAIN_SECONDS
    while True:
        time.sleep(_BINDING_SECONDS)
        pods = current_pods(kube)
        users = users_among(pods, cordoned, operator_namespace)
        # Slurm goes on giving a worker jobs until Slinky has passed the cordon on.
        open_to_jobs = [user.pod for own in users.values() for user in own if user.awaits_jobs]
        if not open_to_jobs:
            return work_on(pods, cordoned, operator_namespace)
        if time.monotonic() > deadline:
            raise GpuyardError(
                f"Slinky has not drained the Slurm worker {some(open_to_jobs)}, so a job could still start there. "
                "Check the slurm-operator's pod."
            )


def work_on(
    pods: list[Object], nodes: Mapping[str, Object], operator_namespace: str, named: Callable[[Object], str] = job_of
) -> dict[str, list[str]]:
    """By node, the jobs that would end with it. A job's launcher counts, though it holds no GPU."""
    users = users_among(pods, nodes, operator_namespace)
    holding = {user.pod for own in users.values() for user in own if user.is_work}
    holding |= set(map(qualified_name, finished_ranks(pods)))
    ours, work = (GATE_NAMESPACE, operator_namespace, *_SYSTEM_NAMESPACES), dict[str, set[str]]()
    for pod in (pod for pod in pods if pod["spec"].get("nodeName") in nodes):
        metadata = pod["metadata"]
        is_spared = is_replica(pod) or is_idle_worker(pod) or metadata["namespace"] in ours
        if qualified_name(pod) in holding or (must_go(pod) and not (is_spared or "deletionTimestamp" in metadata)):
            work.setdefault(pod["spec"]["nodeName"], set()).add(named(pod))
    return {name: sorted(own) for name, own in work.items()}


def is_replica(pod: Object) -> bool:
    """A Deployment's pod is made again elsewhere. Under any other owner, a pod may be the head of a job."""
    return any(owner["kind"] == "ReplicaSet" for owner in pod["metadata"].get("ownerReferences", []))


def cordon(kube: Kube, node: str, *, lift: bool = False) -> None:
    """The cordon is marked as an update's own, until it is lifted or `leave_cordoned` is called."""
    marks = {"annotations": {_BY_UPDATE: None if lift else "true"}}
    kube.send("PATCH", f"/api/v1/nodes/{node}", {"metadata": marks, "spec": {"unschedulable": None if lift else True}})


def leave_cordoned(kube: Kube, node: str) -> None:
    """For a node that is now being terminated, and must never take work again."""
    kube.send("PATCH", f"/api/v1/nodes/{node}", {"metadata": {"annotations": {_BY_UPDATE: None}}})


def cordoned_by_an_update(nodes: Mapping[str, Object]) -> list[str]:
    """One update of a stack runs at a time, so after its own scale-in these are what a killed update left."""
    return [name for name, node in nodes.items() if _BY_UPDATE in node["metadata"].get("annotations", {})]


def first_to_leave(instances: Iterable[str], nodes: Mapping[str, Object], jobs: Mapping[str, list[str]]) -> list[str]:
    """Sort a pool's instances so that the cheapest to lose come first. `nodes` and `jobs` are keyed by node name."""
    by_instance = {instance_of(node): node for node in nodes.values()}

    def cost(instance: str) -> tuple[int, bool, list[str], bool, bool]:
        if (node := by_instance.get(instance)) is None:
            return 0, True, [], False, False
        # Sorting by the jobs' names keeps one job's nodes together, so that fewer jobs end.
        own = jobs.get(name_of(node), [])
        return len(own), not is_quarantined(node), own, is_ready(node), not node["spec"].get("unschedulable")

    return sorted(instances, key=cost)
