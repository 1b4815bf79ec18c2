"""Build a job for a pool, with the same pod settings that passed the gate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuyard.fabric.mounts import SHARED_PATH, JobMount, volume_objects
from gpuyard.fabric.pod import fabric_pod, literal, variables
from gpuyard.fabric.pool_shape import PoolShape
from gpuyard.fabric.racks import compute_domain
from gpuyard.kube.client import Object
from gpuyard.labels import JOB_LABEL, RANK_LABEL
from gpuyard.topology.kueue import PREFERRED_LEVEL, PRIORITY_LABEL, QUEUE_LABEL
from gpuyard.training.environment import Environment
from gpuyard.training.placement import JOB_NAME_LABEL, RackPlacement
from gpuyard.training.restarts import failure_policy, supervisor_command

DEFAULT_IMAGE = "public.ecr.aws/deep-learning-containers/pytorch:2.13-cu133-amzn2023"
_TRAINER = "trainer.kubeflow.org"
MASTER_PORT = 29500
_FOLDER, _BUCKET = "GPUYARD_CHECKPOINT_DIR", "GPUYARD_CHECKPOINTS"


@dataclass(frozen=True)
class JobTarget:
    """Where a job runs."""

    spec: PoolShape
    namespace: str = "default"
    service_account: str | None = None
    bucket: str | None = None
    """The checkpoint bucket. For a team, it is followed by the team's prefix."""
    queue: str | None = None
    levels: Sequence[str] = field(default_factory=list)
    """The queue's topology, the widest first."""
    checkpoint_scope: Sequence[str] = ()
    """Name parts, such as the namespace, that keep apart the checkpoint folders of jobs with the same name."""
    placement: RackPlacement | None = None

    def on_racks(self, racks: Mapping[str, int], nodes: int, step: int) -> "JobTarget":
        """`racks` gives each rack's number of nodes. A job on one node needs no channel."""
        if self.spec.racks is None or nodes == 1:
            return replace(self, spec=self.spec.without_rack_nvlink())
        return replace(self, placement=RackPlacement.among(self.spec.racks.label, racks, nodes, step))

    def with_volumes_for(self, job: str) -> "JobTarget":
        """Where the stack keeps no claims, `kubectl delete -f` on one job must not take another job's."""
        mounts = [
            item if self.namespace in item.namespaces else JobMount(**dict(item), job=job) for item in self.spec.mounts
        ]
        return replace(self, spec=self.spec.model_copy(update={"mounts": mounts}))

    def with_gpus(self, gpus: int) -> "JobTarget":
        """A job on part of a node leaves the fabric to others, and privilege would show it every GPU."""
        if gpus == self.spec.gpus_per_node:
            return self
        unused = {"device_resource": None, "annotations": {}, "host_network": False, "privileged": False}
        shape = {"gpus_per_node": gpus, "fabric": self.spec.fabric.model_copy(update=unused)}
        return replace(self, spec=self.spec.model_copy(update=shape))


