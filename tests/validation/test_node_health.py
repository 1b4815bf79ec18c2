"""Each node is accepted by itself, a verdict stays true, and trouble is ridden out or ends the gate at once."""

import json
import subprocess
import threading
import time

import pytest
import urllib3

from gpuyard import Hardware, Published, Threshold
from gpuyard.kube import lease
from gpuyard.kube.client import Kube, labels_of
from gpuyard.kube.watching import Mirror, Watcher
from gpuyard.rehearsal.cluster.kubelet import pod_status
from gpuyard.rehearsal.tools import tools_folder
from gpuyard.validation.gate import validate
from gpuyard.validation.records.config_maps import read_records
from gpuyard.validation.test_pods import pod_failures
from gpuyard.validation.test_pods.manifests import TEST_LABEL, RunManifests
from tests.support import codes, gpuyard
from tests.validation.pools import TEST_POD, command_line, eventually, use_a_gpu

pytestmark = pytest.mark.bench
RUNNING = pod_status(TEST_POD, "Running", {"running": {}})
PATIENT = {"timeout_seconds": 3600, "node_wait_seconds": 1800}


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(pod_failures, "_PATIENCE_SECONDS", 2)


def names(pool, *indexes):
    return [pool.machines[index].name for index in indexes]


def set_status(pool, index, **status):
    pool.kube.send("PATCH", f"/api/v1/nodes/{pool.machines[index].name}/status", {"status": status})


def conditions(**states):
    return [{"type": kind, **state} for kind, state in {"Ready": {"status": "True"}, **states}.items()]


@pytest.mark.parametrize("size", [2, 4, 9])
@pytest.mark.parametrize(
    ("fault", "code", "action"),
    [
        ("half-fabric", "slow-fabric", "replace"),
        ("bad-gpu", "gpu-memory-failed", "replace"),
        ("gpu-needs-reset", "gpu-needs-reset", "reboot"),
        ("no-pod-address", "no-pod-address", "none"),
    ],
)
def test_the_faulty_node_is_named_with_its_action(pool, fault, code, action, size):
    verdict = pool.add(size - 1).add(faults=[fault]).validate()
    (suspect,) = verdict.suspect_details
    assert (verdict.status, suspect.node, suspect.action, suspect.codes[0]) == (
        "failed",
        *names(pool, -1),
        action,
        code,
    )
    assert verdict.rounds <= 1


def test_a_healthy_pool_has_one_pod_on_each_node_and_records_its_environment(pool):
    verdict = pool.add(3).validate()
    assert (verdict.status, verdict.warnings, len(list(pool.folder.glob("*/*.log")))) == ("passed", [], 3)
    assert {(own.in_node_busbw, own.own_fabric_busbw) for own in verdict.node_results.values()} == {(720, 46)}
    wanted = ("instance_type", "image", "kernel", "driver", "module_parameters", "nccl", "test_image")
    assert all(verdict.environment[key] for key in wanted)
    assert verdict.rail_busbw == 46


def test_half_a_fabric_on_both_of_two_nodes_fails_unless_the_user_set_the_threshold(pool):
    verdict = pool.add(2, faults=["half-fabric"]).validate()
    assert (codes(verdict), verdict.suspects) == (["low-bandwidth", "inconclusive"], [])
    verdict = pool.validate(holds_pair_bar=False)
    assert (verdict.status, {item.code for item in verdict.warnings}) == ("passed", {"slow-rail", "below-published"})
    assert codes(pool.standing()) == ["stale"]


def test_an_inference_node_is_held_to_its_peers_and_to_the_published_figure(pool):
    verdict = pool.add(3).add(faults=["slow-node"]).validate(threshold=None, checks=[], published=Published())
    assert (codes(verdict), verdict.suspects) == (["slow-in-node", "bad-node"], names(pool, 3))
    verdict = pool.validate(threshold=None, checks=[], published=Published(node=2000))
    assert (codes(verdict)[:2], verdict.suspects) == (["slow-in-node", "common-fault"], names(pool, 3)), "no new blame"


