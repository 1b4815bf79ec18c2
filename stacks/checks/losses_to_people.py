"""What an update would take from people, apart from nodes: storage, queues, guarantees and login sessions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from gpuyard.components.restart_diff import Loss
from gpuyard.errors import GpuyardError, some
from gpuyard.kube.client import Object
from gpuyard.labels import GPU_RESOURCE
from gpuyard.stacks.checks.running_jobs import RunningJobs
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.contract.cloud import Cloud, KeepsData, PoolPlan
from gpuyard.stacks.declare.schedulers import team_shares
from gpuyard.stacks.declare.slurm import HOMES_MARK, LOGIN_SET, login_marks
from gpuyard.stacks.declare.slurm_pods import slurm_step
from gpuyard.stacks.declare.teams import TEAM
from gpuyard.support.trees import lookup
from gpuyard.topology.kueue import API_VERSION, QueuedPool, pool_of_flavor, queue_objects, team_queue_name

JOBS_NAMED = 20


def losses_to_people(stack: Stack, cloud: Cloud, plans: Mapping[str, PoolPlan], jobs: RunningJobs) -> Iterator[Loss]:
    if isinstance(cloud, KeepsData):
        yield from cloud.losses()
        for access in cloud.withdrawn_storage():
            yield _loss(access.what, partial(jobs.using, access), "In use by {}.")
    for team in sorted(stack.deployed.all(TEAM).keys() - stack.config.teams.keys()):
        what = f"the queue, the storage and the members' access of team {team}"
        yield _loss(what, partial(jobs.in_namespace, team), "It has {}.", "no job or claim now")
    yield from _lowered_guarantees(stack, plans, jobs)
    yield from _login_sessions(stack, jobs)


def unanswered(error: GpuyardError) -> str:
    return f"The cluster could not be asked for its jobs, so it counts as busy. {error}"


def _loss(what: str, find: Callable[[], Sequence[str]], detail: str, nobody: str = "no job now") -> Loss:
    """It needs consent if `find` finds anybody who would suffer."""
    try:
        found = find()
    except GpuyardError as error:
        return Loss(what, unanswered(error))
    return Loss(what, detail.format(some(found, JOBS_NAMED) or nobody), bool(found))


def _lowered_guarantees(stack: Stack, plans: Mapping[str, PoolPlan], jobs: RunningJobs) -> Iterator[Loss]:
    """Kueue may preempt a job that runs above its queue's guarantee. Without teams, it preempts nothing."""
    if not (teams := stack.config.teams):
        return
    deployed = (item["inputs"] for item in stack.deployed.all(f"kubernetes:{API_VERSION}:ClusterQueue").values())
    before = {item["metadata"]["name"]: _guaranteed_gpus(item) for item in deployed}
    pools = [QueuedPool(name, plan.nodes, {}, {GPU_RESOURCE: plan.gpus_per_node}, ()) for name, plan in plans.items()]
    namespaces = {team_queue_name(team): team for team in teams}
    for item in (item for item in queue_objects(pools, team_shares(stack)) if item["kind"] == "ClusterQueue"):
        name = item["metadata"]["name"]
        for pool, gpus in _guaranteed_gpus(item).items():
            if gpus < before.get(name, {}).get(pool, 0):
                find = partial(jobs.above_guarantee, gpus, plans[pool].selector, namespaces.get(name), teams)
                what = f"the guarantee of queue {name} in pool {pool}, above {gpus} GPUs"
                yield _loss(what, find, "Jobs that Kueue could then preempt: {}.", "none now")


def _guaranteed_gpus(queue: Object) -> dict[str, int]:
    """By pool."""
    return {
        pool_of_flavor(flavor["name"]): int(item["nominalQuota"])
        for group in queue["spec"]["resourceGroups"]
        for flavor in group["flavors"]
        for item in flavor["resources"]
        if item["name"] == GPU_RESOURCE
    }


def _login_sessions(stack: Stack, jobs: RunningJobs) -> Iterator[Loss]:
    deployed = next(
        (item for item in stack.deployed.resources if item["urn"].endswith(f":LoginSet::{LOGIN_SET}")), None
    )
    old, step = lookup(deployed, "inputs.metadata.annotations"), slurm_step(stack)
    if not (old and step) or (new := login_marks(stack, step)) == old:
        return
    if old[HOMES_MARK] not in ("", new[HOMES_MARK]):
        yield Loss(f"the homes on the claim {old[HOMES_MARK]}", "The files stay there, and Slurm no longer mounts it.")
    what = f"the login pod's sessions, since it restarts for the settings {new['gpuyard/settings']}"
    yield _loss(what, partial(jobs.of_slurm, step.namespace), "Any salloc or srun ends with them. Now running: {}.")
