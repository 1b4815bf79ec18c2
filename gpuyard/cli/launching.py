"""`gpuyard plan --emit`: print the manifest or the request that launches a plan."""

import json
import re
from typing import Any

import click

from gpuyard.cli.output import as_yaml, print_json, warn
from gpuyard.errors import InputError
from gpuyard.fabric.job_settings import JobSettings
from gpuyard.recipes.mirror import mirrored_image
from gpuyard.training.environment import Environment
from gpuyard.training.job_pool import JobPool
from gpuyard.training.kubernetes import DEFAULT_IMAGE, Launch
from gpuyard.training.plan import Plan
from gpuyard.training.sagemaker import MAX_SECONDS, QUOTA_SECONDS, RUNTIME_QUOTA, SageMakerJob
from gpuyard.training.sbatch import batch_script
from gpuyard.training.target import default_target

_LAUNCHERS = ("torchrun", "accelerate", "deepspeed", "tune", "axolotl", "llamafactory-cli", "bash", "sh")


class Launcher:
    def __init__(self, kind: str, given: dict[str, Any]) -> None:
        self._kind = kind
        self._given = given | {"name": given["name"] or "train", "script": given["script"] or ["train.py"]}
        if re.fullmatch(r"python[0-9.]*", first := self._given["script"][0]) or (kind, first) == (
            "sagemaker",
            "torchrun",
        ):
            raise InputError(f"SCRIPT: leave out {first}. The job starts your script under torchrun.")

    def emit(self, plan: Plan, pool: JobPool | None, *, as_json: bool) -> None:
        given = self._given
        environment = Environment.parse(given["env"], given.get("secret", ()), plan.variables)
        if self._kind == "sagemaker":
            flags: dict[str, Any] = given | {"env": environment.values}
            print_json(_sagemaker(SageMakerJob(plan, **flags)))
            return
        by_slurm, nodes = self._kind == "sbatch", plan.request.nodes
        settings = pool.settings if pool else JobSettings(has_pyxis=True, has_shared_claim=True)
        if pool:
            if plan.request.gpus != nodes * (each := pool.spec.gpus_per_node):
                raise InputError(
                    f"--nodes: pool {pool.spec.pool} has nodes of {each} GPUs, so the job would not start."
                )
            if self._kind == "trainjob" and not settings.has_kubeflow:
                raise InputError("--emit trainjob: the stack lacks Kubeflow. Set recipe.platform, or use --emit job.")
            target = pool.target(nodes, warn, step=plan.nodes_per_tp_group, by_slurm=by_slurm)
        else:
            target = default_target(plan, given["pool"], given.get("namespace"), warn)
        target = target.with_volumes_for(given["name"])
        image, command = self._image(plan, settings), _launched(given["script"])
        launch = Launch(target, given["name"], image, command, nodes, plan.variables, environment, given["restarts"])
        has_shared = by_slurm and (settings.has_shared_claim or launch.has_shared)
        if launch.restarts is None:
            warn("Without --restarts, one lost node ends the job.")
        elif not (launch.can_checkpoint or has_shared):
            warn(
                "The job has nowhere to checkpoint, so each restart begins at the first step. "
                "Set storage.shared, or give --env GPUYARD_CHECKPOINT_DIR=FOLDER."
            )
        if by_slurm:
            script = batch_script(launch, has_shared=has_shared)
            click.echo(json.dumps({"script": script}) if as_json else script.rstrip())
            return
        objects = launch.train_job() if self._kind == "trainjob" else launch.indexed_job()
        if as_json:
            print_json(objects[0] if len(objects) == 1 else {"apiVersion": "v1", "kind": "List", "items": objects})
        else:
            click.echo("---\n".join(map(as_yaml, objects)), nl=False)

    def _image(self, plan: Plan, settings: JobSettings) -> str:
        image, script = self._given["image"], self._given["script"][0]
        if self._kind == "sbatch" and not settings.has_pyxis:
            if image:
                raise InputError("--image: this Slurm runs no containers. Set slurm.containers, or leave it out.")
            return ""
        if not image and plan.request.gpu.rack_nodes:
            raise InputError("--image: missing. The default image is for x86, and these nodes need one for arm64.")
        if not image and self._kind != "sbatch":
            warn(f"The default image is built for EFA, and has no {script}. Build on it, and give --image.")
        return image or mirrored_image(DEFAULT_IMAGE, settings.mirror)


def _launched(script: list[str]) -> list[str]:
    if script[0].rpartition("/")[2] in _LAUNCHERS or script[0].endswith(".sh"):
        return script
    # Without `--`, torchrun takes a script's --log for a short form of its own flags. `-m module` is its own.
    return ["torchrun", *([] if script[0].startswith("-") else ["--"]), *script]


def _sagemaker(job: SageMakerJob) -> dict[str, Any]:
    request = job.request()
    if job.seconds_needed is None:
        warn("Without --tokens, the job stops after 5 days, the longest that SageMaker's default quota allows.")
    elif job.seconds_needed > MAX_SECONDS:
        warn("The run may outlast SageMaker's limit of 28 days. Add nodes, or resume from its checkpoints.")
    if job.runtime_limit > QUOTA_SECONDS:
        warn(
            f'SageMaker refuses this job unless the quota "{RUNTIME_QUOTA}", by default 5 days, is at least '
            f"{job.runtime_limit} seconds. Raise it in Service Quotas, or add nodes."
        )
    return request