def test_a_gpu_with_no_nvswitch_and_no_gpudirect_is_healthy_where_none_is_expected(pool):
    pool.add(2, reports_nvswitch=False, gpudirect=False)
    assert pool.validate(hardware=Hardware()).status == "passed"
    assert {"fabric-manager", "gpudirect-off", "common-fault"} <= set(codes(pool.validate()))


def test_dcgm_runs_only_when_asked(pool):
    assert pool.add().add(faults=["weak-memory"]).validate().status == "passed"
    verdict = pool.validate(dcgm_level=2)
    assert (codes(verdict), verdict.suspects) == (["dcgm-failed"], names(pool, 1))


def test_the_monitoring_agents_conditions_count_but_not_its_own_trouble(pool):
    unread = {"status": "False", "reason": "DCGMError", "message": "no answer"}
    set_status(pool.add(2).settle(), 0, conditions=conditions(AcceleratedHardwareReady=unread))
    verdict = pool.validate()
    assert (verdict.status, verdict.warnings[0].code) == ("passed", "health-unknown")
    xid = {"status": "False", "reason": "DCGMHealthCode120", "message": "detected XID-79 on the instance"}
    set_status(pool, 1, conditions=conditions(AcceleratedHardwareReady=xid))
    assert codes(pool.standing()) == ["stale"]
    verdict = pool.validate()
    assert (codes(verdict), [(item.node, item.action) for item in verdict.suspect_details]) == (
        ["node-condition"],
        [(*names(pool, 1), "reboot")],
    )


def test_a_failure_stands_until_its_node_is_gone(pool):
    failed = pool.add(2).add(faults=["bad-gpu"]).validate()
    use_a_gpu(pool)
    for changes in ({}, {"threshold": Threshold(busbw=1, source="an edit")}):
        again = validate(pool.kube, pool.spec(**changes), log_folder=pool.folder)
        assert (again.status, again.suspects, again.warnings[-1].code) == ("failed", failed.suspects, "earlier-failure")
    set_status(pool, 2, nodeInfo={"bootID": "rebooted"})
    assert pool.standing().suspects == failed.suspects
    pool.kubelet.remove(*names(pool, 2))
    assert (pool.standing().status, pool.standing().suspect_details) == ("pending", [])


def test_flags_hold_for_one_run_and_a_weaker_run_is_not_the_pools_pass(pool, monkeypatch):
    monkeypatch.chdir(pool.folder)
    failed = pool.add(2, faults=["half-fabric"]).validate()
    trial = gpuyard("validate", *command_line(pool), "--min-busbw", 100, "--format", "json")
    assert (trial.exit_code, json.loads(trial.stdout)["warnings"][-1]["code"]) == (0, "trial-run")
    record = read_records(pool.kube)[pool.name]
    assert (record.spec.threshold.busbw, record.verdict) == (350, failed)
    assert gpuyard("status", *command_line(pool)).exit_code == 1
    selector = f"pool={pool.name},kubernetes.io/os=linux"
    assert (
        gpuyard("validate", *command_line(pool), "--selector", selector, "--nodes", 2, "--min-busbw", 9).exit_code == 0
    )


def test_no_healthy_node_is_blamed_for_a_slow_switch_on_nine_nodes(pool):
    for slot in range(9):
        pool.add(faults=["slow-switch"] if slot == 0 else [], layer_slot=slot)
    verdict = pool.validate()
    assert (codes(verdict), verdict.suspects) == (["low-bandwidth", "cross-switch"], [])


def test_a_lost_log_neither_passes_nor_blames(pool):
    verdict = pool.add(3).add(faults=["lost-log"]).validate()
    assert (verdict.status, codes(verdict), verdict.suspects) == ("pending", ["log-unread"], [])


def test_a_healthy_pool_passes_through_a_spell_of_server_errors(pool, monkeypatch):
    """15 seconds of 503, with the sleeps between tries skipped, and one 500."""
    kube, slept, send = Kube(pool.kube.kubeconfig), [], urllib3.HTTPSConnectionPool._make_request
    monkeypatch.setattr(urllib3.Retry, "sleep", lambda retry, *_: slept.append(retry.get_backoff_time()))
    errors = iter([500])

    def flaky(self, connection, method, url, **options):
        status = next(errors, None) if url.endswith("/jobs?") else 503 if "/log" in url and sum(slept) < 15 else None
        return (
            urllib3.HTTPResponse(b"", status=status, request_method=method)
            if status
            else send(self, connection, method, url, **options)
        )

    monkeypatch.setattr(urllib3.HTTPSConnectionPool, "_make_request", flaky)
    assert validate(kube, pool.add().spec(), log_folder=pool.folder).status == "passed"
    assert sum(slept) >= 15
    eventually(lambda: not pool.leftovers())


