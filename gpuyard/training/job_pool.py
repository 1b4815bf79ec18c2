"""The pool that a job is for, with its queue and storage: as a stack has it, or as its cluster publishes it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from gpuyard.errors import GpuyardError, InputError, suggest
from gpuyard.fabric.job_settings import JobSettings, TeamShare
from gpuyard.fabric.pool_shape import PoolShape
from gpuyard.kube.client import Kube, KubeError, is_ready
from gpuyard.kube.kubeconfig import namespace_of
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.topology.kueue import TEAM_QUEUE
from gpuyard.training.kubernetes import JobTarget
from gpuyard.validation.health import PoolHealth, read_health
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.nodes.quarantine import takes_jobs
from gpuyard.validation.records.config_maps import read_records

Warn = Callable[[str], None]


@dataclass(frozen=True)
class JobPool:
    spec: GateSpec
    settings: JobSettings
    namespace: str
    connect: Callable[[], Kube]
    ends: Mapping[str, datetime] = field(default_factory=dict)
    """When the pool's nodes go, by what ends then."""

    @classmethod
    def in_cluster(
        cls, kube: Kube, pool: str | None, namespace: str | None, specs: Mapping[str, GateSpec] | None = None
    ) -> "JobPool":
        """`specs` are the cluster's published pools, if the caller has read them already."""
        specs = specs or published_pools(kube)
        teams = teams_of(specs.values())
        own = own_teams(kube, teams)
        namespace = namespace or _usual_namespace(kube, own)
        if own and not (namespace and _may_submit(kube, namespace)):
            raise InputError(f"--namespace: give the name of a team that you are in: {', '.join(own)}.")
        spec = chosen_pool(specs, pool or (teams[namespace].pool if namespace in teams else None))
        if spec.belongs_to_a_stack and spec.jobs is None:
            raise InputError(f"Pool {spec.pool} has not published its job settings. Ask its owner to run `pulumi up`.")
        settings = spec.jobs or JobSettings()
        return cls(spec, settings, namespace or settings.namespace, lambda: kube)

    def target(self, nodes: int, warn: Warn, *, step: int = 1, by_slurm: bool = False) -> JobTarget:
        """On racks, `step` nodes at a time must share NVLink."""
        spec = self.spec
        if spec.runs_slurm and not by_slurm:
            raise InputError(
                f"Slurm's workers hold the GPUs of pool {spec.pool}, so a Job would never start. Use sbatch, with a "
                "script from `gpuyard plan --emit sbatch`."
            )
        if by_slurm and not spec.runs_slurm:
            raise InputError(f"--emit sbatch: pool {spec.pool} runs no Slurm. Set recipe.platform, or use --emit job.")
        if nodes > spec.nodes:
            raise InputError(f"--nodes: pool {spec.pool} has {spec.nodes} nodes, so the job would not start.")
        try:  # Since the last update, `gpuyard validate` may have run or a node left.
            health = read_health(self.connect(), spec)
            status, racks = health.verdict.status, _rack_sizes(health, nodes)
        except GpuyardError as error:
            status, racks = f"unknown ({error})", _full_racks(spec)
        if status != "passed":
            warn(f"The verdict on pool {spec.pool} is {status}, so these pod settings are unproven.")
        target = (JobTarget(spec) if by_slurm else self._queued(nodes, warn)).on_racks(racks, nodes, step)
        if target.placement and not target.placement.is_in_one_rack:
            # A job on every node needs no scheduler to choose them, unless it matters which ranks are neighbours.
            if not (target.queue or by_slurm or (nodes == spec.nodes and step == 1)):
                raise InputError(
                    f"--nodes: no rack has room for {nodes} nodes, and only Kueue keeps a larger job in whole "
                    "segments. Add kueue to recipe.mixins, or ask for fewer nodes."
                )
            warn(f"No rack has room for {nodes} nodes, so the job runs in segments of {target.placement.segment}.")
        return target

    def _queued(self, nodes: int, warn: Warn) -> JobTarget:
        spec, settings, namespace = self.spec, self.settings, self.namespace
        target = JobTarget(
            spec, namespace, levels=settings.levels, checkpoint_scope=settings.checkpoint_scope(namespace)
        )
        if team := settings.teams.get(namespace):
            most = (team.nodes if team.pool == spec.pool else 0) + (spec.nodes if team.borrow is None else team.borrow)
            if nodes > most:
                raise InputError(f"--nodes: team {namespace} may use {most} nodes of pool {spec.pool} at most.")
            return replace(target, queue=TEAM_QUEUE, bucket=settings.bucket and f"{settings.bucket}/{namespace}")
        if settings.bucket and settings.namespace == namespace:
            target = replace(target, service_account=settings.service_account, bucket=settings.bucket)
        elif settings.bucket:
            warn(f"Only jobs in {settings.namespace} can reach the checkpoint bucket, so this one goes without it.")
        if settings.queue and settings.queue_namespace != namespace:
            warn(f"The job runs in {namespace}, which needs a LocalQueue named {settings.queue}.")
        return replace(target, queue=settings.queue)


