"""Refuse teams that cannot work."""

from collections.abc import Iterator, Mapping

from gpuyard.errors import suggest
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.contract.cloud import PoolPlan
from gpuyard.stacks.declare.schedulers import KUEUE, SLURM
from gpuyard.topology.kueue_config import feature_gate_problems

_RESERVED = ("default", "mount-s3")
_RESERVED_PREFIXES = ("kube-", "gpuyard", "amazon-", "gke-")


def team_problems(stack: Stack) -> Iterator[str]:
    config, installed = stack.config, {step.name: step.namespace for step in stack.steps}
    if config.teams and SLURM in installed:
        yield "teams: with `platform: slurm`, Slurm's workers hold every GPU, and Kueue cannot share them. Remove one."
    if config.teams and KUEUE not in installed:
        yield f"recipe.overrides.{KUEUE}.enabled: teams need the Kueue that the stack installs. Remove it, or `teams`."
    for step in (step for step in stack.steps if step.name == KUEUE):
        yield from feature_gate_problems(step.values)
    for name, team in config.teams.items():
        if name in (*_RESERVED, *installed.values()) or name.startswith(_RESERVED_PREFIXES):
            yield f"teams.{name}: a team gets the namespace of its name, and that one is the cluster's own. Rename it."
        if config.storage.checkpoints and name == config.storage.namespace:
            yield (
                f"storage.namespace: its jobs reach the whole checkpoint bucket, and team {name} may reach only "
                "its own prefix. Remove the setting, or give a namespace that is no team's."
            )
        if config.pool_of(name) not in config.pools:
            yield f"teams.{name}.pool: name the pool that has its nodes. {suggest(team.pool or '', config.pools)}"
        if team.serves and config.recipe.platform != "dynamo":
            yield f"teams.{name}.serves: it has no effect without `platform: dynamo`. Remove it."


def share_problems(stack: Stack, plans: Mapping[str, PoolPlan]) -> Iterator[str]:
    """A pool can always be emptied. Its queues are then held."""
    config = stack.config
    for pool, plan in plans.items():
        shares = {name: team.nodes for name, team in config.teams.items() if config.pool_of(name) == pool}
        if 0 < plan.nodes < sum(shares.values()):
            listed = ", ".join(f"{name} {nodes}" for name, nodes in shares.items())
            yield (
                f"teams: {sum(shares.values())} nodes of pool {pool} are guaranteed ({listed}), and it has "
                f"{plan.nodes}. Lower a team's nodes, or raise pools.{pool}.nodes."
            )
