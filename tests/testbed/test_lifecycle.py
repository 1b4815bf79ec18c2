"""`gpuyard testbed` on the real engine."""

import json
import subprocess
import threading
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest

from gpuyard.rehearsal.aws.store import Resource
from gpuyard.support.processes import kill_tree
from tests.support import processes_under
from tests.testbed.runs import UP, assert_torn_down, command, gpus, read_until, running, stacks

pytestmark = [pytest.mark.bench, pytest.mark.long]
OURS = {"gpuyard:owner": "gpuyard", "gpuyard:testbed": "pr-1"}
RESERVATION = "cr-000000000000000d1"
THREE = ("--set", "pools.gpu.nodes=3")


def test_a_testbed_from_its_wait_for_slots_to_its_teardown(start_bench, monkeypatch):
    """The steps share one testbed, since building it and taking it down are the slow parts."""
    bench = start_bench(f"gpuyard:pools.gpu.reservation={RESERVATION}")
    first = a_full_reservation_builds_nothing_until_it_has_room(bench, monkeypatch)
    a_refused_run_tears_down_nothing(bench)
    the_deadline_moves_only_on_request_and_expired_gpus_stay_gone(bench, first)
    down_clears_a_killed_run_a_dead_cluster_and_what_aws_added(bench)


def a_full_reservation_builds_nothing_until_it_has_room(bench, monkeypatch):
    fleet, made = bench.account.fleet, []
    ours, theirs = fleet.in_reservation, [3]
    monkeypatch.setattr(fleet, "in_reservation", lambda id: ours(id) + theirs[0])
    bench.account.observers.append(lambda _, item: made.append(item))

    refused = command(bench, *UP, "--wait", "1s", "--", "true", status=1)
    assert (refused["outcome"], made, stacks(bench)) == ("no-capacity", [], ["eks-b200-training"])
    assert f"{RESERVATION} has 1 of its 4 slots free for this testbed, which needs 2" in refused["summary"]

    with running(bench, *UP, *THREE, "--wait", "1h") as waiting:
        read_until(waiting, "Waiting for slots")
        assert made == []
        freed, theirs[0] = datetime.now(UTC).replace(microsecond=0), 1
        result = json.loads(waiting.communicate()[0])
    assert (waiting.returncode, result["outcome"], result["validation"]["status"]) == (0, "ready", "passed")
    assert len(gpus(bench)) == 3
    assert datetime.fromisoformat(result["expires_at"]) >= freed + timedelta(hours=4), "waiting uses up no TTL"

    # The reservation is now full, and three of its slots are this testbed's.
    assert command(bench, *UP[:3], "pr-2", status=1)["outcome"] == "no-capacity"
    assert "has 3 of its 4" in command(bench, *UP, "--set", "pools.gpu.nodes=4", status=1)["summary"]
    return result


def a_refused_run_tears_down_nothing(bench):
    nodes, resources = gpus(bench), set(bench.account.store.resources)
    for flags, status, said in (
        ((*THREE, "--owner", "b"), 2, "belongs to gpuyard, not to b"),
        ((*THREE, "--set", "pools.gpu.diskGib=500"), 2, "would restart GPU nodes"),
        (("--set", "pools.gpu.nodes=4"), 1, "slots free"),
    ):
        refused = command(bench, *UP, *flags, "--", "true", status=status)
        assert said in refused["summary"]
        assert "teardown" not in refused
    down = bench.run("gpuyard", "testbed", "down", "--id", "pr-1", "--owner", "b")
    assert down.returncode == 2
    assert "belongs to gpuyard, not to b" in down.stderr
    assert (gpus(bench), set(bench.account.store.resources)) == (nodes, resources)


