"""Open, reverse and close rolls in the guard's record. No Pulumi call is made here.

A pool's node groups are numbered, and its record has these keys for them:

- `group`: the number of the group that has the record's settings. The first is 1.
- `roll`: while a second group exists, that group's number, the paths that differ, and whether this is a way back.
- `rolled_from`: what the nodes were made with before the last roll.
- `past`: a digest of each earlier set of settings, so that an old stack file cannot reverse a change by accident.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from gpuyard.components.restart_diff import (
    GuardedPool,
    GuardRecord,
    PoolRecord,
    changed_settings,
    identity_of,
    next_record,
    possible_states,
)
from gpuyard.errors import InputError
from gpuyard.roll.messages import RollRequest


class PoolGroups(NamedTuple):
    """The node groups that an update declares for one pool."""

    number: int = 1
    rolling_from: int | None = None
    changes: tuple[str, ...] = ()
    """The config paths in which the two groups differ."""


def stored_groups(record: PoolRecord) -> PoolGroups:
    roll = record.get("roll", {})
    is_rolling = bool(roll) and not roll.get("ends")
    return PoolGroups(record.get("group", 1), *((roll["from"], tuple(roll["changes"])) if is_rolling else ()))


def with_rolls(old: GuardRecord, pools: Mapping[str, GuardedPool], request: RollRequest | None) -> GuardRecord:
    """The record as if each rolled edit had been made already. The guard then finds no restart in that edit."""
    rolled = {name: _rolled(name, old.pools[name], pool, request) for name, pool in pools.items() if name in old.pools}
    rolls = [record["roll"] for record in rolled.values() if "roll" in record]
    if request and request.back and not request.close and rolls and not any(roll["back"] for roll in rolls):
        paths = ", ".join(rolls[0]["changes"])
        raise InputError(f"--back: the stack file still has the edit of {paths}. Undo it first, or leave out --back.")
    return replace(old, pools={**old.pools, **rolled})


def how_to_roll(record: PoolRecord, pool: GuardedPool) -> str | None:
    """The flags with which `gpuyard roll` would make the pool's edit, or None if no roll can make it."""
    changed, roll = _changed(record, pool), record.get("roll")
    if not changed or not set(changed) <= set(pool.rollable):
        return None
    is_from_the_past = identity_of(next_record(None, pool, [], loses_nodes=False)) in record.get("past", [])
    if _is_undoing(record, pool) or (is_from_the_past and not roll):
        return None if set(changed) & set(pool.irreversible) else "--back"
    return None if roll else ""


def _rolled(name: str, record: PoolRecord, pool: GuardedPool, request: RollRequest | None) -> PoolRecord:
    roll = record.get("roll")
    is_closing = request is not None and name in request.close
    if roll and (
        roll["from"] not in pool.groups or (not pool.groups[roll["from"]] and (is_closing or roll.get("ends")))
    ):
        record, roll = {key: value for key, value in record.items() if key != "roll"}, None
    changed = _changed(record, pool)
    if request and changed and pool.nodes and (roll or pool.running):
        return _opened(name, record, pool, request, changed)
    # An update that ends a roll can be interrupted, so the old group stays on record until it is seen to be empty.
    return record | {"roll": roll | {"ends": bool(changed or not pool.nodes)}} if roll else record


def _opened(name: str, record: PoolRecord, pool: GuardedPool, request: RollRequest, changed: list[str]) -> PoolRecord:
    flags, roll, paths = how_to_roll(record, pool), record.get("roll"), ", ".join(changed)
    if request.close:
        raise InputError(f"{paths}: the stack file was edited while a roll was closing. Run `gpuyard roll` again.")
    if fixed := [path for path in changed if path not in pool.rollable]:
        raise InputError(f"{', '.join(fixed)}: no roll can make this edit. `pulumi up` says what it would end.")
    if flags is None and (not roll or _is_undoing(record, pool)):
        raise InputError(f"{paths}: the cluster has been upgraded since, which cannot be undone. Restore the edit.")
    if flags is None:
        raise InputError(f"{paths}: pool {name} is halfway through another roll. Undo this edit until that has ended.")
    if flags and not request.back:
        raise InputError(
            f"{paths}: this stack file has settings that pool {name} has had before. If the checkout is "
            "old, update it. To return to them, give --back."
        )
    # The old group of an open roll still has its own image and zone, which a new lookup might not find.
    before = record["rolled_from"] if roll else possible_states(record, pool)
    serial = max(record.get("serial", 0) + 1, 2)
    return {
        **next_record(None, pool, before, loses_nodes=False),
        "serial": serial,
        "earlier": [],
        "group": roll["from"] if roll else serial,
        "roll": {"from": record.get("group", 1), "changes": changed, "back": bool(flags)},
        "past": next_record(record, pool, possible_states(record, pool), loses_nodes=False).get("past", []),
        "rolled_from": possible_states(record, pool),
    }


def _changed(record: PoolRecord, pool: GuardedPool) -> list[str]:
    possible = possible_states(record, pool)
    return list(changed_settings(possible, next_record(record, pool, possible, loses_nodes=False), pool))


def _is_undoing(record: PoolRecord, pool: GuardedPool) -> bool:
    if not (before := record.get("rolled_from")):
        return False
    return not changed_settings(before, next_record(None, pool, before, loses_nodes=False), replace(pool, observed={}))
