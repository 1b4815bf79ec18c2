"""Rolls on a full Capacity Block with a job running, on the real engine and control plane."""

import json
import subprocess
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from gpuyard.kube.client import Kube
from gpuyard.project.state import Deployment
from gpuyard.roll.roller import Pace, Roller
from gpuyard.stacks.eks.account.scaling_group import ScalingGroup
from gpuyard.stacks.eks.node_actions import EksNodeActions
from tests.released import released_stack
from tests.roll.rolls import (
    BLOCK,
    IMAGE,
    NEVER,
    NEXT_BLOCK,
    assert_settled,
    busy_block,
    closed,
    groups,
    roll,
    sizes,
    undo,
)
from tests.support import consent, end_job, instances, jobs, start_job, up
from tests.validation.pools import eventually

pytestmark = [pytest.mark.bench, pytest.mark.long]


@pytest.mark.promise("A roll ends no job")
def test_a_new_image_waits_for_the_job_and_a_plain_update_halfway_moves_nothing(start_bench):
    bench = busy_block(start_bench)
    kube, (busy, *idle) = bench.kubelet.kube, groups(bench)["gpu"]
    assert "gpuyard roll --stack eks-b200-training\n" in up(bench, f"pools.gpu.image={IMAGE}", ok=False).output
    plan = bench.run("gpuyard", "roll").stdout
    assert f"Idle now: {', '.join(idle)}" in plan
    assert f"Would wait for default/train, on {busy}" in plan
    assert sizes(bench) == {"gpu": 3}

    halfway = roll(bench, "--yes", "--once", code=3)
    assert halfway["waiting"] == [{"node": busy, "for": ["default/train"]}]
    assert (groups(bench), closed(bench)) == ({"gpu": [busy], "gpu_2": halfway["moved"]}, [busy])
    assert len(list(bench.account.expiring(NEVER))) == 2
    assert "2 new nodes passed, 1 old node left. It waits for default/train" in bench.run("gpuyard", "status").stdout

    running = instances(bench)
    up(bench, "tags.team=ml", flags=["--refresh"])
    assert (instances(bench), jobs(kube), closed(bench)) == (running, ["train"], [busy])

    end_job(kube)
    start_job(kube, halfway["moved"][0], "next")
    assert len(roll(bench, "--yes", code=0)["moved"]) == 3
    assert_settled(bench, "gpu_2")
    assert jobs(kube) == ["next"]
    assert {machine.os_image for machine in bench.account.fleet.gpu_machines} == {f"Amazon Linux 2023 {IMAGE}"}

    undo(bench, "pools.gpu.image")
    assert "If the checkout is old" in roll(bench, "--yes", "--once", code=2)["stderr"]


def test_a_bad_image_costs_one_node_and_rolls_back(start_bench):
    bench = busy_block(start_bench)
    bench.account.fleet.faults_of_image[IMAGE] = {"tcp-fallback"}
    bench.configure([f"gpuyard:pools.gpu.image={IMAGE}"])
    before = groups(bench)["gpu"]
    for _ in range(2):
        assert "has stopped" in roll(bench, "--yes", "--batch=3", code=1)["stderr"]
        assert (sizes(bench), closed(bench)) == ({"gpu": 2, "gpu_2": 1}, groups(bench)["gpu_2"])
    assert "Undo it first" in roll(bench, "--yes", "--back", code=2)["stderr"]

    # The way back is to the old group's own image, whatever AWS has released since.
    bench.account.store.region.image_release += 100
    undo(bench, "pools.gpu.image")
    assert "give --back" in roll(bench, "--yes", "--once", code=2)["stderr"]
    roll(bench, "--yes", "--back", code=0)
    assert_settled(bench, "gpu")
    assert (len(set(before) & set(groups(bench)["gpu"])), jobs(bench.kubelet.kube)) == (2, ["train"])
    assert {machine.os_image[-8:] for machine in bench.account.fleet.gpu_machines} == {"20261201"}


