"""Random sequences of edits, updates, interruptions and drift, on the real engine.

Two things hold after every change in the account: no running node restarts without a token for that change, and no
GPU lacks its timer. GPUYARD_SEQUENCES=FIRST_SEED:COUNT:STEPS runs other and longer sequences.
"""

import json
import os
import random
import re
import time
from collections import Counter
from datetime import UTC, datetime

import pytest

from gpuyard.rehearsal.aws.store import Resource
from gpuyard.rehearsal.provider import Unhealthy
from tests.support import consent, interrupted_up

FIRST, COUNT, STEPS = map(int, os.environ.get("GPUYARD_SEQUENCES", "1:1:7").split(":"))
NEVER = datetime(2100, 1, 1, tzinfo=UTC)
RESTARTING = {
    "pools.{pool}.diskGib": [300, 500],
    "pools.{pool}.spot": [False, True],
    "pools.{pool}.image": ["1.36.1-20261201", "1.36.2-20261220"],
    "iam.roles.node": [None, "arn:aws:iam::123456789012:role/theirs"],
}
HARMLESS = {
    "tags.team": ["a", "b"],
    "pools.{pool}.labels.team": ["a", "b"],
    "expiry.at": ["2099-01-01T00:00:00Z", "2099-02-01T00:00:00Z"],
    "validation.minBusbw": [350, 900],
}


