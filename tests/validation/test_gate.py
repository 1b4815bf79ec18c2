"""The gate against a real API server, controllers and scheduler. The nodes and their figures are simulated."""

import base64
import json
import signal
import subprocess
import sys
import threading

import pytest

from gpuyard.kube.client import Kube
from gpuyard.rehearsal.cluster.kubelet import pod_status
from gpuyard.stacks.eks.fabric import EFA
from gpuyard.validation.gate import validate
from gpuyard.validation.model.spec import ExpectedResource, Threshold
from gpuyard.validation.model.verdict import Reason
from gpuyard.validation.records.config_maps import read_records
from tests.support import codes, gpuyard_process
from tests.validation.pools import PODS, TEST_POD, command_line, eventually

pytestmark = pytest.mark.bench


def test_a_healthy_pool_costs_one_round_and_runs_every_check(pool):
    checks = ["operator-health", "gpu-operator-version", "expected-resources", "platform-health", "gpu-operator-health"]
    verdict = pool.add(4).validate(
        checks=[*checks, "check-nvidia-smi", "nccl-all-reduce-bw", "dra-support"],
        constraints={
            "Deployment.gpu-operator.version": ">= v25.10.0",
            "OS.sysctl./proc/sys/kernel/osrelease": ">= 6.8",
            "ttft": "<= 9",
        },
        platform_namespaces=["gpu-operator"],
        expected_resources=[
            ExpectedResource(kind="DaemonSet", namespace="kube-system", name="efa-aws-efa-k8s-device-plugin")
        ],
    )
    assert (verdict.status, verdict.rounds, verdict.fabric_measured, verdict.busbw) == ("passed", 1, True, 376)
    assert [check.name for check in verdict.checks if check.status != "passed"] == ["dra-support", "ttft"]
    assert [warning.code for warning in verdict.warnings] == ["checks-not-run"]
    assert verdict.suggested_constraint is None, "a simulated figure supports nothing"
    assert len(list(pool.folder.glob("*/*.log"))) == 4


@pytest.mark.parametrize(
    ("fault", "code", "rounds"),
    [
        ("slow-node", "low-bandwidth", 1),
        ("wrong-values", "wrong-values", 1),
        ("hang", "hang", 4),
        ("gpudirect-off", "gpudirect-off", 1),
        ("missing-adapter", "missing-adapter", 1),
        ("tcp-fallback", "tcp-fallback", 1),
        ("fabric-manager", "fabric-manager", 1),
        ("missing-gpu", "missing-gpu", 0),
    ],
)
def test_a_faulty_node_is_named_with_its_cause(pool, fault, code, rounds):
    verdict = pool.add(2).add(faults=[fault]).add().settle().validate(node_wait_seconds=60 if rounds else 1)
    name = pool.machines[2].name
    assert (verdict.status, codes(verdict)[0], verdict.suspects, verdict.rounds) == ("failed", code, [name], rounds)
    assert verdict.suspect_details[0].replace_command == f"replace i-{name}"


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"faults": ["tcp-fallback"]}, "tcp-fallback"),
        ({"fabric_is_open": lambda: False}, "security-group"),
        ({"fabric_devices": 7}, "fabric-devices"),
    ],
)
def test_a_fault_common_to_all_blames_no_node(pool, fields, code):
    verdict = pool.add(4, **fields).settle().validate(node_wait_seconds=1 if code == "fabric-devices" else 60)
    assert (codes(verdict)[0], verdict.suspects) == (code, [])
    assert "common-fault" in codes(verdict)


@pytest.mark.parametrize(("configured", "code"), [(4, "missing-node"), (2, "extra-node")])
def test_the_gate_never_sizes_itself_to_what_it_finds(pool, configured, code):
    verdict = pool.add(3).settle().validate(nodes=configured, node_wait_seconds=1)
    assert (verdict.status, codes(verdict), verdict.rounds) == ("failed", [code], 0)
    assert {check.status for check in verdict.checks} == {"not-run"}


def test_it_pulls_the_image_while_it_waits_for_every_node(pool):
    first, said, verdicts = pool.add().settle().machines[0].name, [], []
    spec = pool.spec(nodes=2, checks=["gpu-operator-health"])
    gate = threading.Thread(target=lambda: verdicts.append(validate(pool.kube, spec, said.append, pool.folder)))
    gate.start()

    def set_ready(status):
        pool.kube.send(
            "PATCH", f"/api/v1/nodes/{first}/status", {"status": {"conditions": [{"type": "Ready", "status": status}]}}
        )

    (puller,) = eventually(lambda: pool.kube.items(PODS, labelSelector=f"gpuyard/pool={pool.name}"))
    assert (puller["spec"]["containers"][0]["image"], puller["spec"]["containers"][0]["resources"]) == (EFA.image, {})
    set_ready("False")
    eventually(lambda: said and said[-1].startswith("0 of 2"))
    pool.add().settle()
    eventually(lambda: said[-1].startswith("1 of 2"))
    assert gate.is_alive()
    set_ready("True")
    gate.join()
    assert verdicts[0].status == "passed"


