"""The likeliest failures of a first `up`, and the way back from each, on the real engine."""

from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest

from gpuyard.rehearsal.cluster.kubelet import pod_status
from gpuyard.rehearsal.provider import Rejected
from tests.released import released_stack
from tests.support import consent, instances, up

pytestmark = pytest.mark.bench

KEY = "arn:aws:kms:us-east-2:123456789012:key/"


def statuses(bench):
    return sorted(group.computed["status"] for group in bench.account.store.find("NodeGroup"))


def test_no_capacity_once_fails_one_up_and_passes_the_next(start_bench):
    bench = start_bench(faults=["no-capacity-once"])
    error = up(bench, ok=False).errors[0]
    for part in ("InsufficientInstanceCapacity", "may still launch", "$227.87 an hour", "aws ssm start-session"):
        assert part in error
    assert statuses(bench) == ["ACTIVE", "CREATE_FAILED"]
    up(bench)
    assert (bench.outputs()["validation"]["status"], statuses(bench)) == ("passed", ["ACTIVE", "ACTIVE"])
    assert up(bench).changes == 0


def test_a_failed_group_is_made_again_after_a_refresh_too_and_can_be_emptied(start_bench):
    bench = start_bench(faults=["no-capacity"])
    with patch.object(bench.account.fleet, "_require_join", side_effect=Rejected("NodeCreationFailure", "no join")):
        assert "$0.38 an hour" in up(bench, ok=False).errors[0]
    assert statuses(bench) == ["CREATE_FAILED"], "the CPU pool"

    assert bench.pulumi("refresh").ok
    up(bench, ok=False)
    assert statuses(bench) == ["ACTIVE", "CREATE_FAILED"]
    assert "InsufficientInstanceCapacity" in up(bench, flags=["--refresh"], ok=False).errors[0], "it must ask again"

    # Stock comes back, and the failed group's Auto Scaling group takes it.
    bench.account.fleet.faults.clear()
    bench.account.fleet.scale(*bench.account.store.find("NodeGroup", nodeGroupName="gpu"))
    assert len(instances(bench)) == 2
    up(bench, "pools.gpu.nodes=0", flags=["--refresh"])
    assert (instances(bench), statuses(bench)) == ([], ["ACTIVE", "ACTIVE"])


def test_a_released_block_that_was_suspended_while_it_waited_still_fills(start_bench):
    bench = released_stack(start_bench, "-waiting")
    bench.account.fleet.catch_up(datetime.now(UTC) + timedelta(days=2))
    bench.account.store.region.reservations["cr-000000000000000f1"].start = datetime.now(UTC)
    bench.account.fleet.scale(*bench.account.store.find("NodeGroup", nodeGroupName="gpu"))
    assert instances(bench) == []
    assert "Auto Scaling has suspended its launches" in up(bench).output
    assert bench.outputs()["validation"]["status"] == "passed"


@pytest.mark.long
def test_an_update_that_aws_refused_is_noticed_until_a_refresh_makes_it(start_bench):
    bench = released_stack(start_bench, "")
    account = bench.account
    for kind, settings, noticed in (
        ("NodeGroup", ["pools.gpu.nodes=3"], ["pools.gpu.nodes: Pulumi's state says 3, and EKS has 2."]),
        (
            "Cluster",
            ["cluster.publicCidrs[0]=192.0.2.0/24", "cluster.version=1.37"],
            ["open to 192.0.2.0/24, and it is open to 0.0.0.0/0", "says 1.37, and EKS runs 1.36"],
        ),
    ):
        account.refused_updates = {kind}
        assert "AccessDenied" in up(bench, *settings, ok=False).output
        account.refused_updates = set()
        output = up(bench, ok=False).output
        assert all(part in output for part in [*noticed, "pulumi up --refresh"]), output
        # With no nodes, the new version needs no consent.
        up(bench, "pools.gpu.nodes=0", flags=["--refresh"])
    (cluster,) = account.store.find("Cluster", version="1.37")
    assert (cluster.inputs["vpcConfig"]["publicAccessCidrs"], instances(bench)) == (["192.0.2.0/24"], [])


def test_a_key_can_be_added_to_a_running_stack_but_not_changed(start_bench):
    bench = released_stack(start_bench, "")
    consent(bench, up(bench, f"kmsKeyArn={KEY}first", ok=False))
    up(bench)
    assert (
        bench.kubelet.kube.get("/apis/storage.k8s.io/v1/storageclasses/gp3")["parameters"]["kmsKeyId"] == f"{KEY}first"
    )
    refusal = up(bench, f"kmsKeyArn={KEY}second", ok=False)
    assert ("EKS cannot change that key" in refusal.output, "allowRestart" in refusal.output) == (True, False)


@pytest.mark.promise("GPUs come last")
def test_a_broken_operand_stops_the_update_before_any_gpu_and_an_override_can_be_removed(start_bench):
    settings = ["recipe.mixins[1]=monitoring", "recipe.overrides.kueue.enablePrometheus=true", "validation.nodeWait=5s"]
    bench = start_bench(*(f"gpuyard:{setting}" for setting in settings), stack="eks-b200-training-kueue")
    kubelet, start = bench.kubelet, bench.kubelet._start

    def crash_prometheus(pod, machine):
        if pod["metadata"]["name"] != "prometheus-0":
            return start(pod, machine)
        return kubelet._set_status(pod, pod_status(pod, "Running", {"waiting": {"reason": "CrashLoopBackOff"}}))

    with patch.object(kubelet, "_start", crash_prometheus):
        failure = up(bench, ok=False)
    assert failure.output.count("StatefulSet monitoring/prometheus has 0 of 1 pods ready") <= 2, failure.output
    assert "monitoring/prometheus has 0 of 1" in failure.errors[0]
    assert not bench.account.store.find("NodeGroup", nodeGroupName="gpu")

    kubelet.kube.delete("/api/v1/namespaces/monitoring/pods/prometheus-0")
    bench.run("pulumi", "config", "rm", "--path", "recipe.overrides")
    up(bench, "validation.nodeWait=1m")
    gates = ("TASReplaceNodeOnNodeTaints", "TASFailedNodeReplacementFailFast")
    of_the_mixin = {"controllerManager": {"featureGates": [{"name": name, "enabled": False} for name in gates]}}
    assert bench.kubernetes.releases["kueue-system/kueue"].values == of_the_mixin