@dataclass(frozen=True)
class Launch:
    target: JobTarget
    name: str
    image: str
    command: Sequence[str]
    """It runs once on each node."""
    nodes: int
    planned: Mapping[str, str] = field(default_factory=dict)
    """The variables of a plan."""
    environment: Environment = field(default_factory=Environment)
    restarts: int | None = None
    """How many times the command may crash. If None, the first failure of any kind ends the job."""
    priority: str | None = None
    seconds: int | None = None
    has_terminal: bool = False
    domain_suffix: str = ""
    """Keeps the job's ComputeDomain apart from that of an earlier job of the same name, which may still be ending."""

    @property
    def can_checkpoint(self) -> bool:
        return any(entry["name"] in (_FOLDER, _BUCKET) for entry in self._variables())

    @property
    def has_shared(self) -> bool:
        return any(mount.path == SHARED_PATH for mount in self.target.spec.mounts)

    @property
    def is_accelerate(self) -> bool:
        return [word.rpartition("/")[2] for word in self.command[:2]] == ["accelerate", "launch"]

    def indexed_job(self) -> list[Object]:
        """An Indexed Job, its volumes and ComputeDomain, and the headless Service through which ranks find rank 0."""
        nodes = self.nodes
        place = {
            "NNODES": nodes,
            "NPROC_PER_NODE": self.target.spec.gpus_per_node,
            "MASTER_ADDR": f"{self.name}-0.{self.name}",
            "MASTER_PORT": MASTER_PORT,
        }
        index = {"fieldRef": {"fieldPath": f"metadata.annotations['{RANK_LABEL}']"}}
        container: Object = self._container() | ({"stdin": True, "tty": True} if self.has_terminal else {})
        # torchrun reads the names with PET_, and other launchers and scripts the plain ones.
        plain = [*variables(place), {"name": "NODE_RANK", "valueFrom": index}]
        taken = {entry["name"] for entry in container["env"]}
        container["env"] += [entry | {"name": f"PET_{entry['name']}"} for entry in plain]
        container["env"] += [entry for entry in plain if entry["name"] not in taken]
        settings = {"restartPolicy": "Never", "subdomain": self.name, **self._identity()}
        template = self._pod(container, settings)
        # Without restarts one lost rank ends the run, so the others must not keep their GPUs.
        job = {"completionMode": "Indexed", "completions": nodes, "parallelism": nodes, "backoffLimit": 0}
        if self.restarts is not None:
            job |= failure_policy(nodes)
        if self.seconds:
            job["activeDeadlineSeconds"] = self.seconds
        selector = {JOB_LABEL: self.name}
        service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
        return [
            *self._volumes(),
            *self._domains(),
            {"apiVersion": "v1", "kind": "Service", "metadata": self._metadata(queued=False), "spec": service},
            {
                "apiVersion": "batch/v1",
                "kind": "Job",
                "metadata": self._metadata(),
                "spec": job | {"template": template},
            },
        ]

    def train_job(self) -> list[Object]:
        """A Kubeflow TrainJob. The runtime supplies the other pod settings, and Trainer sets the PET_ variables."""
        (container,) = fabric_pod(self.target.spec, self._container())["spec"]["containers"]
        trainer = {
            **{key: container[key] for key in ("image", "command", "env")},
            "numNodes": self.nodes,
            "numProcPerNode": self.target.spec.gpus_per_node,
            # Trainer would replace the runtime's resources with these, which cannot hold the claim on a channel.
            **({} if self._domains() else {"resourcesPerNode": container["resources"]}),
        }
        spec: Object = {"runtimeRef": {"name": runtime_name(self.target.spec)}, "trainer": trainer}
        if self._placement() or self._identity():
            pod = {"metadata": {"annotations": self._placement()}, "spec": self._identity()}
            jobs = {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": pod}}}]}
            spec["runtimePatches"] = [{"manager": "gpuyard/plan", "trainingRuntimeSpec": {"template": {"spec": jobs}}}]
        job = {"apiVersion": f"{_TRAINER}/v1alpha1", "kind": "TrainJob", "metadata": self._metadata(), "spec": spec}
        if self.restarts is None and not (self.target.placement or self._volumes()):
            return [job]
        # A TrainJob cannot patch a failure policy or a claim into the pool's shared runtime, so it gets its own.
        spec["runtimeRef"] = {"kind": "TrainingRuntime", "name": self.name}
        policy = {"backoffLimit": 0} if self.restarts is None else failure_policy(self.nodes)
        pod = self._pod({"name": "node", "image": self.image}, {"restartPolicy": "Never"})
        runtime = _runtime("TrainingRuntime", self._metadata(queued=False), pod, policy)
        return [*self._volumes(), *self._domains(), runtime, job]

    def _pod(self, container: Object, settings: Object) -> Object:
        placement = self.target.placement
        affinity = placement.affinity(self.name, by_kueue=bool(self.target.queue)) if placement else {}
        template = fabric_pod(self.target.spec, container, settings | affinity, self.name + self.domain_suffix)
        template["metadata"]["annotations"] |= self._placement()
        template["metadata"] |= {"labels": {JOB_NAME_LABEL: self.name}} if affinity else {}
        return template

    def _domains(self) -> list[Object]:
        metadata = {"name": self.name + self.domain_suffix, "namespace": self.target.namespace}
        return [compute_domain(metadata)] if self.target.spec.claims_channel else []

    def _volumes(self) -> list[Object]:
        namespace = self.target.namespace
        return volume_objects([item for item in self.target.spec.mounts if namespace not in item.namespaces], namespace)

    def _variables(self) -> list[Object]:
        places = {_BUCKET: f"s3://{self.target.bucket}/{self.name}"} if self.target.bucket else {}
        if self.has_shared:
            # No name has a dot, so no two jobs' folders are the same or nested.
            places[_FOLDER] = f"{SHARED_PATH}/checkpoints/{'.'.join([self.name, *self.target.checkpoint_scope])}"
        return self.environment.over({**self.planned, **places})

    def _container(self) -> Object:
        command = list(map(literal, self.command))
        if self.is_accelerate:
            command[2:2] = self._accelerate_flags()
        if self.restarts is not None:
            command = [*map(literal, supervisor_command(self.nodes, self.restarts)), *command]
        if setup := self.target.spec.fabric.setup_script:
            command = [*map(literal, ["bash", "-c", 'source "$0" && exec "$@"', setup]), *command]
        return {"name": "node", "image": self.image, "command": command, "env": self._variables()}

    def _accelerate_flags(self) -> list[str]:
        """accelerate takes its place in the job only from flags. The kubelet fills in each $(NAME)."""
        return [
            f"--num_machines={self.nodes}",
            f"--num_processes={self.nodes * self.target.spec.gpus_per_node}",
            "--machine_rank=$(PET_NODE_RANK)",
            "--main_process_ip=$(PET_MASTER_ADDR)",
            "--main_process_port=$(PET_MASTER_PORT)",
        ]

    def _metadata(self, *, queued: bool = True) -> Object:
        given = {QUEUE_LABEL: self.target.queue, PRIORITY_LABEL: self.priority} if queued else {}
        labels = {key: value for key, value in given.items() if value}
        return {"name": self.name, "namespace": self.target.namespace, **({"labels": labels} if labels else {})}

    def _identity(self) -> Object:
        return {"serviceAccountName": self.target.service_account} if self.target.service_account else {}

    def _placement(self) -> dict[str, str]:
        if self.target.placement:
            return self.target.placement.for_kueue if self.target.queue else {}
        return {PREFERRED_LEVEL: self.target.levels[-1]} if self.target.levels else {}


def runtime_name(spec: PoolShape) -> str:
    return f"gpuyard-{spec.pool}"


def training_runtime(spec: PoolShape, image: str) -> Object:
    """Jobs in any namespace share it, so on racks it can claim no channel."""
    pod = fabric_pod(spec.without_rack_nvlink(), {"name": "node", "image": image}, {"restartPolicy": "Never"})
    return _runtime("ClusterTrainingRuntime", {"name": runtime_name(spec)}, pod, {"backoffLimit": 0})


def _runtime(kind: str, metadata: Object, pod: Object, policy: Object) -> Object:
    """Trainer finds the job and the container by these names and labels."""
    job = {
        "metadata": {"labels": {f"{_TRAINER}/trainjob-ancestor-step": "trainer"}},
        "spec": {**policy, "template": pod},
    }
    return {
        "apiVersion": f"{_TRAINER}/v1alpha1",
        "kind": kind,
        "metadata": {**metadata, "labels": {f"{_TRAINER}/framework": "torch"}},
        "spec": {
            "mlPolicy": {"numNodes": 1, "torch": {}},
            "template": {"spec": {"replicatedJobs": [{"name": "node", "template": job}]}},
        },
    }
