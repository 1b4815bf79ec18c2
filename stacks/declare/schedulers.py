"""What a recipe's schedulers must be told about the pools."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpuyard.components.kubernetes.with_mounts import Mounts, with_mounts
from gpuyard.fabric.pool_shape import PoolShape
from gpuyard.fabric.racks import CHANNEL_CLASS
from gpuyard.recipes.installation import Step
from gpuyard.recipes.mirror import mirrored_image
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.contract.cloud import PoolPlan
from gpuyard.teams.rights import closed_to
from gpuyard.topology.kueue import CHANNEL_QUOTA, QUEUE_NAMESPACE, QueuedPool, Share, queue_objects
from gpuyard.topology.kueue_config import with_device_class
from gpuyard.training.kubernetes import DEFAULT_IMAGE, training_runtime

KUEUE, SLURM, TRAINER, DYNAMO = "kueue", "slurm", "kubeflow-trainer", "dynamo-platform"


def with_pool_objects(
    stack: Stack, plans: Mapping[str, PoolPlan], specs: Mapping[str, PoolShape], mounts: Mounts = ()
) -> list[Step]:
    """Add each pool's Kueue queues and training runtime to the steps. They are installed before any GPU starts."""
    image = mirrored_image(DEFAULT_IMAGE, stack.config.mirror)
    pools = [
        QueuedPool(
            name,
            spec.nodes,
            spec.selector,
            spec.devices | ({CHANNEL_QUOTA: 1} if spec.claims_channel else {}),
            plans[name].topology_labels,
            spec.tolerations,
        )
        for name, spec in specs.items()
    ]
    teams = stack.config.teams
    not_serving = sorted(name for name, team in teams.items() if not team.serves)
    added = {
        KUEUE: queue_objects(pools, team_shares(stack)),
        DYNAMO: [closed_to(not_serving)] if not_serving else [],
        TRAINER: [
            training_runtime(spec, image)
            | {"spec": with_mounts(spec, mounts, lambda pool: training_runtime(pool, image)["spec"])}
            for spec in specs.values()
        ],
    }
    steps = [replace(step, manifests=[*step.manifests, *added.get(step.name, [])]) for step in stack.steps]
    is_mapped = any(spec.claims_channel for spec in specs.values())
    return [
        replace(step, values=with_device_class(step.values, CHANNEL_CLASS, CHANNEL_QUOTA))
        if step.name == KUEUE and is_mapped
        else step
        for step in steps
    ]


def team_shares(stack: Stack) -> dict[str, Share]:
    config = stack.config
    return {name: Share(config.pool_of(name), team.nodes, team.borrow) for name, team in config.teams.items()}


def job_namespaces(stack: Stack) -> list[str]:
    """The namespaces that need volume claims for the stack's storage."""
    slurm = (step.namespace for step in stack.steps if step.name == SLURM)
    return list(dict.fromkeys([stack.config.storage.namespace, *slurm, *sorted(stack.config.teams)]))


def pool_outputs(steps: Sequence[Step], name: str, plan: PoolPlan) -> dict[str, Any]:
    if all(step.name != KUEUE for step in steps):
        return {}
    return {"queue": {"name": name, "namespace": QUEUE_NAMESPACE, "levels": list(plan.topology_labels)}}
