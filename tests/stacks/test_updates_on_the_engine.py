"""What mocks cannot show: diffs, resource options and state, over several updates."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import consent, instances, up

pytestmark = [pytest.mark.bench, pytest.mark.long]

REMADE = ["delete-replaced", "replace", "create-replacement"]

BLOCK, NEXT_BLOCK, ON_DEMAND = (f"cr-000000000000000{end}" for end in ("a1", "f1", "d1"))


def touched(operation, kind):
    return [op for op, urn in operation.steps if f":{kind}::gpu-" in urn]


@pytest.mark.promise("Passed means measured")
def test_the_verdict_stays_true(start_bench):
    bench = start_bench()

    def status():
        return bench.outputs()["validation"]["status"], bench.kubelet.tests_run

    up(bench)
    assert status() == ("passed", 1)

    up(bench, "validation.minBusbw=900", ok=False)
    assert status() == ("failed", 2), "the outputs must not show the older pass"
    up(bench, ok=False)
    assert status() == ("failed", 3)
    bench.run("pulumi", "config", "rm", "--path", "validation.minBusbw")
    up(bench)
    assert status() == ("passed", 4), "the config is back, but the last verdict was a failure"

    bench.account.fleet.terminate(instances(bench)[0])
    stale = bench.run("gpuyard", "status", "--format", "json")
    assert (stale.returncode, json.loads(stale.stdout)["reasons"][0]["code"]) == (3, "stale")

    container = {"name": "train", "image": "x", "resources": {"limits": {"nvidia.com/gpu": "8"}}}
    pod = {
        "metadata": {"name": "train"},
        "spec": {"nodeName": bench.account.fleet.gpu_machines[1].name, "containers": [container]},
    }
    bench.kubelet.kube.create("/api/v1/namespaces/default/pods", pod)
    up(bench)
    assert status() == ("busy", 5), "the idle replacement is tested alone"
    assert bench.kubelet.kube.get("/api/v1/namespaces/default/pods/train")["status"]["phase"] == "Running"

    bench.kubelet.kube.delete("/api/v1/namespaces/default/pods/train", gracePeriodSeconds="0")
    up(bench)
    assert status() == ("passed", 6)


@pytest.mark.promise("No node restarts without consent")
def test_nothing_restarts_without_consent(start_bench):
    bench = start_bench(f"gpuyard:pools.gpu.reservation={ON_DEMAND}", stack="eks-b200-ubuntu-training")
    up(bench, "pools.gpu.nodes=3")
    original = instances(bench)

    bench.account.store.region.image_release += 7
    assert bench.pulumi("preview").steps == [], "a new image and reordered zones must change nothing"

    harmless = up(
        bench, "tags.team=ml", "pools.gpu.labels.team=ml", "expiry.at=2099-01-01T00:00:00Z", "pools.gpu.nodes=4"
    )
    assert (instances(bench)[:3], len(instances(bench)), touched(harmless, "LaunchTemplate")) == (original, 4, [])
    original = instances(bench)

    refusal = up(bench, "pools.gpu.diskGib=500", "recipe.overrides.gpu-operator.driver.version=580.1.2", ok=False)
    assert "4 of 4 nodes in pool gpu, because of " in refusal.output
    assert all(cause in refusal.output for cause in ("pools.gpu.diskGib", "recipe.overrides.gpu-operator.driver"))
    assert (refusal.steps, instances(bench)) == ([], original)

    consent(bench, refusal)
    rolled = up(bench)
    assert touched(rolled, "NodeGroup") == REMADE, "in a full reservation, this works only by terminating first"
    assert not set(instances(bench)) & set(original)
    assert bench.outputs()["pools"]["gpu"]["image"].endswith("20261201")


def test_life_on_capacity_blocks(start_bench):
    bench = start_bench()
    bench.run("pulumi", "config", "rm", "--path", "pools.gpu.nodes")
    up(bench, f"pools.gpu.reservation={BLOCK}")
    cluster, original = bench.outputs()["cluster"]["name"], instances(bench)
    assert len(original) == 4

    bench.configure(["gpuyard:tags.team=ml", "gpuyard:pools.gpu.diskGib=500"])
    refusal = bench.pulumi("preview")
    consent(bench, refusal)
    assert touched(up(bench), "NodeGroup") == REMADE
    assert len(set(instances(bench)) - set(original)) == 4

    up(bench, "pools.gpu.nodes=0")
    up(bench, f"pools.gpu.reservation={NEXT_BLOCK}", "pools.gpu.nodes=4")
    outputs = bench.outputs()
    assert (outputs["validation"]["status"], outputs["pools"]["gpu"]["zone"], instances(bench)) == (
        "pending",
        "use2-az3",
        [],
    )
    assert outputs["cluster"]["name"] == cluster

    store = bench.account.store
    assert touched(up(bench), "NodeGroup") == [], "an update during the wait changes nothing"
    # However long the wait, no launch has failed, so nothing is suspended.
    bench.account.fleet.catch_up(store.region.reservations[NEXT_BLOCK].start - timedelta(seconds=1))
    start, store.region.reservations[NEXT_BLOCK].start = store.region.reservations[NEXT_BLOCK].start, datetime.now(UTC)
    bench.account.fire_timers(start + timedelta(days=1))
    arrived = instances(bench)
    assert len(arrived) == 4, "the nodes must arrive with no update"
    assert touched(up(bench), "NodeGroup") == ["update"]
    assert (bench.outputs()["validation"]["status"], instances(bench)) == ("passed", arrived)

    store.region.reservations[NEXT_BLOCK].end = datetime.now(UTC)
    assert bench.pulumi("destroy").ok, "an expired block must not stop a destroy"
    assert not store.resources


def test_a_fifth_pools_gate_does_not_queue_behind_four_others(start_bench, monkeypatch):
    bench, waiting = (
        start_bench("gpuyard:validation.timeout=90s", *(f"gpuyard:pools.{name}.nodes=1" for name in "abcd")),
        {},
    )
    run_test = bench.kubelet._run_test

    def once_all_have_begun(pods):
        waiting[pods[0]["metadata"]["labels"]["gpuyard/pool"]] = True
        if len(waiting) == 5:
            run_test(pods)

    monkeypatch.setattr(bench.kubelet, "_run_test", once_all_have_begun)
    up(bench)
    assert {pool["status"] for pool in bench.outputs()["validation"]["pools"].values()} == {"passed"}