def test_a_new_version_upgrades_the_cluster_first_and_survives_a_kill(start_bench):
    bench = busy_block(start_bench, nodes=2)
    bench.configure(["gpuyard:cluster.version=1.37"])
    with bench.start(["gpuyard", "roll", "--yes"], stderr=subprocess.DEVNULL):
        eventually(lambda: bench.account.auto_scaling.requests, 120)
        others = [item for item in bench.account.store.find("NodeGroup") if item.inputs["nodeGroupName"] != "gpu"]
        assert {item.inputs["version"] for item in [*bench.account.store.find("Cluster"), *others]} == {"1.37"}
    # The dead run's leases would expire in a minute.
    bench.kubelet.kube.delete("/apis/coordination.k8s.io/v1/namespaces/gpuyard/leases")
    roll(bench, "--yes", "--once", code=3)
    assert (sizes(bench), jobs(bench.kubelet.kube)) == ({"gpu": 1, "gpu_2": 1}, ["train"])

    undo(bench, "cluster.version")
    assert "cannot be undone" in roll(bench, "--yes", "--back", code=2)["stderr"]
    bench.configure(["gpuyard:cluster.version=1.37"])
    end_job(bench.kubelet.kube)
    assert roll(bench, "--yes", code=0)["validation"]["status"] == "passed"
    assert_settled(bench, "gpu_2", 2)
    assert len(bench.account.auto_scaling.requests) == 2


def test_the_next_block_fills_at_its_start_and_no_job_spans_the_two_zones(start_bench):
    bench = busy_block(start_bench)
    old, now, blocks = groups(bench)["gpu"], datetime.now(UTC), bench.account.store.region.reservations
    blocks[BLOCK].end = now + timedelta(hours=20)
    assert "aws ec2 describe-capacity-block-offerings --instance-type p6" in bench.run("gpuyard", "status").stdout
    assert "Run `gpuyard roll`" in up(bench, f"pools.gpu.reservation={NEXT_BLOCK}", ok=False).output
    assert "waiting for the reservation to start" in roll(bench, "--yes", "--once", code=3)["stderr"]

    # Close to the start, an update must not drop the schedule.
    start, blocks[NEXT_BLOCK].start = blocks[NEXT_BLOCK].start, now + timedelta(hours=1)
    up(bench)
    assert (groups(bench), closed(bench)) == ({"gpu": old, "gpu_2": []}, [])
    blocks[NEXT_BLOCK].start = now
    bench.account.fire_timers(start)
    assert closed(bench) == groups(bench)["gpu_2"] != []
    up(bench)
    assert sizes(bench) == {"gpu": 3, "gpu_2": 3}

    roll(bench, "--yes", "--once", code=3)
    assert (groups(bench)["gpu"], closed(bench), jobs(bench.kubelet.kube)) == (old[:1], old[:1], ["train"])
    end_job(bench.kubelet.kube)
    assert roll(bench, "--yes", code=0)["validation"]["status"] == "passed"
    assert_settled(bench, "gpu_2")


def test_halfway_a_pool_can_be_repaired_shrunk_restarted_and_stopped(start_bench):
    bench = busy_block(start_bench)
    bench.configure(["gpuyard:pools.gpu.diskGib=500"])
    roll(bench, "--yes", "--once", code=3)
    bench.kubelet.machines[groups(bench)["gpu_2"][0]].faults.add("bad-gpu")
    assert bench.run("gpuyard", "validate", "--node", groups(bench)["gpu_2"][0]).returncode == 1
    assert "Replaced" in bench.run("gpuyard", "repair", "--yes").stdout
    up(bench, "pools.gpu.nodes=2")
    assert (sizes(bench), jobs(bench.kubelet.kube)) == ({"gpu": 1, "gpu_2": 1}, ["train"])

    refusal = up(bench, "pools.gpu.diskGib=600", ok=False)
    assert "2 of 2 nodes in pool gpu" in refusal.output
    consent(bench, refusal)
    assert "halfway through another roll" in roll(bench, "--yes", code=2)["stderr"]
    bench.account.auto_scaling.delays.hook = 0.5
    up(bench)
    assert_settled(bench, "gpu_2", 2)

    end_job(bench.kubelet.kube)
    start_job(bench.kubelet.kube, groups(bench)["gpu_2"][0], "next")
    bench.configure(["gpuyard:pools.gpu.diskGib=700"])
    roll(bench, "--yes", "--once", code=3)
    consent(bench, up(bench, "pools.gpu.nodes=0", ok=False))
    up(bench)
    assert (list(sizes(bench).values()), instances(bench)) == ([0], [])


