"""Where a planned job will run: a running stack's pool, with its GPUs, its storage, its queue and its time left."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from gpuyard.clouds.hardware import GPUS
from gpuyard.clouds.registry import DEFAULT_CLOUD, default_instance_type, profile_for
from gpuyard.errors import GpuyardError, InputError, suggest
from gpuyard.fabric.pool_shape import PoolShape
from gpuyard.kube.client import Kube
from gpuyard.labels import POOL_LABEL
from gpuyard.project.files import Project
from gpuyard.project.state import Deployment
from gpuyard.support.timestamps import instant, rfc3339
from gpuyard.support.trees import lookup
from gpuyard.training.kubernetes import JobTarget
from gpuyard.training.plan import Plan
from gpuyard.training.search import GPUS_PER_NODE
from gpuyard.validation.health import read_health
from gpuyard.validation.model.spec import GateSpec

Warn = Callable[[str], None]


@dataclass(frozen=True)
class StackPool:
    deployment: Deployment
    spec: GateSpec

    @classmethod
    def find(cls, stack: str | None, pool: str | None) -> "StackPool | None":
        """A named stack must be deployed. With no name, use the selected stack if it is deployed, or return None."""
        if stack:
            deployment = Deployment.of(stack)
            if not deployment.specs:
                raise InputError(f"--stack: {stack} has no pool yet. Run `pulumi up`.")
        else:
            deployment = _selected() if Project.find(Path()) else None
        if not deployment or not (specs := deployment.specs):
            return None
        pool = pool or (next(iter(specs)) if len(specs) == 1 else "gpu")
        if pool not in specs:
            raise InputError(f"--pool: the stack has no pool {pool!r}. {suggest(pool, specs)}")
        return cls(deployment, specs[pool])

    def gpu(self, pinned: str | None) -> str:
        actual = lookup(self.deployment.outputs, "recipe.criteria.accelerator", pinned or "b200")
        if actual in GPUS and pinned not in (None, actual):
            raise InputError(f"--gpu: the stack's GPUs are {actual}, not {pinned}. Remove it.")
        if not pinned and actual not in GPUS:
            raise InputError(f"--gpu: the planner does not know the stack's {actual}. Name one with no more memory.")
        return pinned or actual

    def nodes(self) -> int:
        spec = self.spec
        if not spec.nodes or spec.gpus_per_node != GPUS_PER_NODE:
            raise InputError(
                f"--nodes: pool {spec.pool} has {spec.nodes} nodes of {spec.gpus_per_node} GPUs. "
                f"Give the number of nodes of {GPUS_PER_NODE} to plan for."
            )
        return spec.nodes

    @property
    def own_namespace(self) -> str:
        """The stack's `storage.namespace`."""
        cluster = self.deployment.outputs.get("cluster", {})
        return lookup(cluster, "storage.namespace") or lookup(cluster, "checkpoints.namespace", "default")

    def checkpoint_scope(self, namespace: str) -> list[str]:
        """Empty for the stack's first namespace, whose folders are named by the job alone."""
        if testbed := self.deployment.testbed_id:
            # A user-supplied file system may be shared with production, so a testbed's folders include its id.
            return [namespace, testbed]
        first = lookup(self.deployment.outputs, "cluster.storage.first_namespace") or self.own_namespace
        return [] if namespace == first else [namespace]

    def target(self, plan: Plan, namespace: str | None, warn: Warn, *, needs_kubeflow: bool) -> JobTarget:
        deployment, spec, pool, outputs = self.deployment, self.spec, self.spec.pool, self.deployment.outputs
        if plan.request.nodes > spec.nodes or plan.request.gpus != plan.request.nodes * spec.gpus_per_node:
            raise InputError(
                f"--nodes: pool {pool} has {spec.nodes} nodes of {spec.gpus_per_node} GPUs, so the job would not start."
            )
        if needs_kubeflow and "kubeflow-trainer" not in lookup(outputs, "recipe.charts", {}):
            raise InputError("--emit trainjob: the stack lacks Kubeflow. Set recipe.platform, or use --emit job.")
        if (status := _live_status(deployment, pool)) != "passed":
            warn(f"The verdict on pool {pool} is {status}, so these pod settings are unproven.")
        storage = lookup(outputs, "cluster.checkpoints")
        namespace = namespace or self.own_namespace
        target = JobTarget(spec, namespace, checkpoint_scope=self.checkpoint_scope(namespace))
        if storage and storage["namespace"] == target.namespace:
            target = replace(target, service_account=storage["service_account"], bucket=storage["bucket"])
        elif storage:
            warn(f"Only jobs in {storage['namespace']} can reach the checkpoint bucket, so this one goes without it.")
        if queue := lookup(outputs, f"pools.{pool}.queue"):
            target = replace(target, queue=queue["name"], levels=queue["levels"])
            if queue["namespace"] != target.namespace:
                warn(f"The job runs in {target.namespace}, which needs a LocalQueue named {queue['name']}.")
        return target

    def time_warnings(self, plan: Plan) -> list[str]:
        reserved = lookup(self.deployment.outputs, f"pools.{self.spec.pool}.usable_until")
        named = {"the pool's reservation": reserved, "the stack's deadline": self.deployment.deadline}
        ends = [(instant(end), what) for what, end in named.items() if end]
        if not (ends and plan.forecast):
            return []
        (end, what), (least, most) = min(ends), plan.forecast.hours
        left = max(0, (end - datetime.now(UTC)).total_seconds() / 3600)
        if most <= left:
            return []
        return [
            f"The forecast of {least:,.1f} to {most:,.1f} hours {'outlasts' if least > left else 'may outlast'} "
            f"{what}, which leaves {left:,.1f} hours, until {rfc3339(end)}. "
            "Lower --tokens, or plan to resume from a checkpoint."
        ]


def _selected() -> Deployment | None:
    """The selected stack, or None if there is none. A running stack whose secrets cannot be decrypted is an error."""
    try:
        return Deployment.of(None)
    except InputError:
        is_running = False
        with suppress(InputError):
            is_running = bool(Deployment.of(None, secrets=False).specs)
        if is_running:
            raise
    return None


def _live_status(deployment: Deployment, pool: str) -> str:
    """The verdict's status in the cluster. Since the last update, `gpuyard validate` may have run or a node left."""
    try:
        kube = Kube(deployment.kubeconfig or "", patient=False)
        return read_health(kube, deployment.specs[pool]).verdict.status
    except GpuyardError as error:
        return f"unknown ({error})"


def default_target(plan: Plan, pool: str | None, namespace: str | None, warn: Warn) -> JobTarget:
    hardware, pool = default_instance_type(DEFAULT_CLOUD, plan.request.gpu.name), pool or "gpu"
    assert hardware
    warn(f"No running stack is selected. This is for an EKS pool {pool} of {hardware.name}, with no queue or bucket.")
    spec = PoolShape(
        pool=pool,
        selector={POOL_LABEL: pool},
        nodes=plan.request.nodes,
        gpus_per_node=hardware.gpus,
        devices_per_node=hardware.fabric_devices,
        fabric=profile_for(hardware),
    )
    return JobTarget(spec, namespace or "default")
