"""Launch a plan on a pool, in the pod that the gate passed with."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuyard.fabric.pod import fabric_pod, literal, variables
from gpuyard.fabric.pool_shape import PoolShape
from gpuyard.kube.client import Object
from gpuyard.topology.kueue import PREFERRED_LEVEL, QUEUE_LABEL
from gpuyard.training.plan import Plan

DEFAULT_IMAGE = "public.ecr.aws/deep-learning-containers/pytorch:2.13-cu133-amzn2023"
_TRAINER = "trainer.kubeflow.org"
_PORT = 29500


@dataclass(frozen=True)
class Target:
    """Where a job runs."""

    spec: PoolShape
    namespace: str = "default"
    service_account: str | None = None
    bucket: str | None = None
    queue: str | None = None
    levels: Sequence[str] = field(default_factory=list)
    """The queue's topology, the widest first."""


@dataclass(frozen=True)
class Launch:
    plan: Plan
    target: Target
    name: str
    image: str
    script: Sequence[str]
    """The script and its arguments."""

    def indexed_job(self) -> list[Object]:
        """With the headless Service through which the ranks find the first."""
        nodes = self.plan.request.nodes
        rendezvous = {
            "PET_NNODES": nodes,
            "PET_NPROC_PER_NODE": self.target.spec.gpus_per_node,
            "PET_MASTER_ADDR": f"{self.name}-0.{self.name}",
            "PET_MASTER_PORT": _PORT,
        }
        index = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
        container = self._container()
        container["env"] += [*variables(rendezvous), {"name": "PET_NODE_RANK", "valueFrom": index}]
        settings = {"restartPolicy": "Never", "subdomain": self.name, **self._identity()}
        template = fabric_pod(self.target.spec, container, settings)
        template["metadata"]["annotations"] |= self._placement()
        # One lost rank ends the run, so the others must not keep their GPUs.
        job = {"completionMode": "Indexed", "completions": nodes, "parallelism": nodes, "backoffLimit": 0}
        selector = {"batch.kubernetes.io/job-name": self.name}
        service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
        return [
            {"apiVersion": "v1", "kind": "Service", "metadata": self._metadata(queued=False), "spec": service},
            {
                "apiVersion": "batch/v1",
                "kind": "Job",
                "metadata": self._metadata(),
                "spec": job | {"template": template},
            },
        ]

    def train_job(self) -> list[Object]:
        """The rest of the pod comes from the pool's runtime, and the PET_ variables from Trainer."""
        (container,) = fabric_pod(self.target.spec, self._container())["spec"]["containers"]
        trainer = {
            **{key: container[key] for key in ("image", "command", "env")},
            "numNodes": self.plan.request.nodes,
            "numProcPerNode": self.target.spec.gpus_per_node,
            "resourcesPerNode": container["resources"],
        }
        spec: Object = {"runtimeRef": {"name": runtime_name(self.target.spec)}, "trainer": trainer}
        if self._placement() or self._identity():
            pod = {"metadata": {"annotations": self._placement()}, "spec": self._identity()}
            jobs = {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": pod}}}]}
            spec["runtimePatches"] = [{"manager": "gpuyard/plan", "trainingRuntimeSpec": {"template": {"spec": jobs}}}]
        return [{"apiVersion": f"{_TRAINER}/v1alpha1", "kind": "TrainJob", "metadata": self._metadata(), "spec": spec}]

    def _container(self) -> Object:
        # Without `--`, torchrun takes a script's --log for a short form of its own flags. `-m module` is its own.
        end_of_flags = [] if self.script[0].startswith("-") else ["--"]
        command, bucket = ["torchrun", *end_of_flags, *self.script], self.target.bucket
        if setup := self.target.spec.fabric.setup_script:
            command = ["bash", "-c", 'source "$0" && exec "$@"', setup, *command]
        env = self.plan.variables | ({"GPUYARD_CHECKPOINTS": f"s3://{bucket}/{self.name}"} if bucket else {})
        return {"name": "node", "image": self.image, "command": list(map(literal, command)), "env": variables(env)}

    def _metadata(self, *, queued: bool = True) -> Object:
        labels = {"labels": {QUEUE_LABEL: self.target.queue}} if queued and self.target.queue else {}
        return {"name": self.name, "namespace": self.target.namespace, **labels}

    def _identity(self) -> Object:
        return {"serviceAccountName": self.target.service_account} if self.target.service_account else {}

    def _placement(self) -> dict[str, str]:
        return {PREFERRED_LEVEL: self.target.levels[-1]} if self.target.levels else {}


def runtime_name(spec: PoolShape) -> str:
    return f"gpuyard-{spec.pool}"


def training_runtime(spec: PoolShape, image: str) -> Object:
    """Trainer finds the job and the container by these names and labels."""
    pod = fabric_pod(spec, {"name": "node", "image": image}, {"restartPolicy": "Never"})
    job = {
        "metadata": {"labels": {f"{_TRAINER}/trainjob-ancestor-step": "trainer"}},
        "spec": {"backoffLimit": 0, "template": pod},
    }
    return {
        "apiVersion": f"{_TRAINER}/v1alpha1",
        "kind": "ClusterTrainingRuntime",
        "metadata": {"name": runtime_name(spec), "labels": {f"{_TRAINER}/framework": "torch"}},
        "spec": {
            "mlPolicy": {"numNodes": 1, "torch": {}},
            "template": {"spec": {"replicatedJobs": [{"name": "node", "template": job}]}},
        },
    }
