"""A roll from start to end: open it with one update, move the nodes of each pool, and close it with another."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from gpuyard.errors import GpuyardError, InputError
from gpuyard.project.state import Deployment
from gpuyard.roll import updates
from gpuyard.roll.messages import RollRequest
from gpuyard.roll.planning import Move
from gpuyard.roll.roller import Pace, Roller
from gpuyard.validation.model.spec import GateSpec, Roll
from gpuyard.validation.reconcile import reconcile

_PAUSE_SECONDS = 15


class _StackChanged(Exception):
    """Somebody's update has resized the pool, or has reversed or ended its roll."""


@dataclass
class Outcome:
    rolls: dict[str, Roll] = field(default_factory=dict)
    """By pool, every roll that was open or was opened."""
    ends: dict[str, Move] = field(default_factory=dict)
    """By pool, the last move."""


def roll_stack(
    stack: str | None,
    pace: Pace,
    say: Callable[[str, str], None],
    *,
    back: bool,
    once: bool,
    allow_unreserved: bool,
) -> Outcome:
    outcome = Outcome()
    while rolls := updates.preview(stack, RollRequest(back=back)):
        outcome.rolls |= rolls
        if not allow_unreserved and (unreserved := [pool for pool, roll in rolls.items() if not roll.is_reserved]):
            raise InputError(
                f"No reservation guarantees new nodes for pool {', '.join(unreserved)}. To risk giving up a node and "
                "getting none, give --allow-unreserved."
            )
        deployment = Deployment.of(stack)
        if not _are_open(rolls, deployment):
            updates.update(stack, RollRequest(back=back))
            if not _are_open(rolls, deployment := Deployment.of(stack)):
                raise GpuyardError("The update that opens the roll failed, and no node was moved. Its error is above.")
        try:
            outcome.ends |= _move(stack, deployment, list(rolls), pace, say, once=once)
        except _StackChanged:
            say("roll", "the stack has been updated meanwhile, so the roll looks at it again")
            outcome.rolls = {pool: roll for pool, roll in outcome.rolls.items() if pool not in rolls}
            continue
        if done := [pool for pool in rolls if outcome.ends[pool].kind == "close"]:
            # Days may have passed, and the closing update applies whatever the stack file says by now.
            if updates.preview(stack, RollRequest(back=back)) != rolls:
                raise InputError(
                    f"The stack file was edited while pool {done[0]} was rolling. Undo that, and run this again."
                )
            _close(stack, RollRequest(back=back, close=done))
        if once or len(done) == len(rolls) or any(move.kind == "stop" for move in outcome.ends.values()):
            break
    return outcome


def _are_open(rolls: dict[str, Roll], deployment: Deployment) -> bool:
    """A gate stores its pool's roll, and runs only once both node groups exist."""
    specs = deployment.specs
    return all(pool in specs and specs[pool].roll == roll for pool, roll in rolls.items())


def _move(
    stack: str | None,
    deployment: Deployment,
    pools: list[str],
    pace: Pace,
    say: Callable[[str, str], None],
    *,
    once: bool,
) -> dict[str, Move]:
    """Until a pool is ready to close or has stopped."""

    def confirm() -> None:
        # An update stores the guard's record before it touches any node.
        if Deployment.of(stack, secrets=False).guarded_pools != deployment.guarded_pools:
            raise _StackChanged

    rollers = {
        pool: Roller(deployment.cluster(), _spec(deployment, pool), pace, partial(say, pool), confirm) for pool in pools
    }
    while True:
        try:
            ends = {pool: roller.advance() for pool, roller in rollers.items()}
        except GpuyardError:
            confirm()  # Somebody's update may have deleted a group.
            raise
        if once or any(move.kind != "await-people" for move in ends.values()):
            return ends
        time.sleep(_PAUSE_SECONDS)
        confirm()


def _spec(deployment: Deployment, pool: str) -> GateSpec:
    """An update that is under way, or has failed, may have resized the pool without reaching its gate."""
    record = deployment.guarded_pools[pool]
    spec = deployment.specs[pool]
    if not spec.roll or "roll" not in record or record["roll"].get("ends"):
        raise GpuyardError(f"An update that ends the roll of pool {pool} has not finished. Run `pulumi up` first.")
    return spec.model_copy(update={"nodes": record["nodes"]})


def _close(stack: str | None, request: RollRequest) -> None:
    updates.update(stack, request)
    deployment = Deployment.of(stack)
    for pool in request.close:
        if (spec := deployment.specs[pool]).roll:
            raise GpuyardError("Every node has moved, but the update that closes the roll failed. Its error is above.")
        reconcile(deployment.cluster(), spec)
