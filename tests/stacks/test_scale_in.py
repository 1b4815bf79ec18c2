"""A pool shrinks while jobs run on it, on the real engine. The simulated Auto Scaling would take the oldest nodes."""

import re
import shlex
import threading
from contextlib import contextmanager

import boto3
import pytest

from gpuyard.validation.nodes.quarantine import marks_patch, try_patch
from tests.released import released_stack
from tests.support import break_export, consent, end_job, instances, jobs, start_job, up
from tests.validation.pools import eventually

pytestmark = [pytest.mark.bench, pytest.mark.long]


def names(bench):
    return [machine.name for machine in bench.account.fleet.gpu_machines]


def terminated(bench):
    return [instance for action, instance in bench.account.auto_scaling.requests if action == "terminate"]


def cordoned(bench):
    return [
        node["metadata"]["name"]
        for node in bench.kubelet.kube.items("/api/v1/nodes")
        if "unschedulable" in node["spec"]
    ]


@contextmanager
def when_auto_scaling_is_read(bench, action):
    """Only the scale-in asks through the API, so this is after the program's look and before the first cordon."""
    scaling, answer = bench.account.auto_scaling, bench.account.auto_scaling.answer

    def answer_late(operation, given):
        if operation == "DescribeAutoScalingGroups":
            action()
        return answer(operation, given)

    scaling.answer = answer_late
    try:
        yield
    finally:
        del scaling.answer


@pytest.mark.promise("No job ends without consent")
def test_quarantined_and_idle_nodes_go_first_and_a_busy_one_only_with_consent(start_bench):
    bench = start_bench("gpuyard:pools.gpu.nodes=5")
    bench.account.auto_scaling.delays.hook = 1800
    up(bench)
    kube, nodes, ids = bench.kubelet.kube, names(bench), instances(bench)
    start_job(kube, nodes[0], "first", limits={})  # A job's launcher holds no GPU.
    start_job(kube, nodes[1], "second", limits={"nvidia.com/mig-1g.23gb": "1"})
    suspect = kube.get(f"/api/v1/nodes/{nodes[4]}")
    assert try_patch(kube, suspect, marks_patch(suspect, ["quarantine"]))

    bench.configure(["gpuyard:pools.gpu.nodes=4"])
    assert bench.pulumi("preview").ok
    assert "cannot shrink under this --target" in up(bench, flags=["--target", "**gpu-nodes"], ok=False).output
    assert (names(bench), cordoned(bench)) == (nodes, [])
    up(bench)
    assert names(bench) == nodes[:4]

    # EKS refuses the new size, after the nodes have gone. The rerun must not take two more.
    bench.account.refused_updates.add("NodeGroup")
    up(bench, "pools.gpu.nodes=2", ok=False)
    bench.account.refused_updates.clear()
    up(bench, flags=["--refresh"])
    assert (names(bench), jobs(kube), terminated(bench)) == (nodes[:2], ["first", "second"], [ids[4], *ids[2:4]])

    refusal = up(bench, "pools.gpu.nodes=1", ok=False)
    assert "2 of the pool's nodes are busy, with default/first, default/second." in refusal.output
    assert (refusal.steps, names(bench)) == ([], nodes[:2])
    consent(bench, refusal)
    end_job(kube, "second")
    start_job(kube, nodes[1], "third")
    bench.account.auto_scaling.delays.hook = 0.5
    up(bench)
    assert len(jobs(kube)) == len(names(bench)) == 1


def test_a_job_that_arrives_during_the_update_keeps_its_node(start_bench):
    bench = released_stack(start_bench, "", "0.2.0")
    up(bench, "pools.spare.nodes=1")
    kube, (first, second, spare) = bench.kubelet.kube, names(bench)
    start_job(kube, first, "old")

    # It lands as the cordon does, too late for the scale-in's first look.
    def arrive_with_the_cordon():
        eventually(lambda: second in cordoned(bench))
        start_job(kube, second, "new")

    threading.Thread(target=arrive_with_the_cordon, daemon=True).start()
    failure = up(bench, "pools.gpu.nodes=1", ok=False)
    assert "A job has arrived since this update began: default/new" in failure.output
    assert (jobs(kube), cordoned(bench), terminated(bench)) == (["new", "old"], [], [])

    # Pulumi deletes a removed pool last, long after the program found it idle.
    bench.run("pulumi", "config", "rm", "--path", "pools.spare")
    with when_auto_scaling_is_read(bench, lambda: start_job(kube, spare, "late")):
        assert "default/late" in up(bench, "pools.gpu.nodes=2", flags=["--continue-on-error"], ok=False).output
    assert jobs(kube) == ["late", "new", "old"]
    refusal = up(bench, ok=False)
    assert "1 of 1 nodes in pool spare, because of pools.spare" in refusal.output
    consent(bench, refusal)
    up(bench)
    assert (names(bench), jobs(kube)) == ([first, second], ["new", "old"])
    assert bench.pulumi("preview").steps == []


