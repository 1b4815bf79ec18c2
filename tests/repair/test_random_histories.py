"""Seeded histories of a busy pool. To replay one, call `play` with the seed that the failure names."""

import random
from datetime import timedelta

import pytest

from gpuyard.repair import planning
from gpuyard.repair.repairer import Repairer
from gpuyard.stacks.eks.fabric import EFA
from gpuyard.validation.health import read_health
from tests.repair.world import MEASURED, World

BUDGET = 1
OTHER_FABRIC = EFA.model_copy(update={"image": "another"})


def events(world, chance):
    """Each with its weight."""
    host = chance.choice(list(world.hosts.values()))

    def some_hosts():
        return chance.sample(list(world.hosts.values()), min(len(world.hosts), chance.randint(1, 2)))

    def start_job():
        host.has_job |= host.takes_work

    def replace():
        world.remove(host)
        world.add(**chance.choice([{}, {"name": host.name}]))

    def register_again():
        del world.hosts[host.name]
        world.look()
        host.uid, host.spec, host.annotations = f"{host.uid}+", {}, {}
        host.is_cordoned_by_owner = host.has_job = False
        world.hosts[host.name] = host
        host.is_known_bad &= host.fault == "gpu-needs-reset"
        assert not host.is_known_bad or world.status().status == "failed"
        world.look()

    def scale():
        world.size = chance.randint(2, 6)
        while len(world.hosts) != world.size:
            world.add() if len(world.hosts) < world.size else world.remove(world.host(-1))
        world.up()

    return {
        "fault": (5, lambda: world.set_fault(host, chance.choice([*MEASURED, "silent", "lost-device"]))),
        "recovery": (
            4,
            lambda: world.set_fault(chance.choice([h for h in world.hosts.values() if h.fault] or [host]), None),
        ),
        "reboot": (1, lambda: world.restart(host)),
        "replacement": (1, replace),
        "registration": (1, register_again),
        "job": (3, start_job),
        "job's end": (1, lambda: setattr(host, "has_job", False)),
        "cordon": (1, lambda: world.cordon(host, lift=host.is_cordoned_by_owner)),
        "scaling": (1, scale),
        "time": (2, lambda: world.wait(minutes=chance.choice([1, 11, 400]))),
        "up": (1, world.up),
        "validate": (2, world.validate),
        "partial run": (2, lambda: world.validate(*some_hosts())),
        "changed flags": (1, lambda: world.validate(*some_hosts(), fabric=OTHER_FABRIC)),
        "watch": (1, world.look),
        "watch --repair": (4, lambda: world.look(BUDGET)),
        "crash": (
            2,
            lambda: world.crashing(chance.randrange(9), chance.choice([world.up, lambda: world.look(BUDGET)])),
        ),
    }


def play(seed):
    chance = random.Random(seed)
    with World(chance.randint(2, 5), holds_untested=chance.random() < 0.3).running() as world:
        world.up()
        story = []
        for _ in range(14):
            possible = events(world, chance)
            story += chance.choices(list(possible), [weight for weight, _ in possible.values()])
            possible[story[-1]][1]()
            assert not world.wrongs, (seed, story)
            bad = [host for host in world.hosts.values() if host.is_known_bad]
            assert not [host for host in bad if host.takes_work], f"a known bad node takes work: {seed, story}"
            assert not bad or world.status().status != "passed", (seed, story)

        for _, _, then in world.touched:
            in_a_day = {instance for _, instance, at in world.touched if then <= at < then + timedelta(days=1)}
            assert len(in_a_day) <= BUDGET, f"over the budget: {seed, story}"

        for host in world.hosts.values():
            world.set_fault(host, None)
            host.has_job = False
            if host.is_cordoned_by_owner:
                world.cordon(host, lift=True)
        for _ in range(2):
            world.wait(hours=7)
            world.look(BUDGET)
        assert not world.wrongs, (seed, story)
        assert all(host.takes_work for host in world.hosts.values()), f"a healthy node is held: {seed, story}"
        assert world.status().status != "failed", (seed, story)


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param(range(150), marks=pytest.mark.promise("No healthy or busy node is touched")),
        *(pytest.param(range(first, first + 1000), marks=pytest.mark.slow) for first in (150, 1150)),
    ],
    ids=str,
)
def test_no_history_harms_a_good_node_lets_a_bad_one_work_or_exceeds_the_budget(seeds):
    for seed in seeds:
        play(seed)


def test_the_histories_notice_a_repair_with_no_fresh_check(monkeypatch):
    monkeypatch.setattr(Repairer, "_test_again", lambda self, _: read_health(self._kube, self._spec).verdict)
    with pytest.raises(AssertionError, match=r"(terminate|reboot) of Host.*fault=None"):
        list(map(play, range(2000)))


def test_the_histories_notice_a_repair_with_no_budget(monkeypatch):
    monkeypatch.setattr(
        "gpuyard.repair.repairer.plan", lambda situation, _: planning.plan(situation, planning.Limits(99))
    )
    with pytest.raises(AssertionError, match="over the budget"):
        list(map(play, range(150)))
