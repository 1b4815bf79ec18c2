"""Random sequences of jobs, edits, updates, rolls, interruptions and drift, on the real engine.

Without a token for that change, no running node restarts, no job loses its node or its claim, and no bucket is deleted.
No GPU ever lacks its timer. GPUYARD_SEQUENCES=FIRST_SEED:COUNT:STEPS runs other and longer sequences.
"""

import itertools
import json
import os
import random
import re
import time
from collections import defaultdict
from datetime import UTC, datetime

import pytest

from gpuyard.rehearsal.aws.store import Resource
from gpuyard.rehearsal.provider import Unhealthy
from tests.support import break_export, consent, end_job, interrupted_up, start_job

FIRST, COUNT, STEPS = map(int, os.environ.get("GPUYARD_SEQUENCES", "1:3:8").split(":"))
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
STORAGE = {
    "storage.namespace": ["default", "ml"],
    "storage.datasets.web": ["s3://lab/web", "s3://lab/other"],
}
BUCKET = ("storage.checkpoints", "storage.deleteOnDestroy")


def pool_of(group_id):
    return group_id.partition(":")[2].partition("_")[0]


class Operator:
    """Plays a user, and watches the account. It knows only what it typed and what refusals said."""

    def __init__(self, bench, seed):
        self.bench, self.account, self.random = bench, bench.account, random.Random(seed)
        self.sizes, self.settings = {"gpu": 2}, {}
        self.agreed = {}
        """By pool, how many nodes the last refusal that it consented to named."""
        self.agreed_text = ""
        """That refusal."""
        self.kube, self.jobs, self.job_number = bench.kubelet.kube, {}, itertools.count()
        """By namespace and name, each job's pool, node and claim."""
        self.nodes, self.history, self.violations = {}, [], []
        self.is_updating = self.is_rolling = False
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
        fleet = self.account.fleet
        running = defaultdict(set)
        for id in list(fleet.machines):
            running[pool_of(id)] |= {item.name for item in fleet.members(id) if item.gpus}
        return running

    def watch(self, action, resource):
        with self.account.store.lock:
            before, self.nodes = self.nodes, self.machines()
            timed = {group.id for group in self.account.expiring(NEVER)}
            for id in list(self.account.fleet.machines):
                if any(item.gpus for item in self.account.fleet.members(id)) and id not in timed:
                    self.violations.append(f"group {id} has no timer after {action} {resource.kind}")
            if (
                (action, resource.kind) == ("delete", "Bucket")
                and self.is_updating
                and resource.id not in self.agreed_text
            ):
                self.violations.append(f"the bucket {resource.id} was deleted without consent")
            for pool, names in before.items():
                # Idle nodes may go in a scale-in. `check_jobs` sees to the busy ones.
                restarted = min(len(names), self.sizes.get(pool, 0)) - len(names & self.nodes.get(pool, set()))
                if self.is_updating and not self.is_rolling and restarted > 0 and restarted > self.agreed.pop(pool, 0):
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

    def storage_edit(self):
        return self.flip(STORAGE)

    def drop_or_add_bucket(self):
        value = None if self.settings.get(BUCKET[0], True) else True
        return " ".join(self.set(path, value) for path in BUCKET)

    def start_jobs(self):
        """On the oldest nodes, which Auto Scaling would take first."""
        claims = self.kube.items("/api/v1/persistentvolumeclaims")
        claim = next(item["metadata"] for item in claims if "deletionTimestamp" not in item["metadata"])
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": claim["name"]}}
        for group in list(self.account.fleet.machines):
            for machine in self.account.fleet.members(group)[: self.random.randint(1, 2)]:
                if machine.gpus and all(node != machine.name for _, node, _ in self.jobs.values()):
                    name = f"job-{next(self.job_number)}"
                    start_job(self.kube, machine.name, name, claim["namespace"], volumes=[volume])
                    self.jobs[claim["namespace"], name] = pool_of(group), machine.name, claim["name"]
        return f"jobs on {sorted(node for _, node, _ in self.jobs.values())}"

    def end_jobs(self):
        for namespace, name in self.jobs:
            end_job(self.kube, name, namespace)
        self.jobs = {}
        return "jobs end"

    def check_jobs(self):
        fleet = self.account.fleet
        staying = {machine.name for group in list(fleet.machines) for machine in fleet.members(group)}
        for (namespace, name), (pool, node, claim) in list(self.jobs.items()):
            found = self.kube.get(f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/{claim}")
            lost = [f"nodes in pool {pool},"] if node not in staying else []
            lost += [f"the claim {namespace}/{claim}"] if not found or "deletionTimestamp" in found["metadata"] else []
            if self.is_updating:
                self.violations += [
                    f"{name} lost {what} without consent" for what in lost if what not in self.agreed_text
                ]
            if lost:
                end_job(self.kube, name, namespace)
                del self.jobs[namespace, name]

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
        named = re.findall(r"(\d+) of \d+ nodes in pool (\w+)", "\n".join(operation.errors).split("would remove")[0])
        refusal = next((error for error in operation.errors if "allowRestart" in error), "")
        if agree and refusal:
            consent(self.bench, operation)
            self.agreed, self.agreed_text = {pool: int(count) for count, pool in named}, refusal
            return f"agreed to {named}, then {self.random.choice([self.up, self.interrupt])()}"
        if operation.ok and "--target" not in flags:
            self.check_that_the_config_took_effect()
            self.agreed_text = ""
        return f"up {' '.join(flags)}: {'ok' if operation.ok else 'refused' if refusal else operation.errors[:1]}"

    def check_that_the_config_took_effect(self):
        pools = self.bench.outputs()["pools"]
        assert {pool for pool, names in self.machines().items() if names} <= self.sizes.keys(), self.history
        for pool, size in self.sizes.items():
            is_halfway = sum(pool_of(group.id) == pool for group in self.account.store.find("NodeGroup")) > 1
            running = len(self.machines()[pool])
            assert running == size or (is_halfway and running < size), self.history
            if not size:
                continue
            (group,) = self.account.store.find("NodeGroup", nodeGroupName=pools[pool]["node_group"])
            template = group.inputs["launchTemplate"]
            used = self.account.store.get(template["id"]).computed["versions"][int(template["version"]) - 1]
            assert used["blockDeviceMappings"][0]["ebs"]["volumeSize"] == self.settings.get(
                f"pools.{pool}.diskGib", 300
            ), self.history

    def roll(self):
        """Idle nodes may restart, and no job may end, whatever token is in the stack file."""
        edit = self.set("pools.gpu.diskGib", 800 - self.settings.get("pools.gpu.diskGib", 300))
        command = ["gpuyard", "roll", "--yes", "--once", "--allow-unreserved"]
        agreed, self.agreed_text, self.is_rolling = self.agreed_text, "", True
        done = self.updating(lambda: self.bench.run(*command))
        if "give --back" in done.stderr:
            done = self.updating(lambda: self.bench.run(*command, "--back"))
        self.agreed_text, self.is_rolling = agreed, False
        assert not re.search("Traceback|snapshot integrity", done.stderr), (self.history, done.stderr)
        return f"{edit}, roll: {done.returncode} {done.stderr[-200:] if done.returncode in (1, 2) else ''}"

    def agreeing_up(self):
        return self.up(agree=True)

    def up_without_state(self):
        switch = break_export(self.bench)
        operation = self.updating(lambda: self.bench.pulumi("up"))
        switch.unlink()
        assert (operation.ok, operation.steps) == (False, []), self.history
        return "up without state: refused"

    def refreshing_up(self):
        return self.up("--refresh")

    def targeted_up(self):
        # The rehearsal's engine corrupts its state when a --target skips the creation of a dependency.
        timers = {
            json.loads(item.inputs["target"]["input"])["NodegroupName"] for item in self.account.store.find("Schedule")
        }
        return self.up("--target", "**gpu*-nodes") if timers >= self.sizes.keys() else self.up()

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
        self.check_jobs()
        self.is_updating, self.nodes = True, self.machines()
        try:
            return run()
        finally:
            self.check_jobs()
            self.is_updating = False

    def shuffled(self, *moves):
        """Each move once before any comes again, so that a short sequence still has them all."""
        while True:
            yield from self.random.sample(moves, len(moves))

    def play(self, steps):
        changes = self.shuffled(
            *(self.edit, self.harmless_edit, self.scale, self.scale, self.add_or_remove_pool, self.drift),
            *(self.storage_edit, self.drop_or_add_bucket, self.end_jobs),
        )
        updates = self.shuffled(
            self.up,
            self.agreeing_up,
            self.agreeing_up,
            self.refreshing_up,
            self.targeted_up,
            self.interrupt,
            self.refresh,
            self.up_without_state,
            self.roll,
        )
        self.history += [self.start_jobs(), self.roll()] if self.random.random() < 0.7 else []
        for _ in range(steps):
            self.history += [self.start_jobs()] if self.random.random() < 0.7 else []
            self.history += [next(changes)() for _ in range(self.random.randint(1, 2))]
            self.history.append(next(updates)())
            assert not self.violations, self.history


@pytest.mark.bench
@pytest.mark.long
@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_nothing_is_lost_without_consent_and_no_gpu_lacks_its_timer(start_bench, seed):
    role = RESTARTING["iam.roles.node"][1]
    storage = ["gpuyard:storage.datasets.web=s3://lab/web", *(f"gpuyard:{path}=true" for path in BUCKET)]
    bench = start_bench("gpuyard:expiry.at=2099-01-01T00:00:00Z", f"gpuyard:iam.roles.node={role}", *storage)
    operator = Operator(bench, seed)
    operator.set("iam.roles.node", None)
    assert operator.up() == "up : ok"
    operator.play(STEPS)
    assert bench.pulumi("destroy").ok
    print(*operator.history, sep="\n")
    assert (operator.violations, bench.account.fleet.gpu_machines) == ([], []), operator.history