@pytest.mark.parametrize("suffix", ["", "-supplied"])
def test_a_cluster_that_does_not_answer_counts_as_busy_and_the_token_still_works(start_bench, suffix):
    bench = released_stack(start_bench, suffix)
    for token in (bench.folder / "tokens").iterdir():
        token.write_text(token.read_text().replace(bench.plane.token, "revoked"))
    refusal = up(bench, "pools.gpu.nodes=0", ok=False)
    assert "could not be asked for its jobs, so it counts as busy" in refusal.output
    assert len(names(bench)) == 2
    consent(bench, refusal)
    bench.pulumi("up")
    eventually(lambda: not names(bench))


def test_a_pool_that_was_grown_in_the_console_shrinks_back_unless_auto_scaling_hides_it(start_bench, monkeypatch):
    bench = released_stack(start_bench, "", "0.2.0")
    scaling, (group,) = bench.account.auto_scaling, bench.account.store.find("NodeGroup", nodeGroupName="gpu")
    scaling.delays.eks_catches_up, answer, before = 1800, scaling.answer, names(bench)
    group.inputs["scalingConfig"] = dict.fromkeys(("minSize", "desiredSize", "maxSize"), 3)
    bench.account.fleet.scale(group, 3)
    for number, node in enumerate(before):
        start_job(bench.kubelet.kube, node, f"job-{number}")

    with monkeypatch.context() as context:
        hidden = {"DescribeAutoScalingGroups": {"AutoScalingGroups": []}}
        context.setattr(scaling, "answer", lambda operation, given: hidden.get(operation) or answer(operation, given))
        assert "Auto Scaling does not list" in up(bench, ok=False).output
    assert len(names(bench)) == 3
    up(bench)
    eventually(lambda: names(bench) == before)


def test_a_token_covers_only_its_own_loss_and_only_this_life_of_the_stack(start_bench):
    bench = start_bench("gpuyard:storage.checkpoints=true", "gpuyard:storage.deleteOnDestroy=true")
    up(bench)
    kube, (first, second) = bench.kubelet.kube, names(bench)
    start_job(kube, first, "old")
    refusal = up(bench, "pools.gpu.nodes=0", ok=False)
    bench.run("pulumi", "config", "rm", "storage")
    consent(bench, up(bench, "pools.gpu.nodes=1", ok=False))
    with when_auto_scaling_is_read(bench, lambda: start_job(kube, second, "new")):
        assert "A job has arrived" in up(bench, ok=False).output
    assert jobs(kube) == ["new", "old"]

    assert bench.pulumi("destroy").ok
    end_job(kube, "old"), end_job(kube, "new")
    up(bench, "pools.gpu.nodes=2")
    start_job(kube, names(bench)[0], "next")
    again = up(bench, "pools.gpu.nodes=0", ok=False)
    assert len(set(re.findall(r"restart-[0-9a-f]{12}", refusal.output + again.output))) == 2


def test_on_gke_one_busy_node_needs_consent(start_bench):
    bench = released_stack(start_bench, "-gke", "0.2.0")
    node = next(machine.name for machine in bench.kubelet.machines.values() if machine.gpus)
    start_job(bench.kubelet.kube, node)
    assert "busy, with default/train" in up(bench, "pools.gpu.nodes=1", ok=False).output
    end_job(bench.kubelet.kube)
    up(bench)
    assert sum(bool(machine.gpus) for machine in bench.kubelet.machines.values()) == 1


@pytest.mark.promise("When we cannot tell, we do not destroy")
def test_with_no_state_to_read_nothing_is_touched_and_the_gpus_can_still_be_stopped(start_bench):
    bench = released_stack(start_bench, "", "0.2.0")
    (cluster,) = bench.account.store.find("Cluster")
    eks = boto3.client("eks", "us-east-2", endpoint_url=bench.environment["AWS_ENDPOINT_URL"])
    eks.update_nodegroup_version(clusterName=cluster.id, nodegroupName="gpu", releaseVersion="1.36.2-20261220")
    assert bench.pulumi("refresh").ok
    running = instances(bench)
    break_export(bench)

    refusal = up(bench, ok=False)
    assert "backend timed out" in refusal.output
    assert (refusal.steps, instances(bench)) == ([], running)
    (command,) = {line for line in refusal.output.splitlines() if "update-nodegroup-config" in line}
    assert bench.run(*shlex.split(command)).returncode == 0
    assert instances(bench) == []
    assert bench.pulumi("destroy").ok
    assert not bench.account.store.resources