def the_deadline_moves_only_on_request_and_expired_gpus_stay_gone(bench, first):
    deadline, nodes = datetime.fromisoformat(first["expires_at"]), gpus(bench)
    assert command(bench, *UP[:-1], "9h", *THREE)["expires_at"] == first["expires_at"]

    later = command(bench, "extend", "--id", "pr-1", "--by", "2h")["expires_at"]
    assert datetime.fromisoformat(later) == deadline + timedelta(hours=2)
    bench.account.fire_timers(deadline + timedelta(hours=1))
    assert gpus(bench) == nodes, "extending restarts nothing, and the old timer is gone"
    assert [row["expires_at"] for row in command(bench, "list", "--format", "json")["testbeds"]] == [later]

    (pool,) = bench.account.store.find("NodeGroup", nodeGroupName="gpu")
    with patch.dict(pool.inputs["tags"], {"gpuyard:stack": "testbed-pr-2"}):
        bench.account.fire_timers(deadline + timedelta(hours=2))
    assert gpus(bench) == nodes, "another stack's group of the same name is out of the timer's reach"

    bench.account.fire_timers(deadline + timedelta(hours=2))
    assert gpus(bench) == []
    # To make that much time pass, the deadline in state is moved back.
    for state in bench.folder.glob("state/**/stacks/**/testbed-pr-1.json"):
        state.write_text(state.read_text().replace(later, "2020-01-01T00:00:00Z"))
    assert (command(bench, *UP, status=2)["outcome"], gpus(bench)) == ("bad-config", [])

    assert command(bench, "extend", "--id", "pr-1", "--ttl", "2h")["outcome"] == "ready"
    assert len(gpus(bench)) == 3, "the refused update's config must not be the one that comes back"


def down_clears_a_killed_run_a_dead_cluster_and_what_aws_added(bench):
    with running(bench, *UP, *THREE, "--", "sh", "-c", "echo COMMAND BEGAN; read line") as killed:
        read_until(killed, "COMMAND BEGAN")
        kill_tree(killed.pid)
    assert command(bench, *UP, status=1)["outcome"] == "locked"

    # The cluster dies behind Pulumi's back, leaving an interface and a volume, and the stack file is ruined.
    store = bench.account.store
    (cluster,), (vpc,) = store.find("Cluster"), store.find("Vpc")
    for item in [*store.find("NodeGroup"), cluster]:
        bench.account.delete(item.kind, item.id, {})
    leaked = {"vpcId": vpc.id, "tags": {"cluster.k8s.amazonaws.com/name": cluster.id}}
    added, subnet = {"vpcId": vpc.id, "tags": {"GuardDutyManaged": "true"}}, store.find("Subnet")[0]
    group, endpoint = "sg-0000000000000000d", "vpce-1"
    store.resources |= {
        group: Resource("SecurityGroup", group, added),
        endpoint: Resource("VpcEndpoint", endpoint, {**added, "subnetIds": [subnet.id], "securityGroupIds": [group]}),
        "eni-1": Resource("NetworkInterface", "eni-1", leaked),
        "vol-1": Resource("Volume", "vol-1", {"tags": OURS}),
    }
    (bench.project.stack_folder / "Pulumi.testbed-pr-1.yaml").write_text("config: [")
    down = command(bench, "down", "--id", "pr-1")
    assert {"network interface eni-1", "volume vol-1"} <= set(down["swept"])
    assert {f"security group {group}", f"vpc endpoint {endpoint}"} <= set(down["swept"])
    assert (down["left_behind"], store.resources, stacks(bench)) == ([], {}, ["eks-b200-training"])


@pytest.mark.parametrize(("fault", "outcome", "logs"), [("hang", "gate-failed", 2), ("no-capacity", "no-capacity", 0)])
def test_a_failure_skips_the_command_and_still_tears_down(start_bench, fault, outcome, logs):
    bench = start_bench(faults=[fault])
    result = command(bench, *UP, "--junit", "gate.xml", "--", "sh", "-c", "exit 5", status=1)
    assert (result["outcome"], result.get("command_status")) == (outcome, None)
    assert "exited with status 5" not in result["summary"]
    assert_torn_down(bench, result, failed=True, logs=logs)


