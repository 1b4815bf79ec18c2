"""`gpuyard plan --emit`: find where a plan will run, and print what launches it."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from gpuyard.cli.output import as_yaml, print_json, warn
from gpuyard.clouds import default_instance_type, profile_for
from gpuyard.deployment import Deployment
from gpuyard.errors import GpuyardError, InputError, suggest
from gpuyard.fabric.pool_shape import PoolShape
from gpuyard.hardware import GPUS
from gpuyard.kube.client import Kube
from gpuyard.labels import POOL_LABEL
from gpuyard.project import Project
from gpuyard.recipes.mirror import mirrored_image
from gpuyard.recipes.trees import lookup
from gpuyard.training.kubernetes import DEFAULT_IMAGE, Launch, Target
from gpuyard.training.plan import Plan
from gpuyard.training.sagemaker import MAX_SECONDS, QUOTA_SECONDS, RUNTIME_QUOTA, SageMakerJob
from gpuyard.validation.record import read_records
from gpuyard.validation.standing import current_verdict


class Launcher:
    def __init__(self, kind: str, stack: str | None, given: dict[str, Any]) -> None:
        self._kind = kind
        self._given = given | {"name": given["name"] or "train", "script": given["script"] or ["train.py"]}
        # Pod names add up to 20 characters to it.
        if not re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", self._given["name"]):
            raise InputError(
                "--name: start with a letter, and use up to 40 lower-case letters, digits and inner hyphens."
            )
        if re.fullmatch(r"python[0-9.]*|torchrun", first := self._given["script"][0]):
            raise InputError(f"SCRIPT: leave out {first}. The job starts your script under torchrun.")
        self._deployment = None if kind == "sagemaker" else _deployment(stack)
        self._outputs = self._deployment.outputs if self._deployment else {}

    def gpu(self, pinned: str | None) -> str:
        actual = lookup(self._outputs, "recipe.criteria.accelerator", pinned or "b200")
        if actual in GPUS and pinned not in (None, actual):
            raise InputError(f"--gpu: the stack's GPUs are {actual}, not {pinned}. Remove it.")
        if not pinned and actual not in GPUS:
            raise InputError(f"--gpu: the planner does not know the stack's {actual}. Name one with no more memory.")
        return pinned or actual

    def emit(self, plan: Plan, *, as_json: bool) -> None:
        if self._kind == "sagemaker":
            print_json(self._sagemaker(plan))
            return
        given, mirror = self._given, lookup(self._outputs, "recipe.mirror")
        target = self._target(plan, self._deployment) if self._deployment else _default_target(plan, given["pool"])
        if not given["image"]:
            warn(
                [f"The default image is built for EFA, and has no {given['script'][0]}. Build on it, and give --image."]
            )
        image = given["image"] or mirrored_image(DEFAULT_IMAGE, mirror)
        launch = Launch(plan, target, given["name"], image, given["script"])
        objects = launch.train_job() if self._kind == "trainjob" else launch.indexed_job()
        if as_json:
            print_json(objects[0] if len(objects) == 1 else {"apiVersion": "v1", "kind": "List", "items": objects})
        else:
            click.echo("---\n".join(map(as_yaml, objects)), nl=False)

    def _sagemaker(self, plan: Plan) -> dict[str, Any]:
        job = SageMakerJob(plan, **self._given)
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

    def _target(self, plan: Plan, deployment: Deployment) -> Target:
        specs = deployment.specs
        pool = self._given["pool"] or (next(iter(specs)) if len(specs) == 1 else "gpu")
        if pool not in specs:
            raise InputError(f"--pool: the stack has no pool {pool!r}. {suggest(pool, specs)}")
        spec = specs[pool]
        if plan.request.nodes > spec.nodes or plan.request.gpus != plan.request.nodes * spec.gpus_per_node:
            raise InputError(
                f"--nodes: pool {pool} has {spec.nodes} nodes of {spec.gpus_per_node} GPUs, so the job would not start."
            )
        if self._kind == "trainjob" and "kubeflow-trainer" not in lookup(self._outputs, "recipe.charts", {}):
            raise InputError("--emit trainjob: the stack lacks Kubeflow. Set recipe.platform, or use --emit job.")
        if (status := _live_status(deployment, pool)) != "passed":
            warn([f"The verdict on pool {pool} is {status}, so these pod settings are unproven."])
        target = Target(spec)
        if storage := lookup(self._outputs, "cluster.checkpoints"):
            target = Target(spec, storage["namespace"], storage["service_account"], storage["bucket"])
        if queue := lookup(self._outputs, f"pools.{pool}.queue"):
            target = replace(target, queue=queue["name"], levels=queue["levels"])
            if queue["namespace"] != target.namespace:
                warn([f"The job runs in {target.namespace}, which needs a LocalQueue named {queue['name']}."])
        return target


def _live_status(deployment: Deployment, pool: str) -> str:
    """The cluster's record, since `gpuyard validate` may have run, or a node gone, since the last update."""
    try:
        kube = Kube(deployment.kubeconfig or "", patient=False)
        record = read_records(kube).get(pool)
        return current_verdict(kube, record, deployment.specs[pool]).status if record else "not recorded"
    except GpuyardError as error:
        return f"unknown ({error})"


def _deployment(stack: str | None) -> Deployment | None:
    """A stack that is named must be up. Otherwise the selected one is used if it is."""
    if stack:
        deployment = Deployment.of(stack)
        if not deployment.specs:
            raise InputError(f"--stack: {stack} has no pool yet. Run `pulumi up`.")
        return deployment
    with suppress(InputError):
        if Project.find(Path()) and (deployment := Deployment.of(None)).specs:
            return deployment
    return None


def _default_target(plan: Plan, pool: str | None) -> Target:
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
    return Target(spec)