def test_what_a_dead_run_left_is_cleared_and_two_runs_take_turns(pool, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 3)
    pool.add(2).settle().kubelet.test_pod_status = RUNNING
    dead = RunManifests(pool.spec(), "nccl-dead")
    pool.kube.create("/apis/batch/v1/namespaces/gpuyard/jobs", dead.job("nccl-dead-r1", names(pool, 0, 1), 600))
    lease.Lease(pool.kube, "gpuyard", f"gate-{pool.name}")._take()
    eventually(lambda: len(pool.test_pods()) == 2)
    pool.kubelet.test_pod_status, verdicts = None, []
    runs = [
        threading.Thread(target=lambda: verdicts.append(validate(pool.kube, pool.spec(), log_folder=pool.folder)))
        for _ in "ab"
    ]
    for action in (threading.Thread.start, threading.Thread.join):
        for run in runs:
            action(run)
    assert [verdict.status for verdict in verdicts] == ["passed", "passed"]


def evict(pool):
    pod = next(pod for pod in pool.test_pods() if pod["spec"]["nodeName"] == pool.machines[1].name)
    pool.kubelet._set_status(pod, {"phase": "Failed", "reason": "Evicted", "message": "low on ephemeral-storage"})


MISHAPS = {
    "job-deleted": lambda pool: pool.kube.delete("/apis/batch/v1/namespaces/gpuyard/jobs"),
    "pod-evicted": evict,
    "node-lost": lambda pool: pool.kubelet.remove(pool.machines[1].name),
    "node-not-ready": lambda pool: set_status(pool, 1, conditions=conditions(Ready={"status": "Unknown"})),
    "missing-gpu": lambda pool: set_status(pool, 1, allocatable={"nvidia.com/gpu": "7"}),
    "disk-pressure": lambda pool: set_status(pool, 1, conditions=conditions(DiskPressure={"status": "True"})),
}


@pytest.mark.parametrize("code", MISHAPS)
def test_a_mishap_during_the_run_ends_it_with_its_cause_and_node(pool, code):
    pool.add(3).settle().kubelet.test_pod_status = RUNNING
    mishap = threading.Thread(target=lambda: eventually(lambda: len(pool.test_pods()) == 3) and MISHAPS[code](pool))
    mishap.start()
    verdict = pool.validate(**PATIENT)
    mishap.join()
    assert codes(verdict) == [code]
    assert code == "job-deleted" or pool.machines[1].name in verdict.reasons[0].message


@pytest.mark.parametrize(
    ("late", "mishaps", "expected"),
    [
        ("jobs", ["job-deleted"], ["job-deleted"]),
        ("nodes", ["node-lost"], ["node-lost"]),
        ("nodes", ["disk-pressure", "pod-evicted"], ["disk-pressure", "pod-evicted"]),
    ],
)
def test_the_cause_is_named_though_its_watch_lags_behind_the_pods(pool, monkeypatch, late, mishaps, expected):
    pool.add(3).settle().kubelet.test_pod_status = RUNNING
    current, shown, stalled = Mirror.items, {}, []

    def items(mirror):
        if not (stalled and mirror in shown and mirror._collection.endswith(late)):
            shown[mirror] = current(mirror)
        if not stalled and mirror._collection.endswith("/gpuyard/pods") and has_started(shown[mirror]):
            stalled.append(True)
            for code in mishaps:
                MISHAPS[code](pool)
        return shown[mirror]

    def has_started(pods):
        return sum(TEST_LABEL in labels_of(pod) and pod["status"]["phase"] == "Running" for pod in pods) == 3

    monkeypatch.setattr(Mirror, "items", items)
    assert codes(pool.validate(**PATIENT)) == expected