def test_a_failed_check_stops_the_gate_before_it_takes_a_gpu(pool):
    constraints = {"Deployment.gpu-operator.version": ">= v27.0.0"}
    verdict = (
        pool.add(2).settle().validate(checks=["gpu-operator-version"], constraints=constraints, node_wait_seconds=1)
    )
    assert (codes(verdict), verdict.rounds) == (["check-failed"], 0)
    assert "v26.7.0, which does not meet >= v27.0.0" in verdict.reasons[0].message


@pytest.mark.parametrize(("nodes", "threshold"), [(1, Threshold(busbw=350, source="a test")), (3, None)])
def test_single_node_and_inference_pools_pass_without_the_fabric(pool, nodes, threshold):
    verdict = pool.add(nodes).validate(threshold=threshold, checks=[])
    assert (verdict.status, verdict.fabric_measured, verdict.rounds) == ("passed", False, 1)


def test_an_in_node_run_names_its_own_node(pool):
    verdict = pool.add(2).add(faults=["wrong-values"]).validate(threshold=None, checks=[])
    assert (codes(verdict), verdict.suspects) == (["wrong-values"], [pool.machines[2].name])


def test_busy_leaves_a_current_pass_standing_but_not_one_for_another_threshold(pool):
    passed = pool.add(2).validate()
    container = {"name": "train", "image": "x", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    job = {"metadata": {"name": pool.name}, "spec": {"nodeName": pool.machines[1].name, "containers": [container]}}
    pool.kube.create("/api/v1/namespaces/default/pods", job)
    again = validate(pool.kube, pool.spec(), log_folder=pool.folder)
    assert (again.status, read_records(pool.kube)[pool.name].verdict) == ("busy", passed)
    pool.validate(threshold=Threshold(busbw=900, source="a test"))
    assert read_records(pool.kube)[pool.name].verdict.status == "busy"


def test_gpus_in_use_mean_busy_and_nothing_is_evicted(pool):
    container = {"name": "train", "image": "x", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    job = {"metadata": {"name": "train"}, "spec": {"nodeName": pool.add(2).machines[1].name, "containers": [container]}}
    pool.kube.create("/api/v1/namespaces/default/pods", job)
    verdict = pool.validate()
    assert (verdict.status, verdict.rounds, verdict.exit_code) == ("busy", 0, 3)
    assert "default/train" in verdict.reasons[0].message
    assert "deletionTimestamp" not in pool.kube.get("/api/v1/namespaces/default/pods/train")["metadata"]


@pytest.mark.parametrize(
    ("status", "code"),
    [
        (
            pod_status(TEST_POD, "Pending", {"waiting": {"reason": "ImagePullBackOff", "message": "no such tag"}}),
            "image-pull",
        ),
        (pod_status(TEST_POD, "Failed", {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}), "oom"),
        ({"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "no healthy devices"}, "pod-failed"),
    ],
)
def test_pods_that_never_run_are_explained(pool, status, code):
    pool.kubelet.test_pod_status = status
    verdict = pool.add(4).settle().validate(node_wait_seconds=1)
    assert (codes(verdict)[0], verdict.suspects, verdict.pairs) == (code, [], [])
    assert verdict.reasons[0].remedy


def test_a_peer_that_never_starts_is_named_but_not_blamed(pool, monkeypatch):
    gave_up = pod_status(TEST_POD, "Failed", {"terminated": {"exitCode": 1, "reason": "Error"}})
    pulling = pod_status(TEST_POD, "Pending", {"waiting": {"reason": "ContainerCreating"}})
    last = pool.add(4).settle().machines[-1].name

    def run_test(pods):
        for pod in pods if len(pods) == 4 else []:
            pool.kubelet._set_status(pod, pulling if pod["spec"]["nodeName"] == last else gave_up)

    monkeypatch.setattr(pool.kubelet, "_run_test", run_test)
    verdict = pool.validate(node_wait_seconds=1)
    assert (codes(verdict), verdict.suspects, verdict.pairs) == (["deadline"], [], [])
    assert last in verdict.reasons[0].message


def test_an_unschedulable_pod_is_explained(pool):
    pool.add(2).settle()
    pool.kube.send(
        "PATCH", f"/api/v1/nodes/{pool.machines[0].name}", {"spec": {"taints": [{"key": "x", "effect": "NoSchedule"}]}}
    )
    verdict = pool.validate(node_wait_seconds=1)
    assert codes(verdict) == ["unschedulable"]
    assert "untolerated taint" in verdict.reasons[0].message


def test_a_pod_that_admission_refuses_is_explained(pool):
    def enforce(level):
        pool.kube.send(
            "PATCH",
            "/api/v1/namespaces/gpuyard",
            {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}},
        )

    enforce("baseline")
    try:
        verdict = pool.add(2).settle().validate(node_wait_seconds=1)
    finally:
        enforce("privileged")
    assert codes(verdict) == ["admission-refused"]
    assert "IPC_LOCK" in verdict.reasons[0].message


def test_a_test_that_never_ends_is_stopped_at_the_deadline(pool):
    pool.kubelet.test_pod_status = pod_status(TEST_POD, "Running", {"running": {}})
    verdict = pool.add(2).settle().validate(timeout_seconds=5)
    assert (verdict.status, codes(verdict)[0], verdict.suspects) == ("failed", "hang", [])
    assert verdict.logs


def test_a_pass_goes_stale_when_what_it_measured_changes(pool):
    passed = pool.add(2).validate()
    assert pool.standing() == pool.standing(timeout_seconds=9) == passed
    for change in (
        {"threshold": Threshold(busbw=351, source="a test")},
        {"fabric": EFA.model_copy(update={"image": "other"})},
        {"platform_digest": "other"},
    ):
        assert (pool.standing(**change).status, codes(pool.standing(**change))) == ("pending", ["stale"])
    path = f"/api/v1/nodes/{pool.machines[0].name}/status"
    for patch, said in (
        ({"status": {"nodeInfo": {"bootID": "rebooted"}}}, "another boot"),
        ({"status": {"nodeInfo": {"osImage": "newer"}}}, "another image"),
        ({"metadata": {"labels": {"nvidia.com/cuda.driver-version.full": "595"}}}, "another driver"),
        ({"status": {"allocatable": {"nvidia.com/gpu": "7"}}}, "7 of 8"),
    ):
        pool.kube.send("PATCH", path, patch)
        assert said in pool.standing().reasons[0].message


@pytest.mark.parametrize("status", ["pending", "skipped"])
def test_an_older_pass_does_not_outlive_a_run_that_measured_nothing(pool, status):
    pool.add().validate()
    pool.validate(**{status: Reason(code="why", message="why")})
    assert (pool.standing().status, pool.standing().busbw) == (status, None)


def test_an_unreachable_cluster_is_a_failed_verdict(pool):
    config = json.loads(pool.kube.kubeconfig)
    config["clusters"][0]["cluster"]["server"] = "https://127.0.0.1:1"
    verdict = validate(Kube(json.dumps(config), patient=False), pool.spec(nodes=2))
    assert (verdict.status, codes(verdict), verdict.warnings[0].code) == ("failed", ["cluster-error"], "not-recorded")


def test_validate_and_status_work_on_any_kubeconfig(pool):
    cluster, described = (
        command_line(pool.add(2)),
        ["--selector", f"pool={pool.name}", "--nodes", 2, "--min-busbw", 350],
    )
    first = gpuyard_process(
        "validate", *cluster, *described, "--format", "json", "--junit", "report.xml", cwd=pool.folder
    )
    assert (first.returncode, json.loads(first.stdout)["busbw"]) == (0, 675), first.stderr
    assert "all-reduce across 2 nodes" in first.stderr
    assert 'failures="0"' in (pool.folder / "report.xml").read_text()
    assert gpuyard_process("status", *cluster, cwd=pool.folder).returncode == 0
    pool.kubelet.remove(pool.machines[0].name)
    stale = gpuyard_process("status", *cluster, cwd=pool.folder)
    assert (stale.returncode, "is gone" in stale.stdout) == (3, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_gate_frees_the_gpus_and_leaves_no_pass(pool, number):
    pool.add(2).validate()
    pool.kubelet.test_pod_status = pod_status(TEST_POD, "Running", {"running": {}})
    command = [sys.executable, "-m", "gpuyard", "validate", *command_line(pool)]
    with subprocess.Popen(command, cwd=pool.folder, stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: len(pool.test_pods()) == 2)
        (secret,) = pool.kube.items("/api/v1/secrets", labelSelector=f"gpuyard/pool={pool.name}")
        process.send_signal(number)
        stderr = process.communicate()[1]
    eventually(lambda: not pool.leftovers())
    assert codes(pool.standing()) == ["unfinished"]
    key = base64.b64decode(secret["data"]["key"]).decode().splitlines()[2]
    assert key not in stderr + json.dumps(pool.kube.items("/api/v1/configmaps"))
    assert "Traceback" not in stderr
    assert len(list(pool.folder.glob(".gpuyard/logs/*/*.log"))) == 2


def test_a_slow_switch_is_named_with_where_each_node_sits(pool):
    for slot in range(8):
        pool.add(faults=["slow-switch"] if slot == 0 else [], layer_slot=slot)
    verdict = pool.validate()
    assert (codes(verdict), verdict.suspects, verdict.rounds) == (["low-bandwidth", "cross-switch"], [], 4)
    assert [path[-1] for path in verdict.placement.values()] == ["nn-20000"] * 4 + ["nn-20001"] * 4


def test_another_fabric_is_not_held_to_the_default_types_published_figures(pool):
    on_infiniband = {"network": "IB", "device_resource": "rdma/ib", "link_speed": 480 / 675}
    pool.add(3, **on_infiniband).add(faults=["slow-node"], **on_infiniband)
    done = gpuyard_process(
        "validate",
        *command_line(pool),
        "--selector",
        f"pool={pool.name}",
        "--nodes",
        4,
        "--min-busbw",
        350,
        "--fabric",
        "infiniband",
        "--format",
        "json",
        cwd=pool.folder,
    )
    verdict = json.loads(done.stdout)
    assert (verdict["suspects"], verdict["published_busbw"]) == ([pool.machines[3].name], None)
