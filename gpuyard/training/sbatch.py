"""Write a job as a Slurm batch script, with the settings of the fabric that passed the gate."""

import shlex
from collections.abc import Iterator

from gpuyard.fabric.mounts import SHARED_PATH
from gpuyard.labels import PYXIS_FEATURE
from gpuyard.training.kubernetes import MASTER_PORT, Launch

# Slurm numbers a job's nodes by name. In the order of their places, neighbouring ranks share a rack or a switch.
_HOSTS = r"""GPUYARD_HOSTS=$(scontrol --oneliner show node "$SLURM_JOB_NODELIST" |
  awk '{place = "-"; for (i = 1; i <= NF; i++) if ($i ~ /^Topology=/) place = $i; print place, substr($1, 10)}' |
  sort | cut -d ' ' -f 2)
export GPUYARD_HOSTS MASTER_ADDR=${GPUYARD_HOSTS%%$'\n'*}
export PET_MASTER_ADDR=$MASTER_ADDR"""
_RANK = """NODE_RANK=0
for host in $GPUYARD_HOSTS; do [ "$host" = "$SLURMD_NODENAME" ] && break; NODE_RANK=$((NODE_RANK + 1)); done
export NODE_RANK PET_NODE_RANK=$NODE_RANK
unset RANK LOCAL_RANK WORLD_SIZE # Enroot's hook for PyTorch counts nodes in these, not GPUs."""
_ACCELERATE = '--machine_rank="$NODE_RANK" --main_process_ip="$MASTER_ADDR"'
# Enroot gives a container its GPUs only if these are set, and not every image sets them.
_FOR_ENROOT = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
_DRIVER_FOLDER = "/usr/local/nvidia"


def batch_script(launch: Launch, *, has_shared: bool) -> str:
    """With an empty `launch.image`, the command runs in the workers' own image."""
    spec = launch.target.spec
    place = {"NNODES": launch.nodes, "NPROC_PER_NODE": spec.gpus_per_node, "MASTER_PORT": MASTER_PORT}
    variables = {
        **(_FOR_ENROOT if launch.image else {}),
        # Where the fabric mounts the driver, Enroot's own search for it would fail.
        **({"NVIDIA_VISIBLE_DEVICES": "void"} if launch.image and _DRIVER_FOLDER in spec.fabric.host_paths else {}),
        **spec.fabric.env,
        **launch.planned,
        **{prefix + name: str(value) for name, value in place.items() for prefix in ("", "PET_")},
        **launch.environment.values,
    }
    exports = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    if has_shared and "GPUYARD_CHECKPOINT_DIR" not in variables:
        exports.append(f'export GPUYARD_CHECKPOINT_DIR="{SHARED_PATH}/home/$(id -un)/checkpoints/{launch.name}"')
    flags = ["--kill-on-bad-exit", *_container_flags(launch, list(variables), has_shared=has_shared)]
    run = " \\\n  ".join(["srun", *flags, 'bash -c "$on_each_node"'])
    if launch.restarts:  # Slurm itself starts the job again when it loses a node.
        run = f"for _ in $(seq 0 {launch.restarts}); do\n  {run} && exit\n  status=$?\ndone\nexit $status"
    lines = ["#!/bin/bash", *(f"#SBATCH {flag}" for flag in _request(launch)), "set -euo pipefail", "", *exports]
    return "\n".join([*lines, "", _HOSTS, "", f"on_each_node={shlex.quote(_on_each_node(launch))}", run, ""])


def _request(launch: Launch) -> Iterator[str]:
    spec, placement = launch.target.spec, launch.target.placement
    features = f"{spec.pool}&{PYXIS_FEATURE}" if launch.image else spec.pool
    yield from (f"--job-name={launch.name}", f"--constraint={features}", f"--nodes={launch.nodes}")
    yield from [f"--segment={placement.segment}"] if placement else []
    yield from ("--ntasks-per-node=1", f"--gpus-per-node={spec.gpus_per_node}", "--exclusive", "--mem=0")
    yield from ("--no-requeue",) if launch.restarts is None else ("--requeue", "--open-mode=append")


def _container_flags(launch: Launch, variables: list[str], *, has_shared: bool) -> Iterator[str]:
    if not launch.image:
        return
    spec = launch.target.spec
    folders = [*(mount.path for mount in spec.mounts), *[SHARED_PATH] * has_shared, *spec.fabric.host_paths]
    # Enroot parts a registry from its image with #.
    registry, slash, rest = launch.image.partition("/")
    is_registry = slash and any(mark in registry for mark in ".:") and "#" not in launch.image and registry.strip(".")
    yield shlex.quote(f"--container-image={f'{registry}#{rest}' if is_registry else launch.image}")
    # Otherwise the values of the image, or of Enroot's hook for PyTorch, would win.
    yield f"--container-env=MASTER_ADDR,{','.join(variables)}"
    if folders:
        yield shlex.quote(f"--container-mounts={','.join(f'{path}:{path}' for path in dict.fromkeys(folders))}")
    if has_shared:
        yield '--container-workdir="$PWD"'


def _on_each_node(launch: Launch) -> str:
    spec, words = launch.target.spec, list(map(shlex.quote, launch.command))
    if launch.is_accelerate:
        sizes = f"--num_machines={launch.nodes} --num_processes={launch.nodes * spec.gpus_per_node}"
        words[2:2] = [sizes, _ACCELERATE, f"--main_process_port={MASTER_PORT}"]
    setup = [f"source {shlex.quote(spec.fabric.setup_script)} || exit"] if spec.fabric.setup_script else []
    return "\n".join([_RANK, *setup, f"exec {' '.join(words)}"])
