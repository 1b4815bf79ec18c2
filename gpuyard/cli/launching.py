"""`gpuyard plan --emit`: find where a plan will run, and print what launches it."""

import re
from dataclasses import replace
from typing import Any

import click

from gpuyard.cli.output import as_yaml, print_json, warn
from gpuyard.clouds.registry import default_instance_type, profile_for
from gpuyard.errors import GpuyardError, InputError
from gpuyard.fabric.pool_shape import PoolShape
from gpuyard.kube.client import Kube
from gpuyard.labels import POOL_LABEL
from gpuyard.project.state import Deployment
from gpuyard.recipes.mirror import mirrored_image
from gpuyard.support.trees import lookup
from gpuyard.training.environment import Environment
from gpuyard.training.kubernetes import DEFAULT_IMAGE, Launch, Target
from gpuyard.training.plan import Plan
from gpuyard.training.sagemaker import MAX_SECONDS, QUOTA_SECONDS, RUNTIME_QUOTA, SageMakerJob
from gpuyard.training.stack_pool import StackPool
from gpuyard.validation.records.config_maps import read_records
from gpuyard.validation.records.current_verdict import current_verdict

_NAMESPACE = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"


class Launcher:
    def __init__(self, kind: str, given: dict[str, Any]) -> None:
        self._kind = kind
        self._given = given | {"name": given["name"] or "train", "script": given["script"] or ["train.py"]}
        # Pod names add up to 20 characters to it.
        if not re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", self._given["name"]):
            raise InputError(
                "--name: start with a letter, and use up to 40 lower-case letters, digits and inner hyphens."
            )
        if re.fullmatch(r"python[0-9.]*|torchrun", first := self._given["script"][0]):
            raise InputError(f"SCRIPT: leave out {first}. The job starts your script under torchrun.")
        if (namespace := given.get("namespace")) is not None and not re.fullmatch(_NAMESPACE, namespace):
            raise InputError(
                f"--namespace: {namespace!r} is refused. Use up to 63 lower-case letters, digits and inner hyphens."
            )

    def emit(self, plan: Plan, pool: StackPool | None, *, as_json: bool) -> None:
        given = self._given
        environment = Environment.parse(given["env"], given.get("secret", ()), plan.variables)
        if self._kind == "sagemaker":
            settings: dict[str, Any] = given | {"env": environment.values}
            print_json(_sagemaker(SageMakerJob(plan, **settings)))
            return
        target = self._target(plan, pool) if pool else _default_target(plan, given["pool"], given["namespace"])
        if not given["image"]:
            warn(
                [f"The default image is built for EFA, and has no {given['script'][0]}. Build on it, and give --image."]
            )
        image = given["image"] or mirrored_image(
            DEFAULT_IMAGE, lookup(pool.deployment.outputs if pool else {}, "recipe.mirror")
        )
        launch = Launch(plan, target, given["name"], image, given["script"], environment, given["restarts"])
        if launch.restarts is None:
            warn(["Without --restarts, one lost node ends the job."])
        elif not launch.can_checkpoint:
            warn(
                [
                    "The job has nowhere to checkpoint, so each restart begins at the first step. "
                    "Set storage.shared, or give --env GPUYARD_CHECKPOINT_DIR=FOLDER."
                ]
            )
        objects = launch.train_job() if self._kind == "trainjob" else launch.indexed_job()
        if as_json:
            print_json(objects[0] if len(objects) == 1 else {"apiVersion": "v1", "kind": "List", "items": objects})
        else:
            click.echo("---\n".join(map(as_yaml, objects)), nl=False)

    def _target(self, plan: Plan, found: StackPool) -> Target:
        deployment, spec, pool, outputs = found.deployment, found.spec, found.spec.pool, found.deployment.outputs
        if plan.request.nodes > spec.nodes or plan.request.gpus != plan.request.nodes * spec.gpus_per_node:
            raise InputError(
                f"--nodes: pool {pool} has {spec.nodes} nodes of {spec.gpus_per_node} GPUs, so the job would not start."
            )
        if self._kind == "trainjob" and "kubeflow-trainer" not in lookup(outputs, "recipe.charts", {}):
            raise InputError("--emit trainjob: the stack lacks Kubeflow. Set recipe.platform, or use --emit job.")
        if (status := _live_status(deployment, pool)) != "passed":
            warn([f"The verdict on pool {pool} is {status}, so these pod settings are unproven."])
        storage = lookup(outputs, "cluster.checkpoints")
        namespace = self._given["namespace"] or found.own_namespace
        target = Target(spec, namespace, checkpoint_scope=found.checkpoint_scope(namespace))
        if storage and storage["namespace"] == target.namespace:
            target = replace(target, service_account=storage["service_account"], bucket=storage["bucket"])
        elif storage:
            warn([f"Only jobs in {storage['namespace']} can reach the checkpoint bucket, so this one goes without it."])
        if queue := lookup(outputs, f"pools.{pool}.queue"):
            target = replace(target, queue=queue["name"], levels=queue["levels"])
            if queue["namespace"] != target.namespace:
                warn([f"The job runs in {target.namespace}, which needs a LocalQueue named {queue['name']}."])
        return target


def _sagemaker(job: SageMakerJob) -> dict[str, Any]:
    request = job.request()
    if job.seconds_needed is None:
        warn(["Without --tokens, the job stops after 5 days, the longest that SageMaker's default quota allows."])
    elif job.seconds_needed > MAX_SECONDS:
        warn(["The run may outlast SageMaker's limit of 28 days. Add nodes, or resume from its checkpoints."])
    if job.runtime_limit > QUOTA_SECONDS:
        warn(
            [
                f'SageMaker refuses this job unless the quota "{RUNTIME_QUOTA}", by default 5 days, is at least '
                f"{job.runtime_limit} seconds. Raise it in Service Quotas, or add nodes."
            ]
        )
    return request


def _live_status(deployment: Deployment, pool: str) -> str:
    """The cluster's record, since `gpuyard validate` may have run, or a node gone, since the last update."""
    try:
        kube = Kube(deployment.kubeconfig or "", patient=False)
        record = read_records(kube).get(pool)
        return current_verdict(kube, record, deployment.specs[pool]).status if record else "not recorded"
    except GpuyardError as error:
        return f"unknown ({error})"


def _default_target(plan: Plan, pool: str | None, namespace: str | None) -> Target:
    hardware, pool = default_instance_type("eks", plan.request.gpu.name), pool or "gpu"
    assert hardware
    warn([f"No running stack is selected. This is for an EKS pool {pool} of {hardware.name}, with no queue or bucket."])
    spec = PoolShape(
        pool=pool,
        selector={POOL_LABEL: pool},
        nodes=plan.request.nodes,
        gpus_per_node=hardware.gpus,
        devices_per_node=hardware.fabric_devices,
        fabric=profile_for(hardware),
    )
    return Target(spec, namespace or "default")