@pytest.mark.parametrize("last", ["NatGateway", "Schedule", "NodeGroup gpu"])
def test_a_killed_run_never_has_gpus_without_a_timer_and_down_leaves_nothing(start_bench, last):
    bench = start_bench()
    store, unguarded, killed = bench.account.store, [], threading.Event()

    def watch(action, resource):
        name = f"{resource.kind} {resource.inputs.get('nodeGroupName', '')}".strip()
        if any(group.id.endswith(":gpu") for group in store.find("NodeGroup")) and not store.find("Schedule"):
            unguarded.append((action, name))
        # AWS has made the resource, and Pulumi never hears of it.
        if (action, name) == ("create", last):
            kill_tree(runner.pid)
            killed.set()

    bench.account.observers.append(watch)
    with bench.start(["gpuyard", "testbed", *UP], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as runner:
        runner.wait()
    assert killed.wait(10)
    if last == "Schedule":
        assert command(bench, *UP, "--", "true", status=1)["outcome"] == "locked"
        assert store.find("Cluster"), "a locked testbed may be another run's, so it is not torn down"
    down = command(bench, "down", "--id", "pr-1")
    assert (unguarded, down["left_behind"], store.resources, gpus(bench)) == ([], [], {}, [])


def test_a_cancelled_run_tears_down_and_still_reports(start_bench):
    bench = start_bench()
    bench.account.observers.append(lambda action, item: (action, item.kind) == ("create", "Vpc") and runner.terminate())
    with bench.start(["gpuyard", "testbed", *UP, "--", "true"], stdout=subprocess.PIPE) as runner:
        result = json.loads(runner.communicate()[0])
    assert (runner.returncode, result["outcome"], result["teardown"]["ok"]) == (130, "interrupted", True)
    assert (bench.account.store.resources, processes_under(bench.project.root)) == ({}, [])


def test_down_fails_when_it_cannot_prove_that_nothing_is_left(start_bench):
    bench = start_bench()
    assert command(bench, *UP, "--set", "pools.gpu.nodes=x", status=2)["outcome"] == "bad-config"
    assert command(bench, "list", "--format", "json") == {"testbeds": []}
    bench.run("pulumi", "stack", "init", "testbed-pr-1")
    (state,) = bench.folder.glob("state/**/stacks/**/testbed-pr-1.json")
    state.write_text("")
    bench.account.store.resources["vol-1"] = Resource("Volume", "vol-1", {"tags": OURS})
    down = command(bench, "down", "eks-b200-training", "--id", "pr-1", status=1)
    assert ("state cannot be read" in down["errors"][0], down["swept"]) == (True, ["volume vol-1"])
    state.unlink()
    bench.api.denied.add("DescribeVolumes")
    assert (
        "Could not list every volume"
        in command(bench, "down", "eks-b200-training", "--id", "pr-1", status=1)["errors"][0]
    )


def test_a_testbed_of_no_gpu_nodes_runs_its_command_and_tears_down_though_it_fails(start_bench):
    bench = start_bench()
    result = command(bench, *UP, "--set", "pools.gpu.nodes=0", "--", "sh", "-c", "exit 5", status=5)
    assert (result["outcome"], result["validation"]["status"], result["teardown"]["ok"]) == ("ready", "skipped", True)
    assert (result["command_status"], "exited with status 5" in result["summary"]) == (5, True)
    assert bench.account.store.resources == {}


def test_a_live_testbed_of_another_backend_is_touched_only_by_a_named_owner(start_bench):
    bench = start_bench()
    tags = OURS | {"gpuyard:expires-at": "2099-01-01T00:00:00Z"}
    bench.account.store.resources["vol-1"] = Resource("Volume", "vol-1", {"tags": tags})
    down = ("down", "eks-b200-training", "--id", "pr-1")
    for arguments in (down, UP):
        done = bench.run("gpuyard", "testbed", *arguments)
        assert (done.returncode, "may be somebody else's" in done.stderr) == (2, True)
    assert command(bench, *down, "--owner", "gpuyard")["swept"] == ["volume vol-1"]
