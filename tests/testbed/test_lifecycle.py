"""`gpuyard testbed` on the real engine."""

import json
import subprocess
import threading
from datetime import datetime, timedelta
from unittest.mock import patch

import pytest

from gpuyard.processes import kill_tree
from gpuyard.rehearsal.aws.store import Resource
from tests.support import processes_under

pytestmark = pytest.mark.bench

UP = ("up", "eks-b200-training", "--id", "pr-1", "--ttl", "4h")
OURS = {"gpuyard:owner": "gpuyard", "gpuyard:testbed": "pr-1"}


def command(bench, *arguments, status=0):
    done = bench.run("gpuyard", "testbed", *arguments)
    assert done.returncode == status, done.stderr[-3000:]
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout)


def gpus(bench):
    return [machine.name for machine in bench.account.fleet.gpu_machines]


def test_the_deadline_moves_only_on_request_and_expired_gpus_stay_gone(start_bench):
    bench = start_bench()
    first = command(bench, *UP, "--set", "pools.gpu.nodes=3")
    deadline, nodes = datetime.fromisoformat(first["expires_at"]), gpus(bench)
    assert (first["outcome"], first["validation"]["status"], len(nodes)) == ("ready", "passed", 3)

    assert command(bench, *UP[:-1], "9h", "--set", "pools.gpu.nodes=3")["expires_at"] == first["expires_at"]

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

    # The cluster dies behind Pulumi's back, leaving an interface and a volume, and the stack file is ruined.
    store = bench.account.store
    (cluster,), (vpc,) = store.find("Cluster"), store.find("Vpc")
    for item in [*store.find("NodeGroup"), cluster]:
        bench.account.delete(item.kind, item.id, {})
    leaked = {"vpcId": vpc.id, "tags": {"cluster.k8s.amazonaws.com/name": cluster.id}}
    store.resources |= {
        "eni-1": Resource("NetworkInterface", "eni-1", leaked),
        "vol-1": Resource("Volume", "vol-1", {"tags": OURS}),
    }
    (bench.project.stack_folder / "Pulumi.testbed-pr-1.yaml").write_text("config: [")
    down = command(bench, "down", "--id", "pr-1")
    assert {"network interface eni-1", "volume vol-1"} <= set(down["swept"])
    assert (down["left_behind"], store.resources) == ([], {})


@pytest.mark.parametrize(
    ("faults", "outcome", "status"),
    [([], "ready", 5), (["hang"], "gate-failed", 1), (["no-capacity"], "no-capacity", 1)],
)
def test_with_a_command_it_always_tears_down(start_bench, faults, outcome, status):
    bench = start_bench(faults=faults)
    result = command(
        bench, *UP, "--junit", "gate.xml", "--", "sh", "-c", 'grep get-token "$KUBECONFIG" && exit 5', status=status
    )
    assert (result["outcome"], result.get("command_status")) == (outcome, None if faults else 5)
    assert ("exited with status 5" in result["summary"]) == (not faults)
    assert bench.run("pulumi", "stack", "--show-name").stdout.strip() == "eks-b200-training"
    assert (result["teardown"]["ok"], bench.account.store.resources) == (True, {})
    assert ("<failure" in (bench.project.root / "gate.xml").read_text()) == bool(faults)
    logs = list(bench.project.root.glob(".gpuyard/logs/testbed-pr-1/*.log"))
    assert len(logs) == (0 if outcome == "no-capacity" else 2)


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


def test_a_testbed_of_no_gpu_nodes_runs_its_command(start_bench):
    result = command(start_bench(), *UP, "--set", "pools.gpu.nodes=0", "--", "sh", "-c", "exit 5", status=5)
    assert (result["outcome"], result["validation"]["status"], result["teardown"]["ok"]) == ("ready", "skipped", True)
