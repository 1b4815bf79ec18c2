"""Which edits open, reverse or close a roll, on the guard's record alone."""

import pytest

from gpuyard.components.remembered import Choice
from gpuyard.components.restart_diff import GuardedPool, GuardRecord, review
from gpuyard.components.roll_diff import stored_groups, with_rolls
from gpuyard.errors import InputError
from gpuyard.roll.messages import RollRequest


def update(record, request=None, emptied=False, **disks):
    pools = {}
    for name, disk in disks.items():
        stored = record.pools.get(name, {})
        number, old, _ = stored_groups(stored)
        groups = {number: 2, **({old: 0 if emptied else 1} if old else {})}
        settings = {"disk": Choice.fixed(str(disk))}
        pools[name] = GuardedPool(2, settings, 2, applied=stored.get("serial"), groups=groups, rollable=["disk"])
    return review(with_rolls(record, pools, request), pools, "").record


def rolled(record, disk):
    return update(update(record, RollRequest(), gpu=disk), RollRequest(close=["gpu"]), emptied=True, gpu=disk)


@pytest.mark.parametrize("disk", [300, 400, 500])
def test_no_earlier_stack_file_starts_a_roll_without_back(disk):
    with_the_token = update(update(GuardRecord(), gpu=300), gpu=400)
    record = rolled(rolled(with_the_token, 500), 600)
    with pytest.raises(InputError, match="give --back"):
        update(record, RollRequest(), gpu=disk)
    assert stored_groups(update(record, RollRequest(back=True), gpu=disk).pools["gpu"]).rolling_from


def test_one_pool_can_go_back_while_another_goes_on():
    halfway = update(update(GuardRecord(), a=300, b=300), RollRequest(), a=400, b=400)
    with pytest.raises(InputError, match="Undo it first"):
        update(halfway, RollRequest(back=True), a=400, b=400)
    turned = update(halfway, RollRequest(back=True), a=400, b=300)
    assert [stored_groups(turned.pools[name])[:2] for name in "ab"] == [(2, 1), (1, 2)]


def test_the_closing_update_never_opens_a_roll():
    halfway = update(update(GuardRecord(), gpu=300), RollRequest(), gpu=400)
    with pytest.raises(InputError, match="edited while"):
        update(halfway, RollRequest(close=["gpu"]), emptied=True, gpu=500)