def test_a_released_slurm_stack_rolls_with_no_earlier_step_and_is_destroyed_halfway(start_bench):
    bench = released_stack(start_bench, "-slurm", "0.2.0")
    kube, (busy, _) = bench.kubelet.kube, groups(bench)["gpu"]
    for node in groups(bench)["gpu"]:
        kube.send("PATCH", f"/api/v1/nodes/{node}", {"metadata": {"labels": {"gpuyard/slurm": "worker"}}})
    bench.kubelet.slurm_jobs.add(busy)
    operator = bench.kubernetes.releases["gpu-operator/gpu-operator"].values
    bench.configure(["gpuyard:pools.gpu.diskGib=500"])
    assert "give --allow-unreserved" in roll(bench, "--yes", code=2)["stderr"]
    (moved,) = roll(bench, "--yes", "--once", "--allow-unreserved", code=3)["moved"]
    workers = "/api/v1/namespaces/slurm/pods"
    eventually(lambda: {busy, moved} <= {pod["spec"].get("nodeName") for pod in kube.items(workers)})
    assert bench.kubernetes.releases["gpu-operator/gpu-operator"].values == operator, "the driver would restart"

    assert bench.pulumi("destroy").ok
    assert not bench.account.store.resources


class Killed(BaseException):
    pass


def test_a_roll_that_is_killed_after_each_step_goes_on(start_bench, monkeypatch, tmp_path):
    bench = busy_block(start_bench)
    kube, (busy, *idle) = bench.kubelet.kube, groups(bench)["gpu"]
    for node in idle:
        start_job(kube, node, f"on-{idle.index(node)}")
    bench.configure([f"gpuyard:pools.gpu.image={IMAGE}"])
    roll(bench, "--yes", "--once", code=3)
    assert (len(closed(bench)), sizes(bench)) == (1, {"gpu": 3, "gpu_2": 0})
    end_job(kube, "on-0"), end_job(kube, "on-1")

    spec = Deployment(json.loads(bench.run("pulumi", "stack", "export").stdout)["deployment"]).specs["gpu"]
    monkeypatch.setenv("AWS_ENDPOINT_URL", bench.environment["AWS_ENDPOINT_URL"])
    steps, own = [], Kube(bench.plane.kubeconfig)

    def die_after(owner, name, is_step=lambda *_: True):
        real = getattr(owner, name)

        def dying(*arguments, **options):
            result = real(*arguments, **options)
            if is_step(*arguments):
                steps.append(name)
                raise Killed
            return result

        monkeypatch.setattr(owner, name, dying)

    die_after(EksNodeActions, "remove"), die_after(EksNodeActions, "grow"), die_after(ScalingGroup, "release_hook")
    die_after(own, "send", lambda method, path, *_: method == "PATCH" and path.startswith("/api/v1/nodes/"))
    for _ in range(40):
        with suppress(Killed):
            assert Roller(own, spec, Pace(), print, log_folder=tmp_path).advance().kind == "await-people"
            break
        assert len(set(closed(bench)) & set(groups(bench)["gpu"])) <= 1
    assert set(steps) == {"remove", "grow", "release_hook", "send"}
    assert (groups(bench)["gpu"], closed(bench), jobs(kube)) == ([busy], [busy], ["train"])
    assert (sizes(bench)["gpu_2"], len(bench.account.auto_scaling.requests)) == (2, 2)


def test_a_bad_image_shows_with_no_idle_partner_and_a_disruption_budget_holds_up_only_its_node(start_bench):
    bench = busy_block(start_bench)
    kube, (busy, protected, _) = bench.kubelet.kube, groups(bench)["gpu"]
    bench.account.fleet.faults_of_image[IMAGE] = {"tcp-fallback"}
    labels, spec = {"app": "cache"}, {"nodeName": protected, "containers": [{"name": "cache", "image": "x"}]}
    cache = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}}
    kube.create("/apis/apps/v1/namespaces/default/replicasets", {"metadata": {"name": "cache"}, "spec": cache})
    budget = {"metadata": {"name": "cache"}, "spec": {"minAvailable": 1, "selector": cache["selector"]}}
    kube.create("/apis/policy/v1/namespaces/default/poddisruptionbudgets", budget)
    bench.configure([f"gpuyard:pools.gpu.image={IMAGE}"])
    bench.account.auto_scaling.requests = Hooked(lambda: start_job(kube, protected, "late"))
    assert "has stopped" in roll(bench, "--yes", "--once", code=1)["stderr"]
    assert groups(bench)["gpu"] == [busy, protected]


class Hooked(list):
    def __init__(self, after_append):
        self.after_append = after_append

    def append(self, item):
        super().append(item)
        self.after_append()
