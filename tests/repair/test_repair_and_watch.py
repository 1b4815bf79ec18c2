"""One stack on a full Capacity Block, with faults planted in turn. boto3 talks to the simulated account."""

import json
import random
import threading
import time
from dataclasses import replace
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import patch

import pytest

from gpuyard.kube.client import KubeError
from gpuyard.project.files import Project
from gpuyard.rehearsal.faults import Fault
from gpuyard.repair import repairer
from gpuyard.repair.journal import Journal, read_journal, write_journal
from gpuyard.stacks.eks.node_actions import EksNodeActions
from gpuyard.validation.records.config_maps import read_records, write_record
from tests.benches import bench as start_bench
from tests.support import ROOT, gpuyard, instances, up
from tests.validation.pools import eventually

pytestmark = [pytest.mark.bench, pytest.mark.xdist_group("repair")]
PODS = "/api/v1/namespaces/default/pods"
BLOCK = "cr-000000000000000a1"
SETTINGS = (f"pools.gpu.reservation={BLOCK}", "pools.gpu.nodes=4", "pools.gpu.holdUntested=true")


@pytest.fixture(scope="module")
def stack():
    settings = [f"gpuyard:{item}" for item in (*SETTINGS, "validation.repair=1")]
    with start_bench(Project(ROOT), "eks-b200-training", [Fault.parse("bad-gpu=1")], settings) as bench:
        # So that only a repair that releases the hook gets anywhere.
        bench.account.auto_scaling.delays.hook = 1800
        up(bench)
        bench.repaired_by_up = list(bench.account.auto_scaling.requests)
        yield bench


class Block:
    def __init__(self, bench):
        self.bench, self.kube, self.fleet = bench, bench.kubelet.kube, bench.account.fleet
        self.requests, self.before = bench.account.auto_scaling.requests, instances(bench)

    def name(self, index):
        return self.fleet.gpu_machines[index].name

    def plant(self, faults):
        for index, names in faults.items():
            self.fleet.gpu_machines[index].faults |= set(names.split())
        return self.run("validate")

    def run(self, command, *flags):
        done = gpuyard(command, "--kubeconfig=kubeconfig", "--format=json", *flags)
        return json.loads(done.stdout) | {"exit_code": done.exit_code, "stderr": done.stderr}

    def marks(self, index):
        spec = self.kube.get(f"/api/v1/nodes/{self.name(index)}")["spec"]
        taints = [item["key"] for item in spec.get("taints", []) if item["key"].startswith("gpuyard/")]
        return taints + ["cordon"] * spec.get("unschedulable", False)

    def train(self, name, **where):
        container = {"name": "train", "image": "x", "resources": {"limits": {"nvidia.com/gpu": "8"}}}
        self.kube.create(PODS, {"metadata": {"name": name}, "spec": {"containers": [container], **where}})


