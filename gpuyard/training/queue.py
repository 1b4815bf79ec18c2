"""What runs and what waits, each team's use of its share, and the idle GPUs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.kube.client import Kube, Object, condition, has_finished, is_ready, labels_of, name_of
from gpuyard.kube.node_users import JOBSET_LABEL, gpus_of, job_of, pods_if_allowed, quantity, users_among
from gpuyard.labels import GPU_RESOURCE
from gpuyard.topology.kueue import API_VERSION, CPU_FLAVOR, pool_of_flavor, team_queue_name
from gpuyard.training.job_pool import own_teams, published_pools, teams_of
from gpuyard.validation.nodes.quarantine import takes_jobs
from gpuyard.validation.nodes.status import pool_nodes

_KUEUE = f"/apis/{API_VERSION}"
# A preemptor's ids, and the news that a GPU job does not suit the CPU nodes.
_NOISE = re.compile(rf' \(UID: [^)]*\)|Flavor "{re.escape(CPU_FLAVOR)}[^"]*" does not contain the requested level, ')
_SENT_TO_GPUS = (
    "The CPU nodes had no room, so Kueue gave it a GPU pool, where only GPU work may run. Kueue tries again after "
    "30 minutes. Ask for less, or for a GPU."
)


@dataclass(frozen=True)
class QueuedJob:
    name: str
    namespace: str
    state: str
    """running, starting or waiting."""
    gpus: int
    since: str
    why: str


@dataclass(frozen=True)
class TeamUse:
    gpus: int
    guaranteed_gpus: int
    borrowed_gpus: int
    waiting_jobs: int


@dataclass(frozen=True)
class Queue:
    jobs: list[QueuedJob]
    teams: dict[str, TeamUse]
    idle_gpus: int
    namespaces: list[str] | None
    """The namespaces whose jobs the caller may read. None for all."""


def read_queue(kube: Kube) -> Queue:
    specs, pods = published_pools(kube), pods_if_allowed(kube)
    namespaces = own_teams(kube, teams_of(specs.values())) if pods is None else None
    scopes = [""] if namespaces is None else [f"/namespaces/{name}" for name in namespaces]
    has_kueue = any(spec.jobs and spec.jobs.queue for spec in specs.values())

    def every(group: str, plural: str) -> list[Object]:
        return [item for scope in scopes for item in kube.items(f"{group}{scope}/{plural}")]

    pods = every("/api/v1", "pods") if pods is None else pods
    workloads = every(_KUEUE, "workloads") if has_kueue else []
    listed = kube.items(f"{_KUEUE}/clusterqueues") if has_kueue else []
    statuses = {name_of(item): item.get("status", {}) for item in listed}
    held, free, idle_workers = defaultdict[str, Counter[str]](Counter), 0, set[str]()
    for spec in specs.values():
        nodes = pool_nodes(kube, spec)
        users = users_among(pods, nodes, spec.operator_namespace)
        for name, node in nodes.items():
            work = [user for user in users.get(name, []) if not user.is_idle_worker]
            idle_workers |= {user.job for user in users.get(name, []) if user.is_idle_worker}
            for user in work:
                held[user.pod.partition("/")[0]][spec.pool] += user.gpus
            is_open = takes_jobs(node) and is_ready(node)
            free += max(0, spec.gpus_per_node - sum(user.gpus for user in work)) * is_open
    jobs = list(
        _jobs([pod for pod in pods if job_of(pod) not in idle_workers], every("/apis/batch/v1", "jobs"), workloads)
    )
    teams = {}
    for spec in specs.values():
        for name, team in (spec.jobs.teams if spec.jobs else {}).items():
            if team.pool == spec.pool:
                status, share = (
                    statuses.get(team_queue_name(name), {}),
                    min(team.nodes, spec.nodes) * spec.gpus_per_node,
                )
                is_seen = namespaces is None or name in namespaces
                used = held[name] if is_seen else _admitted_gpus(status)
                seen_waiting = sum((job.namespace, job.state) == (name, "waiting") for job in jobs)
                waiting = seen_waiting if is_seen else status.get("pendingWorkloads", 0)
                teams[name] = TeamUse(used.total(), share, used.total() - min(used[spec.pool], share), waiting)
    if namespaces is not None:  # A member sees the others' jobs only in Kueue's totals.
        seen = set(map(team_queue_name, namespaces))
        free -= sum(_admitted_gpus(status).total() for name, status in statuses.items() if name not in seen)
    return Queue(sorted(jobs, key=lambda job: (job.state, job.since)), teams, max(0, free), namespaces)


def _admitted_gpus(status: Object) -> Counter[str]:
    """By pool."""
    gpus = Counter[str]()
    for flavor in status.get("flavorsUsage", []):
        used = (item.get("total", 0) for item in flavor["resources"] if item["name"] == GPU_RESOURCE)
        gpus[pool_of_flavor(flavor["name"])] += sum(map(quantity, used))
    return gpus


def _jobs(pods: list[Object], jobs: list[Object], workloads: list[Object]) -> Iterator[QueuedJob]:
    """A Job that waits in a queue has no pods yet, and a bare pod has no Job. Work with no GPU shows while it waits."""
    pods_of, podless = defaultdict[str, list[Object]](list), defaultdict[str, list[Object]](list)
    for pod in (pod for pod in pods if (gpus_of(pod) or pod["spec"].get("schedulingGates")) and not has_finished(pod)):
        pods_of[job_of(pod)].append(pod)
    verdicts = {
        f"{item['metadata']['namespace']}/{owner['name']}": _kueues_reason(item)
        for item in workloads
        for owner in item["metadata"].get("ownerReferences", [])
    }
    for job in jobs:
        key = f"{job['metadata']['namespace']}/{labels_of(job).get(JOBSET_LABEL, name_of(job))}"
        is_over = any(condition(job, end).get("status") == "True" for end in ("Complete", "Failed"))
        is_shown = gpus_of(job["spec"]["template"]) or job["spec"].get("suspend") or verdicts.get(key)
        if key not in pods_of and not is_over and is_shown:
            podless[key].append(job)
    for key, own in podless.items():
        gpus = sum(gpus_of(job["spec"]["template"]) * job["spec"].get("parallelism", 1) for job in own)
        is_queued = any(job["spec"].get("suspend") for job in own)
        why = "It has not been admitted." if is_queued else "It has no pods. `kubectl describe job` says why."
        yield _entry(key, "waiting", gpus, own[0]["metadata"]["creationTimestamp"], verdicts.get(key) or why)
    for key, own in pods_of.items():
        pending = [pod for pod in own if pod["status"].get("phase") == "Pending"]
        is_placed = all(pod["spec"].get("nodeName") for pod in own)
        state = "running" if not pending else "starting" if is_placed else "waiting"
        since = min(pod["metadata"]["creationTimestamp"] for pod in pending or own)
        why = next(filter(None, [verdicts.get(key), *map(_pods_reason, pending)]), "")
        yield _entry(key, state, sum(map(gpus_of, own)), since, why)


def _entry(key: str, state: str, gpus: int, since: str, why: str) -> QueuedJob:
    before, _, name = key.partition("/")
    return QueuedJob(name, before.rpartition(" ")[2], state, gpus, since, why)


def _kueues_reason(workload: Object) -> str:
    if _is_sent_to_gpus_without_one(workload.get("status", {}).get("admission", {})):
        return _SENT_TO_GPUS
    evicted, reserved = (condition(workload, kind) for kind in ("Evicted", "QuotaReserved"))
    said = [
        item.get("message", "") for item, bad in ((evicted, "True"), (reserved, "False")) if item.get("status") == bad
    ]
    if not said and (lost := workload.get("status", {}).get("unhealthyNodes")):
        return f"It lost the node {lost[0]['name']}, and waits for another. Its other pods keep their nodes."
    return _NOISE.sub("", ". ".join(dict.fromkeys(said)))


def _is_sent_to_gpus_without_one(admission: Object) -> bool:
    """Kueue cannot keep a flavor for the pods that request a GPU. A team's policy then refuses the others."""
    return admission.get("clusterQueue", "").startswith(team_queue_name("")) and any(
        not any(
            resource.startswith("nvidia.com/") or flavor.startswith(CPU_FLAVOR)
            for resource, flavor in pods.get("flavors", {}).items()
        )
        for pods in admission.get("podSetAssignments", [])
    )


def _pods_reason(pod: Object) -> str:
    waits = (item.get("state", {}).get("waiting", {}) for item in pod["status"].get("containerStatuses", []))
    said = (wait.get("message") or wait.get("reason") for wait in waits)
    return condition(pod, "PodScheduled").get("message") or next(filter(None, said), "")
