"""Drift, targeted updates, interruptions and failed gates restart no node and leak no GPU, on the real engine."""

from datetime import UTC, datetime

import boto3
import pytest

from tests.released import released_stack
from tests.support import consent, instances, interrupted_up, up

pytestmark = [pytest.mark.bench, pytest.mark.long]


def test_drift_a_target_and_an_interrupted_scale_in_restart_nothing(start_bench):
    bench = released_stack(start_bench, "")
    (cluster,) = bench.account.store.find("Cluster")
    eks = boto3.client("eks", "us-east-2", endpoint_url=bench.environment["AWS_ENDPOINT_URL"])
    eks.update_nodegroup_version(clusterName=cluster.id, nodegroupName="gpu", releaseVersion="1.36.2-20261220")
    cluster.inputs["encryptionConfig"] = {"provider": {"keyArn": "by-hand"}, "resources": ["secrets"]}
    running = instances(bench)

    drifted = up(bench, flags=["--refresh"])
    assert (instances(bench), "runs the image 1.36.2-20261220" in drifted.output) == (running, True)

    targeted = up(bench, "pools.gpu.diskGib=500", flags=["--target", "**gpu-nodes"], ok=False)
    assert ("2 of 2 nodes in pool gpu" in targeted.output, instances(bench)) == (True, running)

    bench.api.denied = {"TerminateInstanceInAutoScalingGroup"}
    up(bench, "pools.gpu.diskGib=300", "pools.gpu.nodes=0", ok=False)
    bench.api.denied = set()
    assert instances(bench) == running
    refusal = up(bench, "pools.gpu.nodes=2", "pools.gpu.diskGib=500", ok=False)
    assert ("2 of 2 nodes in pool gpu" in refusal.output, instances(bench)) == (True, running)

    # An agreed restart that is interrupted must still happen.
    consent(bench, refusal)
    assert interrupted_up(bench, lambda action, resource: resource.kind == "LaunchTemplate")
    up(bench)
    assert (len(instances(bench)), set(instances(bench)) & set(running)) == (2, set())


def test_a_pool_that_is_removed_while_a_gate_fails_keeps_its_timer_its_cost_and_its_guard(start_bench):
    bench = start_bench("gpuyard:expiry.at=2099-01-01T00:00:00Z", "gpuyard:pools.spare.nodes=4")
    up(bench)
    bench.run("pulumi", "config", "rm", "--path", "pools.spare")
    failure = up(bench, "validation.minBusbw=900", ok=False)
    assert ("$683.60 an hour" in failure.output, "includes pool spare" in failure.output) == (True, True)
    assert bench.outputs()["pools"]["spare"]["nodes"] == 4

    refusal = up(bench, "pools.spare.nodes=4", "pools.spare.diskGib=500", ok=False)
    assert "4 of 4 nodes in pool spare" in refusal.output

    bench.account.fire_timers(datetime(2099, 1, 1, tzinfo=UTC))
    assert instances(bench) == []
    bench.run("pulumi", "config", "rm", "--path", "pools.spare")
    up(bench, "validation.minBusbw=350")
    assert (list(bench.outputs()["pools"]), len(instances(bench))) == (["gpu"], 2)


def test_drift_on_gke_restarts_nothing(start_bench):
    bench = released_stack(start_bench, "-gke")
    nodes = set(bench.kubelet.machines)
    bench.google.resources.find("NodePool", name="gpu")[0]["nodeConfig"]["diskSizeGb"] = 800
    bench.google.resources.find("Cluster")[0]["nodeLocations"] = ["us-central1-a", "us-central1-b"]
    up(bench, "pools.gpu.labels.team=ml", flags=["--refresh"])
    assert set(bench.kubelet.machines) == nodes
    assert bench.google.resources.find("NodePool", name="gpu")[0]["nodeConfig"]["labels"]["team"] == "ml"
