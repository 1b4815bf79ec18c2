"""Find the pool that a plan is for, and compare the plan with that pool's GPUs and time left."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from gpuyard.clouds.hardware import GPUS, Gpu
from gpuyard.clouds.registry import DEFAULT_CLOUD, default_instance_type, profile_for
from gpuyard.errors import InputError
from gpuyard.fabric.job_settings import JobSettings
from gpuyard.fabric.pool_shape import PoolShape
from gpuyard.fabric.racks import racks_of
from gpuyard.kube.client import Kube
from gpuyard.labels import POOL_LABEL
from gpuyard.project.files import Project
from gpuyard.project.state import Deployment
from gpuyard.support.timestamps import instant, rfc3339
from gpuyard.support.trees import lookup
from gpuyard.training.job_pool import JobPool, Warn, chosen_pool
from gpuyard.training.kubernetes import JobTarget
from gpuyard.training.plan import Plan


def stack_pool(stack: str | None, pool: str | None, namespace: str | None) -> JobPool | None:
    """A named stack must be deployed. With no name, use the selected stack if it is deployed, or return None."""
    deployment = Deployment.of(stack) if stack else _selected() if Project.find(Path()) else None
    if not (deployment and (specs := deployment.specs)):
        if stack:
            raise InputError(f"--stack: {stack} has no pool yet. Run `pulumi up`.")
        return None
    outputs = deployment.outputs
    team = outputs.get("teams", {}).get(namespace, {})
    spec = chosen_pool(specs, pool or team.get("pool"))
    settings = JobSettings.of(outputs, spec.pool, deployment.testbed_id)
    reserved = lookup(outputs, f"pools.{spec.pool}.usable_until")
    named = {"the pool's reservation": reserved, "the stack's deadline": deployment.deadline}
    return JobPool(
        spec,
        settings,
        namespace or settings.namespace,
        lambda: Kube(deployment.kubeconfig or "", patient=False),
        {what: instant(end) for what, end in named.items() if end},
    )


def gpu_of(pool: JobPool, pinned: str | None) -> str:
    actual = pool.settings.accelerator or pinned or "b200"
    if actual in GPUS and pinned not in (None, actual):
        raise InputError(f"--gpu: the stack's GPUs are {actual}, not {pinned}. Remove it.")
    if not pinned and actual not in GPUS:
        raise InputError(f"--gpu: the planner does not know the stack's {actual}. Name one with no more memory.")
    return pinned or actual


def nodes_of(pool: JobPool, gpu: Gpu) -> int:
    spec = pool.spec
    if not spec.nodes or spec.gpus_per_node != gpu.per_node:
        raise InputError(
            f"--nodes: pool {spec.pool} has {spec.nodes} nodes of {spec.gpus_per_node} GPUs. "
            f"Give the number of nodes of {gpu.per_node} to plan for."
        )
    return spec.nodes


def time_warnings(pool: JobPool, plan: Plan) -> list[str]:
    if not (pool.ends and plan.forecast):
        return []
    (end, what), (least, most) = min((end, what) for what, end in pool.ends.items()), plan.forecast.hours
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


def default_target(plan: Plan, pool: str | None, namespace: str | None, warn: Warn) -> JobTarget:
    hardware, pool = default_instance_type(DEFAULT_CLOUD, plan.request.gpu.name), pool or "gpu"
    assert hardware
    warn(f"No running stack is selected. This is for an EKS pool {pool} of {hardware.name}, with no queue or bucket.")
    racks, fabric = racks_of(hardware) if plan.request.gpu.rack_nodes else None, profile_for(hardware)
    spec = PoolShape(
        pool=pool,
        selector={POOL_LABEL: pool},
        nodes=plan.request.nodes,
        gpus_per_node=hardware.gpus,
        devices_per_node=hardware.fabric_devices,
        fabric=fabric.model_copy(update={"env": fabric.env | racks.env}) if racks else fabric,
        racks=racks,
    )
    sizes = dict.fromkeys(map(str, range(spec.nodes)), plan.request.gpu.rack_nodes)  # As many full racks as it takes.
    return JobTarget(spec, namespace or "default").on_racks(sizes, spec.nodes, plan.nodes_per_tp_group)
