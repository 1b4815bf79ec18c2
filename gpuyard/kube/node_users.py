"""Which pods use a GPU node. The gate, the guard, repairs and scale-ins share this code, so they cannot disagree."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from gpuyard.kube.client import (
    Kube,
    KubeError,
    Object,
    condition,
    has_finished,
    is_ready,
    labels_of,
    name_of,
    qualified_name,
)
from gpuyard.labels import GATE_NAMESPACE, GPU_RESOURCE, POOL_LABEL
from gpuyard.topology.kueue import PODSET_LABEL, WORKLOAD_ANNOTATION

# A MIG slice, and a time slice that the device plugin has renamed.
PARTS_OF_A_GPU = ("nvidia.com/mig-", f"{GPU_RESOURCE}.")
JOBSET_LABEL = "jobset.sigs.k8s.io/jobset-name"
# Slinky copies a worker's Slurm state to its pod, as conditions with this prefix.
_SLURM_STATE = "SlurmNodeState"
_RUNS_JOBS, _RUNS_NO_JOB = ("Allocated", "Mixed", "Completing"), ("Idle", "Down", "Future")
_GETS_NO_JOB = ("Drain", "Down", "Future", "NotResponding")


@dataclass(frozen=True)
class NodeUser:
    """A pod that uses GPUs, or slices of GPUs."""

    pod: str
    """As namespace/name."""
    job: str
    """The name of the JobSet, Job or pod, as shown to users."""
    gpus: int
    """A pod that has only GPU slices or DRA claims counts as using one GPU."""
    tested_pool: str | None = None
    """The pool under test, if this is one of the gate's own pods."""
    is_idle_worker: bool = False
    """A Slurm worker keeps its GPUs between jobs."""
    awaits_jobs: bool = False
    """Whether the pod is an idle Slurm worker that could be given a job at any moment."""

    @property
    def is_work(self) -> bool:
        """Whether someone would lose work if the node were removed."""
        return not (self.tested_pool or self.is_idle_worker)


def node_users(kube: Kube, nodes: Mapping[str, Object], operator_namespace: str) -> dict[str, list[NodeUser]]:
    """The pods that use GPUs on `nodes`, by node name. Unused nodes and gpu-operator's self-test are left out."""
    return users_among(current_pods(kube), nodes, operator_namespace)


def users_among(pods: list[Object], nodes: Mapping[str, Object], operator_namespace: str) -> dict[str, list[NodeUser]]:
    users: dict[str, list[NodeUser]] = {}
    for pod in pods:
        metadata, node = pod["metadata"], nodes.get(pod["spec"].get("nodeName", ""))
        if node is None or has_finished(pod) or not (gpus := gpus_of(pod)):
            continue
        is_self_test = metadata["namespace"] == operator_namespace and "validator" in name_of(pod)
        # A dead kubelet never confirms the end of a pod that has been evicted.
        if is_self_test or ("deletionTimestamp" in metadata and not is_ready(node)):
            continue
        tested_pool = labels_of(pod).get(POOL_LABEL) if metadata["namespace"] == GATE_NAMESPACE else None
        is_idle = is_idle_worker(pod)
        awaits_jobs = is_idle and not _has_state(pod, *_GETS_NO_JOB)
        user = NodeUser(qualified_name(pod), job_of(pod), gpus, tested_pool, is_idle, awaits_jobs)
        users.setdefault(name_of(node), []).append(user)
    return users


def current_pods(kube: Kube) -> list[Object]:
    """The pods that have not finished, and the finished ranks that still hold their nodes."""
    pods = kube.items("/api/v1/pods", fieldSelector="status.phase!=Succeeded,status.phase!=Failed")
    if not any(map(_workload_of, pods)):
        return pods
    finished = kube.items("/api/v1/pods", fieldSelector="status.phase=Succeeded", labelSelector=PODSET_LABEL)
    return pods + finished_ranks(pods + finished)


def finished_ranks(pods: list[Object]) -> list[Object]:
    """Kueue keeps a finished pod's node for the pod's job, and may evict the whole job if that node goes.

    A node that the job's next pod waits for is left out, since Kueue moves that pod only once the node has gone.
    """

    def place(pod: Object) -> tuple[str | None, str | None]:
        return _workload_of(pod), pod["spec"].get("nodeSelector", {}).get("kubernetes.io/hostname")

    queued = [pod for pod in pods if _workload_of(pod)]
    running = {_workload_of(pod) for pod in queued if not has_finished(pod)}
    awaited = {place(pod) for pod in queued if not (has_finished(pod) or pod["spec"].get("nodeName"))}
    finished = (pod for pod in queued if pod["status"].get("phase") == "Succeeded")
    return [pod for pod in finished if _workload_of(pod) in running and place(pod) not in awaited]


def _workload_of(pod: Object) -> str | None:
    name = pod["metadata"].get("annotations", {}).get(WORKLOAD_ANNOTATION)
    return name and f"{pod['metadata']['namespace']}/{name}"


def pods_if_allowed(kube: Kube) -> list[Object] | None:
    """None for a team's member, who may not list other teams' pods."""
    try:
        return current_pods(kube)
    except KubeError as error:
        if error.status != 403:
            raise
        return None


def job_of(pod: Object) -> str:
    if _has_state(pod, *_RUNS_JOBS):
        return f"Slurm's jobs on {qualified_name(pod)}"
    owners = [owner["name"] for owner in pod["metadata"].get("ownerReferences", []) if owner["kind"] == "Job"]
    name = labels_of(pod).get(JOBSET_LABEL) or next(iter(owners), name_of(pod))
    return f"{pod['metadata']['namespace']}/{name}"


def is_idle_worker(pod: Object) -> bool:
    """A worker whose state Slinky has not reported may be running jobs."""
    return _has_state(pod, *_RUNS_NO_JOB) and not _has_state(pod, *_RUNS_JOBS)


def _has_state(pod: Object, *states: str) -> bool:
    return any(condition(pod, f"{_SLURM_STATE}{state}").get("status") == "True" for state in states)


def quantity(amount: str | int) -> int:
    """A count of devices, which Kubernetes may write as `1k`."""
    from kubernetes.utils import parse_quantity  # A second of imports, which commands without a cluster never pay.

    return math.ceil(parse_quantity(amount))


def gpus_of(pod: Object) -> int:
    def limits(container: Object) -> Object:
        return container.get("resources", {}).get("limits", {})

    def whole_gpus(containers: list[Object]) -> int:
        return sum(quantity(limits(item).get(GPU_RESOURCE, 0)) for item in containers)

    spec = pod["spec"]
    init = spec.get("initContainers", [])
    lasting = [*spec["containers"], *(item for item in init if item.get("restartPolicy") == "Always")]
    has_slice = any(
        name.startswith(PARTS_OF_A_GPU) and quantity(amount)
        for item in [*lasting, *init]
        for name, amount in limits(item).items()
    )
    # A DRA driver's own daemons, and its monitors, have claims on every node.
    is_daemon = any(owner["kind"] == "DaemonSet" for owner in pod.get("metadata", {}).get("ownerReferences", []))
    has_claim = bool(spec.get("resourceClaims")) and not is_daemon
    return max(whole_gpus(lasting), *(whole_gpus([item]) for item in init), int(has_slice or has_claim))