class Operator:
    """Plays a user, and watches the account. It knows only what it typed and what refusals said."""

    def __init__(self, bench, seed):
        self.bench, self.account, self.random = bench, bench.account, random.Random(seed)
        self.sizes, self.settings = {"gpu": 2}, {}
        self.agreed = {}
        """By pool, how many nodes the last refusal that it consented to named."""
        self.nodes, self.history, self.violations = {}, [], []
        self.is_updating = False
        self.account.observers.append(self.watch)
        create = self.account.create

        def with_slow_timers(kind, inputs):
            """Otherwise a timer would usually come first by luck."""
            if kind.endswith(":Schedule"):
                time.sleep(3)
                self.watch("waiting for", Resource("Schedule", "", inputs))
            return create(kind, inputs)

        self.account.create = with_slow_timers

    def machines(self):
        running = {id.partition(":")[2]: machines for id, machines in list(self.account.fleet.machines.items())}
        return {pool: {item.name for item in machines if item.gpus} for pool, machines in running.items()}

    def watch(self, action, resource):
        with self.account.store.lock:
            before, self.nodes = self.nodes, self.machines()
            for pool, names in self.nodes.items():
                if names and not any(group.id.endswith(f":{pool}") for group in self.account.expiring(NEVER)):
                    self.violations.append(f"pool {pool} has no timer after {action} {resource.kind}")
            for pool, names in before.items():
                # Scaling in and removing a pool need no consent.
                restarted = min(len(names), self.sizes.get(pool, 0)) - len(names & self.nodes.get(pool, set()))
                if self.is_updating and restarted > 0 and restarted > self.agreed.pop(pool, 0):
                    self.violations.append(f"{restarted} nodes of {pool} restarted without consent")

    def set(self, path, value):
        self.settings[path] = value
        if value is None:
            self.bench.run("pulumi", "config", "rm", "--path", path)
        else:
            self.bench.configure([f"gpuyard:{path}={json.dumps(value).strip(chr(34))}"])
        return f"{path}={value}"

    def flip(self, table):
        template = self.random.choice(sorted(table))
        path, (first, second) = template.format(pool=self.random.choice(sorted(self.sizes))), table[template]
        return self.set(path, second if self.settings.get(path, first) == first else first)

    def edit(self):
        return self.flip(RESTARTING)

    def harmless_edit(self):
        return self.flip(HARMLESS)

    def scale(self):
        pool = self.random.choice(sorted(self.sizes))
        self.sizes[pool] = self.random.choice([size for size in (0, 2, 3) if size != self.sizes[pool]])
        return self.set(f"pools.{pool}.nodes", self.sizes[pool])

    def add_or_remove_pool(self):
        if self.sizes.pop("spare", None) is None:
            self.sizes["spare"] = 2
            return self.set("pools.spare.nodes", 2)
        self.settings = {path: value for path, value in self.settings.items() if "spare" not in path}
        return self.set("pools.spare", None)

    def drift(self):
        group = self.account.store.resources.get(f"{self.account.store.find('Cluster')[0].id}:gpu")
        if group:
            try:
                self.account.update(
                    "", group.id, group.inputs | {"releaseVersion": f"1.36.7-2026120{self.random.randrange(9)}"}
                )
            except Unhealthy as error:
                return error.reason
        return "image"

    def up(self, *flags, agree=False):
        operation = self.updating(lambda: self.bench.pulumi("up", *flags))
        assert not re.search("Traceback|snapshot integrity", operation.output), (self.history, operation.errors)
        named = re.findall(r"(\d+) of \d+ nodes in pool (\w+)", "\n".join(operation.errors))
        if agree and named:
            consent(self.bench, operation)
            self.agreed = {pool: int(count) for count, pool in named}
            return f"agreed to {named}, then {self.random.choice([self.up, self.interrupt])()}"
        if operation.ok and "--target" not in flags:
            self.check_that_the_config_took_effect()
        return f"up {' '.join(flags)}: {'ok' if operation.ok else 'refused' if named else operation.errors[:1]}"

    def check_that_the_config_took_effect(self):
        assert +Counter({pool: len(names) for pool, names in self.machines().items()}) == +Counter(self.sizes), (
            self.history
        )
        for pool in filter(self.sizes.get, self.sizes):
            (group,) = self.account.store.find("NodeGroup", nodeGroupName=pool)
            template = group.inputs["launchTemplate"]
            used = self.account.store.get(template["id"]).computed["versions"][int(template["version"]) - 1]
            assert used["blockDeviceMappings"][0]["ebs"]["volumeSize"] == self.settings.get(
                f"pools.{pool}.diskGib", 300
            ), self.history

    def agreeing_up(self):
        return self.up(agree=True)

    def refreshing_up(self):
        return self.up("--refresh")

    def targeted_up(self):
        # The rehearsal's engine corrupts its state when a --target skips the creation of a dependency.
        timers = {
            json.loads(item.inputs["target"]["input"])["NodegroupName"] for item in self.account.store.find("Schedule")
        }
        return self.up("--target", "**gpu-nodes") if timers >= self.sizes.keys() else self.up()

    def refresh(self):
        return f"refresh: {self.bench.pulumi('refresh').ok}"

    def interrupt(self):
        changes = iter(range(self.random.randrange(3), -99, -1))
        was_interrupted = self.updating(lambda: interrupted_up(self.bench, lambda *_: next(changes) == 0))
        self.forget_half_replaced()
        return f"interrupted: {was_interrupted}"

    def forget_half_replaced(self):
        """The rehearsal's engine is older than 3.131, and would corrupt its state over one. See troubleshooting.md."""
        state = json.loads(self.bench.run("pulumi", "stack", "export").stdout)
        resources = state["deployment"]["resources"]
        if gone := {item["urn"] for item in resources if item.get("pendingReplacement")}:
            resources[:] = [item for item in resources if item["urn"] not in gone]
            for item in resources:
                for urns in (item.get("dependencies"), *item.get("propertyDependencies", {}).values()):
                    if urns:
                        urns[:] = [urn for urn in urns if urn not in gone]
            (file := self.bench.folder / "mended.json").write_text(json.dumps(state))
            assert self.bench.run("pulumi", "stack", "import", f"--file={file}").returncode == 0

    def updating(self, run):
        self.is_updating, self.nodes = True, self.machines()
        try:
            return run()
        finally:
            self.is_updating = False

    def shuffled(self, *moves):
        """Each move once before any comes again, so that a short sequence still has them all."""
        while True:
            yield from self.random.sample(moves, len(moves))

    def play(self, steps):
        changes = self.shuffled(
            self.edit, self.edit, self.harmless_edit, self.scale, self.add_or_remove_pool, self.drift
        )
        updates = self.shuffled(
            self.up,
            self.agreeing_up,
            self.agreeing_up,
            self.refreshing_up,
            self.targeted_up,
            self.interrupt,
            self.refresh,
        )
        for _ in range(steps):
            self.history += [next(changes)() for _ in range(self.random.randint(1, 2))]
            self.history.append(next(updates)())
            assert not self.violations, self.history


@pytest.mark.bench
@pytest.mark.long
@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_no_node_restarts_without_consent_and_no_gpu_lacks_its_timer(start_bench, seed):
    role = RESTARTING["iam.roles.node"][1]
    bench = start_bench("gpuyard:expiry.at=2099-01-01T00:00:00Z", f"gpuyard:iam.roles.node={role}")
    operator = Operator(bench, seed)
    operator.set("iam.roles.node", None)
    assert operator.up() == "up : ok"
    operator.play(STEPS)
    assert bench.pulumi("destroy").ok
    print(*operator.history, sep="\n")
    assert (operator.violations, bench.account.fleet.gpu_machines) == ([], []), operator.history
