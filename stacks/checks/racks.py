"""Fit a stack to the racks that it attaches to: who supplies the IMEX channels, and what names each rack."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from gpuyard.clouds.hardware import comes_in_racks
from gpuyard.errors import InputError
from gpuyard.fabric.racks import CHANNEL_CLASS, Racks, racks_of
from gpuyard.kube.client import Object, labels_of
from gpuyard.kube.survey import Survey
from gpuyard.labels import GPU_RESOURCE, toleration
from gpuyard.repair.slurm_nodes import block_of
from gpuyard.stacks.checks.chart_conflicts import has_installed
from gpuyard.stacks.config.instance_types import presumed_instance_type
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.contract.cloud import PoolPlan
from gpuyard.stacks.declare.schedulers import SLURM
from gpuyard.support.trees import lookup

_DRIVER, _GPU_CLASS = "dra-driver", "gpu.nvidia.com"


def rack_problems(stack: Stack) -> Iterator[str]:
    config, accelerator = stack.config, stack.config.recipe.accelerator
    if comes_in_racks(accelerator) and not config.attach.is_set:
        yield (
            f"recipe.accelerator: {accelerator} comes only in racks, such as EC2's UltraServers, which gpuyard does "
            "not build. Attach to their cluster, as the stack nvl72-attach does. See docs/racks.md."
        )
    for name in config.pools if config.attach.is_set else ():
        hardware = presumed_instance_type(config, name)
        if hardware and comes_in_racks(hardware.accelerator) != comes_in_racks(accelerator):
            yield (
                f"pools.{name}.instanceType: {hardware.name} has {hardware.accelerator} GPUs, and "
                f"recipe.accelerator is {accelerator}. Change one of the two."
            )


def on_racks(stack: Stack, plans: Mapping[str, PoolPlan], existing: Survey) -> tuple[Stack, Mapping[str, PoolPlan]]:
    """The stack without its DRA driver if the cluster has one, and each pool's plan with its racks."""
    if not comes_in_racks(stack.config.recipe.accelerator):
        return stack, plans
    namespace = stack.recipe.components.get(_DRIVER, {}).get("namespace", _DRIVER)
    is_ours = has_installed(stack, _DRIVER, namespace)
    is_theirs = CHANNEL_CLASS in existing.device_classes and not is_ours
    is_chosen = lookup(stack.config.recipe.overrides, f"{_DRIVER}.enabled") is not None
    if any(spec.claims_channel for spec in stack.deployed.specs.values()) and not (is_ours or is_theirs or is_chosen):
        raise InputError(
            f"recipe.overrides.{_DRIVER}.enabled: the cluster's own DRA driver is gone. Wait until its owner has "
            "installed it again. Or set this to true, and the stack installs one."
        )
    if is_theirs:
        kept = (step for step in stack.steps if step.name != _DRIVER)
        steps = [replace(step, needs=[name for name in step.needs if name != _DRIVER]) for step in kept]
        stack = replace(stack, steps=steps)
    claims_channel, nodes = is_theirs or any(step.name == _DRIVER for step in stack.steps), existing.list_nodes()
    fitted = {}
    for name, plan in plans.items():
        own = [node for node in nodes if plan.selector.items() <= labels_of(node).items()]
        has_plugin = any(GPU_RESOURCE in node["status"].get("allocatable", {}) for node in own)
        if own and _GPU_CLASS in existing.device_classes and not has_plugin:
            raise InputError(
                f"pools.{name}: its GPUs are handed out by DRA alone, and gpuyard's pods ask for {GPU_RESOURCE}. "
                "Turn on gpu-operator's devicePlugin, and turn off the DRA driver's resources.gpus."
            )
        fitted[name] = _with_racks(stack, name, plan, own, claims_channel=claims_channel)
    return stack, fitted


def _with_racks(stack: Stack, name: str, plan: PoolPlan, nodes: list[Object], *, claims_channel: bool) -> PoolPlan:
    hardware = presumed_instance_type(stack.config, name)
    assert hardware
    racks = racks_of(hardware, claims_channel=claims_channel)
    if any(step.name == SLURM for step in stack.steps):
        racks = _with_blocks(racks, name, plan.nodes, nodes)
    env = plan.fabric.env | racks.env | stack.config.pools[name].fabric.env
    return replace(
        plan,
        racks=racks,
        fabric=plan.fabric.model_copy(update={"env": env}),
        tolerations=list(map(toleration, hardware.taints)),
        topology_labels=list(dict.fromkeys([*plan.topology_labels, racks.label])),
    )


def _with_blocks(racks: Racks, pool: str, size: int, nodes: list[Object]) -> Racks:
    """Before gpu-operator runs, no label names the racks, so they are taken to be full. A block in use never goes."""
    sizes = [len(own) for own in racks.members(nodes).values()]
    used = (re.fullmatch(rf"{pool}-rack([0-9]{{3,4}})", block_of(node)) for node in nodes)
    last_used = max((int(block[1]) for block in used if block), default=1)
    count, half = max(len(sizes), math.ceil(size / racks.full_size), last_used), racks.full_size // 2
    block_size = half if max(sizes, default=size) <= half else racks.full_size
    names = [f"{pool}-rack{number:03}" for number in range(1, count + 1)]
    return racks.model_copy(update={"slurm_blocks": names, "slurm_block_size": block_size})
