"""Faults that leave the all-reduce passing, and healthy nodes that look faulty. Shaped by NVIDIA's own source."""

import json

import pytest

from gpuyard.kube.client import name_of
from gpuyard.rehearsal.cluster import nccl
from gpuyard.rehearsal.cluster.kubelet import pod_status
from gpuyard.validation.gate import validate
from gpuyard.validation.stages.dcgm import dcgm_findings
from gpuyard.validation.test_pods import pod_failures
from gpuyard.validation.test_pods.pod_checks import IN_NODE, SECOND_TRY, LogSection
from tests.support import codes
from tests.validation.pools import eventually


@pytest.mark.bench
@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize(
    ("fault", "code", "action"), [("nvls-broken", "nvls-broken", "reboot"), ("throttled", "gpu-slowdown", "replace")]
)
def test_a_fault_that_clears_every_bar_is_named(pool, size, fault, code, action):
    verdict = pool.add(size - 1).add(faults=[fault]).validate()
    assert (codes(verdict), len(verdict.usable)) == ([code], size - 1)
    assert [(item.node, item.action) for item in verdict.suspect_details] == [(pool.machines[-1].name, action)]


@pytest.mark.bench
def test_a_retry_of_the_pull_is_waited_for(pool, monkeypatch):
    monkeypatch.setattr(pod_failures, "_PATIENCE_SECONDS", 1)
    monkeypatch.setattr(pool.kubelet, "retry_seconds", 4)
    assert pool.add().add(faults=["pull-retry"]).settle().validate().status == "passed"


@pytest.mark.parametrize(("failed_at", "is_stuck"), [("00:00:09Z", False), ("00:00:10Z", True), ("00:00:11Z", True)])
def test_only_a_pull_that_began_after_the_last_failure_counts_as_a_retry(failed_at, is_stuck):
    events = [
        {"involvedObject": {"name": "p"}, "reason": reason, "lastTimestamp": f"2027-01-01T{at}"}
        for reason, at in (("Failed", failed_at), ("Pulling", "00:00:10Z"))
    ]
    waiting = {"name": "nccl", "state": {"waiting": {"reason": "ErrImagePull"}}}
    own = pod_failures.events_by_object(type("Watcher", (), {"items": lambda *_: events})())["p"]
    assert bool(pod_failures.pod_obstacle({"spec": {}, "status": {"containerStatuses": [waiting]}}, own)) == is_stuck


@pytest.mark.bench
@pytest.mark.parametrize(
    ("said", "action"), [("", "reboot"), ("unhandled cuda error", "reboot"), ("no socket interface found", "none")]
)
def test_an_unfinished_check_gets_its_causes_action(pool, monkeypatch, said, action):
    def side_test(command, machines, *rest, real=nccl.side_test, **options):
        is_broken = machines == pool.machines[1:] and "DISABLE" not in command
        return nccl.SimulatedTest(1, said) if is_broken else real(command, machines, *rest, **options)

    monkeypatch.setattr(nccl, "side_test", side_test)
    (suspect,) = pool.add(2).validate().suspect_details
    assert (suspect.node, suspect.codes, suspect.action) == (pool.machines[1].name, ["node-test-failed"], action)


@pytest.mark.bench
def test_an_operand_that_is_down_on_another_node_holds_up_no_test(pool):
    own = pool.add(2).add(faults=["fabric-manager"]).spec(checks=["gpu-operator-health"], node_wait_seconds=20)
    policies = "/apis/nvidia.com/v1/clusterpolicies"
    eventually(lambda: pool.settle().kube.items(policies)[0]["status"]["state"] == "notReady")
    healthy = [name_of(pool.node(machine.name)) for machine in pool.machines[:2]]
    assert validate(pool.kube, own.narrowed_to(healthy), log_folder=pool.folder, own_spec=own).status == "passed"


def test_fabric_manager_gets_as_long_as_the_operator_gives_it(monkeypatch):
    now = [0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    patience, answers = pod_failures.Patience(type("Spec", (), {"node_wait_seconds": 1800})), []
    for now[0] in (0, 299, 300):
        answers.append(patience.outlasted([("fabric-manager", "n")]))
    assert answers == [set(), set(), {"fabric-manager"}]


def failed(id, severity):
    return {"status": "Fail", "warnings": [{"error_id": id, "error_severity": severity, "warning": "it failed"}]}


@pytest.mark.parametrize(
    ("test", "expected"),
    [
        ({"results": [failed(101, 4)]}, ("dcgm-failed", "reboot")),
        ({"results": [failed(126, 2)]}, ("dcgm-failed", "reboot")),
        ({"results": [failed(80, 6)]}, ("dcgm-failed", "replace")),
        ({"results": [failed(58, 2)]}, ("dcgm-failed", "replace")),
        ({"results": [failed(25, 6)]}, ("gpu-warning", None)),
        ({"results": [{"status": "Pass"}], "test_summary": failed(109, 2)}, ("dcgm-failed", "reboot")),
        ({"results": [failed(51, 1)]}, ("dcgm-unread", None)),
        ({"test_summary": failed(122, 2)}, ("gpu-warning", None)),
        ({"test_summary": failed(44, 4)}, ("dcgm-unread", None)),
        ({"test_summary": {"status": "Fail"}}, ("dcgm-failed", None)),
        ({"test_summary": {"status": "Skip"}}, ("health-unknown", None)),
    ],
)
def test_dcgms_error_decides_the_action(test, expected):
    tests = [{"name": "software", "results": [{"status": "Pass"}]}, {"name": "pcie", **test}]
    found = dcgm_findings(json.dumps({"DCGM Diagnostic": {"test_categories": [{"tests": tests}]}}))
    assert [(item.reason.code, item.action) for item in found] == [expected]


def test_a_second_try_hides_no_wrong_value_and_a_check_that_was_cut_short_counts_for_nothing():
    wrong, clean = (list(nccl.nccl_tests_log(["a"], 8, 2**30, 700, wrong=flag)) for flag in (True, False))
    both = IN_NODE.read(LogSection("\n".join([*wrong[:-2], SECOND_TRY, *clean]), 0))
    assert (both.complete, both.wrong_rows, IN_NODE.read(LogSection("\n".join(clean[:5]), None))) == (True, 1, None)


@pytest.mark.bench
def test_an_operand_that_keeps_crashing_names_its_node(pool, monkeypatch):
    def start(pod, machine, real=pool.kubelet._start):
        real(pod, machine)
        if "validator" in name_of(pod) and machine in pool.machines[1:]:
            status = pod_status(pod, "Running", {"waiting": {"reason": "CrashLoopBackOff"}})
            status["containerStatuses"][0]["restartCount"] = 4
            pool.kubelet._set_status(pod, status)

    monkeypatch.setattr(pod_failures, "_PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr(pool.kubelet, "_start", start)
    verdict = pool.add().settle().add().settle().validate(checks=["gpu-operator-health"])
    assert (codes(verdict), verdict.suspects) == (["operand-down"], [pool.machines[1].name])