@pytest.fixture
def block(stack, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AWS_ENDPOINT_URL", stack.environment["AWS_ENDPOINT_URL"])
    (tmp_path / "kubeconfig").write_text(stack.plane.kubeconfig)
    made = Block(stack)
    made.requests.clear()
    made.kube.delete(PODS, gracePeriodSeconds="0")
    write_journal(made.kube, "gpu", Journal())
    for machine in made.fleet.gpu_machines:
        machine.faults.clear()
    return made


@pytest.mark.slow
def test_an_update_repairs_within_its_budget_and_the_next_changes_nothing(block):
    assert [action for action, _ in block.bench.repaired_by_up] == ["terminate"]
    assert block.bench.outputs()["validation"]["status"] == "passed"
    assert up(block.bench).changes == 0
    block.plant({0: "bad-gpu", 1: "bad-gpu"})
    output = up(block.bench, ok=False).output
    assert block.requests == [("terminate", block.before[0])]
    assert all(said in output for said in ("limit of 1 node", "paid for whether or not")), output
    assert "`pulumi destroy` stops" not in output
    screen = block.bench.run("gpuyard", "status").stdout
    assert screen.startswith("Pool gpu failed")
    assert screen.endswith("Next: gpuyard repair\n")
    for said in (
        "3 of 4 usable",
        "suspect: quarantined",
        "0 of 8",
        "prepaid",
        "Time left",
        f"replace {block.before[0]}",
    ):
        assert said in screen


@pytest.mark.parametrize(
    ("faults", "asked", "status"),
    [
        ("bad-gpu", ["terminate"], "passed"),
        ("slow-node", ["terminate"], "passed"),
        ("gpu-needs-reset", ["reboot"], "passed"),
        ("missing-adapter", ["reboot", "terminate"], "passed"),
        ("bad-gpu same-host", ["terminate"], "failed"),
    ],
)
def test_a_repair_touches_exactly_the_bad_instance(block, tmp_path, faults, asked, status):
    assert block.plant({2: faults})["quarantined"] == [block.name(2)]
    assert ([step["done"] for step in block.run("repair")["actions"]], block.requests) == ([False], [])
    result = block.run("repair", "--yes", "--max=3")
    assert block.requests == [(action, block.before[2]) for action in asked]
    assert (result["validation"]["status"], result["exit_code"]) == (status, int(status == "failed"))
    assert list(tmp_path.glob(f".gpuyard/logs/repair-{block.before[2]}-*/*.log"))
    if status == "failed":
        assert all(said in result["actions"][-1]["why"] for said in ("same host has", "GPU-", block.before[2]))
    assert block.marks(2) == ([] if status == "passed" else ["gpuyard/quarantined", "cordon"])


def test_a_node_that_auto_scaling_terminates_during_its_reboot_counts_as_replaced(block, monkeypatch):
    monkeypatch.setattr(block.bench.account.auto_scaling, "fails_health_check", True)
    block.plant({2: "gpu-needs-reset"})
    result = block.run("repair", "--yes")
    assert [(step["action"], step["done"]) for step in result["actions"]] == [("replace", True)]
    assert block.requests == [("reboot", block.before[2])]
    assert result["validation"]["status"] == "passed"
    (repair,) = read_journal(block.kube, "gpu").repairs
    assert repair.replacement == instances(block.bench)[2]


def test_status_names_a_degraded_group_and_a_scale_down_that_an_extension_did_not_move(block, monkeypatch):
    store = block.bench.account.store
    assert block.run("status")["cloud_notes"] == []
    (group,), reservation = store.find("NodeGroup", nodeGroupName="gpu"), store.region.reservations[BLOCK]
    scale_down = f"{reservation.end:%F}T10:50:00Z"
    monkeypatch.setattr(reservation, "end", reservation.end + timedelta(days=7))
    warned = block.bench.pulumi("preview").output
    assert f"EKS will terminate the pool's nodes at {scale_down}" in warned
    issue = {"code": "Ec2LaunchTemplateVersionMismatch", "message": "The template was changed."}
    with patch.dict(group.computed, status="DEGRADED", health={"issues": [issue]}):
        assert block.run("status")["usable_until"] == scale_down
        screen = gpuyard("status", "--kubeconfig=kubeconfig").stdout
    assert "node group gpu is DEGRADED. Ec2LaunchTemplateVersionMismatch: The template was changed." in screen
    assert f"--start-time {reservation.end:%F}T10:50:00Z" in screen
    monkeypatch.setattr(block.bench.api, "denied", {"ListClusters"})
    assert "not shown" in block.run("status")["cloud_notes"][0]


def test_a_watch_does_not_repair_beside_eks(block):
    record = read_records(block.kube)["gpu"]
    write_record(block.kube, "gpu", replace(record, spec=record.spec.model_copy(update={"repairs_itself": True})))
    refused = gpuyard("watch", "--kubeconfig=kubeconfig", "--once", "--repair")
    write_record(block.kube, "gpu", record)
    assert refused.exit_code == 2
    assert "pool gpu has autoRepair" in refused.stderr


def test_a_fault_on_every_node_replaces_nothing(block):
    block.plant(dict.fromkeys(range(4), "bad-gpu"))
    result = block.run("repair", "--yes", "--max=4")
    assert (result["actions"], result["exit_code"], block.requests) == ([], 1, [])


def test_the_rest_is_measured_without_a_quarantined_node_which_is_let_back_when_it_passes(block):
    block.run("validate")
    time.sleep(1)  # Times are stored to the second, and a simulated run takes less.
    assert block.plant({3: "slow-node"})["usable"] == []
    again = block.run("validate")
    assert (again["status"], len(again["usable"]), block.marks(3)) == ("failed", 3, ["gpuyard/quarantined"])
    block.train("other", nodeName=block.name(0))
    assert block.run("validate", "--node", block.name(3))["exit_code"] == 1
    block.fleet.gpu_machines[3].faults.clear()
    alone = block.run("validate", "--node", block.name(3))
    assert (alone["status"], alone["is_partial"], block.marks(3)) == ("passed", True, [])
    assert block.run("status")["status"] == "pending"


def test_gpu_work_is_evicted_only_with_the_flag(block):
    block.plant({1: "bad-gpu"})
    block.train("mine", nodeName=block.name(1))
    block.train("other", nodeName=block.name(0))
    assert ("default/mine" in block.run("repair", "--yes")["actions"][0]["why"], block.requests) == (True, [])
    result = block.run("repair", "--yes", "--evict")
    assert (result["validation"]["status"], block.marks(1)) == ("pending", [])
    assert [pod["metadata"]["name"] for pod in block.kube.items(PODS)] == ["other"]


def test_an_instance_of_another_group_is_never_touched(block):
    block.plant({1: "bad-gpu"})
    system = next(machine for machine in block.bench.kubelet.machines.values() if not machine.gpus)
    for server, instance, said in (
        (block.kube.server, system.provider_id, "not an instance of this cluster's pool"),
        ("https://other", block.before[1], "has no cluster at https://other"),
    ):
        with pytest.raises(repairer.GpuyardError, match=said):
            EksNodeActions({"region": "us-east-2"}, "gpu", server).group_of(instance.rpartition("/")[2])


@pytest.mark.parametrize(
    ("target", "step"),
    [(repairer, "drain"), (EksNodeActions, "is_leaving"), (EksNodeActions, "terminate"), (EksNodeActions, "advance")],
)
def test_killed_after_any_step_it_resumes_and_terminates_once(block, target, step):
    real = getattr(target, step)

    def die_after(*arguments):
        real(*arguments)
        raise SystemExit(137)

    block.plant({0: "bad-gpu"})
    with patch.object(target, step, die_after):
        assert gpuyard("repair", "--kubeconfig=kubeconfig", "--yes").exit_code == 137
    assert block.run("repair", "--yes")["validation"]["status"] == "passed"
    assert block.requests == [("terminate", block.before[0])]


def test_a_node_that_is_terminated_during_a_job_is_tested_before_it_takes_work(block):
    block.run("validate")
    for index in range(3):
        block.train(f"job-{index}", nodeName=block.name(index))
    block.fleet.terminate(block.before[3])
    block.train("waiting")
    eventually(lambda: block.kube.get(f"{PODS}/waiting")["status"].get("conditions"))
    assert (block.marks(3), block.kube.get(f"{PODS}/waiting")["spec"].get("nodeName")) == (["gpuyard/untested"], None)
    findings = eventually(lambda: block.run("watch", "--once")["findings"])
    assert [(item["kind"], item["node"]) for item in findings] == [("NodePassed", block.name(3))]
    assert eventually(lambda: block.kube.get(f"{PODS}/waiting")["spec"].get("nodeName")) == block.name(3)


def test_two_watches_tell_a_bad_condition_once_and_repair_it_once(block, monkeypatch):
    posted = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(404 if len(posted) == 1 else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    block.run("validate")
    xid = {"type": "AcceleratedHardwareReady", "status": "False", "message": "detected XID-64 <!channel>"}
    status = {"status": {"conditions": [{"type": "Ready", "status": "True"}, xid]}}
    bad = block.name(2)
    block.kube.send("PATCH", f"/api/v1/nodes/{bad}/status", status)
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hook = f"--webhook=http://127.0.0.1:{server.server_port}/hunter2"
        first = block.run("watch", "--once", hook)
        assert (first["exit_code"], block.marks(2), "answered 404" in first["stderr"]) == (
            1,
            ["gpuyard/quarantined"],
            True,
        )
        assert "hunter2" not in first["stderr"]
        command = ["gpuyard", "watch", "--once", "--repair", hook]
        with block.bench.start(command) as one, block.bench.start(command) as other:
            assert (one.wait(), other.wait()) == (0, 0)
        server.shutdown()
    assert ([item["kind"] for item in posted], block.requests) == (
        ["NodeQuarantined", "NodeQuarantined", "NodeReplaced"],  # The first post failed.
        [("terminate", block.before[2])],
    )
    assert all("&lt;!channel&gt;" in item["text"] and "<" not in json.dumps(item) for item in posted)
    assert "NodeQuarantined" in {
        item["reason"] for item in block.kube.items("/api/v1/events", fieldSelector=f"involvedObject.name={bad}")
    }


def test_a_watch_outlasts_an_outage(block):
    with patch(
        "gpuyard.watch.glance.PoolView.glance", side_effect=[KubeError("Unauthorized.", 401), [], KeyboardInterrupt]
    ) as look:
        done = gpuyard("watch", "--kubeconfig=kubeconfig", "--interval=1s")
    assert (done.exit_code, look.call_count, "Unauthorized" in done.stderr) == (130, 3, True)


@pytest.mark.parametrize("seed", range(4))
def test_no_healthy_node_is_touched_and_no_budget_exceeded(block, seed):
    chance = random.Random(seed)
    kinds = ("bad-gpu", "slow-node", "gpu-needs-reset", "half-fabric", "tcp-fallback", "bad-gpu same-host")
    faults, budget = (
        {index: chance.choice(kinds) for index in chance.sample(range(4), chance.randint(1, 3))},
        chance.randint(1, 2),
    )
    block.plant(faults)
    block.run("repair", "--yes", f"--max={budget}")
    touched = {instance for _, instance in block.requests}
    assert touched <= {block.before[index] for index in faults}
    assert 0 < len(touched) <= budget