def _full_racks(spec: PoolShape) -> dict[str, int]:
    """The racks' sizes to assume when the nodes cannot be read."""
    full = spec.racks.full_size if spec.racks else 0
    return {f"rack-{first}": min(full, spec.nodes - first) for first in range(0, spec.nodes, full)} if full else {}


def _rack_sizes(health: PoolHealth, needed: int) -> dict[str, int]:
    """Nodes that have failed or take no jobs are left out, unless the job is so large that it must wait for them."""
    members = health.spec.racks.members(health.objects.values()) if health.spec.racks else {}
    failed = {name for name, own in health.nodes.items() if own.suspect or (own.test and own.test.group_failure)}
    working = {name for name, node in health.objects.items() if is_ready(node) and takes_jobs(node)} - failed
    sound = {rack: len(working.intersection(own)) for rack, own in members.items()}
    return sound if sum(sound.values()) >= needed else {rack: len(own) for rack, own in members.items()}


def _usual_namespace(kube: Kube, own: list[str]) -> str | None:
    """The context's namespace, unless the caller has teams and that is none of them."""
    named = namespace_of(kube.kubeconfig)
    if named in own or not own:
        return named
    return own[0] if len(own) == 1 else None


def _may_submit(kube: Kube, namespace: str) -> bool:
    asked = {"resourceAttributes": {"namespace": namespace, "verb": "create", "group": "batch", "resource": "jobs"}}
    review = kube.send("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", {"spec": asked})
    return review["status"]["allowed"]


def chosen_pool(specs: Mapping[str, GateSpec], pool: str | None) -> GateSpec:
    pool = pool or (next(iter(specs)) if len(specs) == 1 else "gpu")
    if pool not in specs:
        raise InputError(f"--pool: there is no pool {pool!r}. {suggest(pool, specs)}")
    return specs[pool]


def published_pools(kube: Kube) -> dict[str, GateSpec]:
    """A pool that was only named by a selector may be a stack's nodes again, so the stacks' pools come first."""
    try:
        specs = {key: record.spec for key, record in read_records(kube).items()}
    except KubeError as error:
        if error.status != 403:
            raise
        raise KubeError(
            f"You may not read the namespace {GATE_NAMESPACE}. Ask to be added to a team. {error}"
        ) from None
    if not specs:
        raise InputError(f"The cluster at {kube.server} has no gpuyard pool. Check `kubectl config current-context`.")
    return {key: spec for key, spec in specs.items() if spec.belongs_to_a_stack} or specs


def teams_of(specs: Collection[GateSpec]) -> dict[str, TeamShare]:
    return {name: team for spec in specs if spec.jobs for name, team in spec.jobs.teams.items()}


def own_teams(kube: Kube, teams: Mapping[str, TeamShare]) -> list[str]:
    """The teams that the caller is a member of."""
    review = kube.send("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {}) if teams else {}
    groups = review.get("status", {}).get("userInfo", {}).get("groups", [])
    return sorted(name for name, team in teams.items() if set(team.groups) & set(groups))