def test_a_job_deleted_before_the_first_look_ends_the_run(pool, monkeypatch):
    pool.add(2).settle().kubelet.test_pod_status = RUNNING
    create = Kube.create

    def create_and_lose(kube, collection, body):
        made = create(kube, collection, body)
        if collection.endswith("/jobs"):
            MISHAPS["job-deleted"](pool)
        return made

    monkeypatch.setattr(Kube, "create", create_and_lose)
    assert codes(pool.validate(timeout_seconds=60)) == ["job-deleted"]


def test_a_validator_that_crashes_on_error_802_ends_the_wait(pool):
    pool.add(2).add(faults=["fabric-manager"])
    verdict = pool.validate(checks=["gpu-operator-health"], **PATIENT)
    assert (codes(verdict), verdict.suspects, verdict.rounds) == (["fabric-manager"], names(pool, 2), 0)


def test_attached_nodes_are_changed_only_by_an_explicit_repair(pool, monkeypatch):
    monkeypatch.chdir(pool.folder)
    (bad,) = pool.add(2).add(faults=["bad-gpu"]).validate().suspects
    assert len(pool.node(bad)["spec"]["taints"]) == 1
    done = gpuyard("repair", *command_line(pool), "--yes")
    assert (done.exit_code, f"Replace it: replace i-{bad}" in done.stdout) == (1, True)
    assert pool.node(bad)["spec"]["taints"][1]["key"] == "gpuyard/quarantined"


def cordon(pool, index, by):
    name = pool.machines[index].name
    if by == "kubectl":
        command = [tools_folder() / by, *command_line(pool)[:2], f"--cache-dir={pool.folder}", "cordon", name]
        subprocess.run(command, cwd=pool.folder, check=True)
    else:
        pool.kube.send("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": True}}, fieldManager=by)


@pytest.fixture
def waits(monkeypatch):
    """Whether each wait for the nodes ended before its deadline, which is cut to a few times the patience."""
    ended, real = [], Watcher.wait

    def wait(watcher, done, deadline):
        if done.__name__ != "is_over":
            return real(watcher, done, deadline)
        ended.append(real(watcher, done, time.monotonic() + 5))
        return ended[-1]

    monkeypatch.setattr(Watcher, "wait", wait)
    return ended


@pytest.mark.parametrize(("by", "is_final"), [("kubectl", True), ("an-operator", False)])
def test_a_persons_cordon_ends_the_wait_and_an_operators_does_not(pool, waits, by, is_final):
    cordon(pool.add(2).settle(), 1, by)
    verdict = pool.validate(**PATIENT)
    assert (codes(verdict), verdict.suspects, waits) == (["node-cordoned"], [], [is_final])


@pytest.mark.parametrize(("is_ours", "is_leaving"), [(False, False), (False, True), (True, False)])
def test_an_extra_node_ends_the_wait_unless_the_pool_may_be_scaling_in(pool, waits, is_ours, is_leaving):
    pool.add(3).settle()
    if is_leaving:
        cordon(pool, 2, "kubectl")
    verdict = pool.validate(nodes=2, quarantines=is_ours, **PATIENT)
    assert (codes(verdict)[0], waits) == ("extra-node", [not (is_ours or is_leaving)])


@pytest.mark.parametrize(
    ("changes", "is_final"),
    [
        ({"constraints": {"OS.sysctl./proc/sys/kernel/osrelease": ">= 9"}}, True),
        ({"constraints": {"Deployment.gpu-operator.version": ">= v99"}}, True),
        ({"checks": ["operator-health"], "operator_namespace": "still-installing"}, False),
    ],
)
def test_a_wrong_version_ends_the_wait_and_a_workload_that_may_start_does_not(pool, waits, changes, is_final):
    verdict = pool.add(2).settle().validate(**changes, **PATIENT)
    assert (codes(verdict), waits) == (["check-failed"], [is_final])


def test_a_pool_that_is_ready_gets_no_image_puller(pool, monkeypatch):
    monkeypatch.delattr(RunManifests, "image_puller")
    assert pool.add(2).settle().validate().status == "passed"
