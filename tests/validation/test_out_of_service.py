"""Taking a node out of service: its quarantine, and the drain before a repair."""

import threading

import pytest

from gpuyard.errors import GpuyardError
from gpuyard.repair import drain
from gpuyard.repair.during_update import verdict_for_update
from gpuyard.repair.leaving import cordon, leave_cordoned
from gpuyard.training.kubernetes import JobTarget, Launch
from tests.validation.pools import eventually

pytestmark = pytest.mark.bench
PODS = "/api/v1/namespaces/default/pods"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"


def run_pod(pool, name, **metadata):
    name = f"{pool.name}-{name}"
    spec = {"nodeName": pool.machines[0].name, "containers": [{"name": "main", "image": "x"}]}
    pool.kube.create(PODS, {"metadata": {"name": name, "labels": {"app": name}, **metadata}, "spec": spec})
    eventually(lambda: pool.kube.get(f"{PODS}/{name}")["status"]["phase"] == "Running")
    return name


def protect(pool, app, name):
    budget = {"metadata": {"name": name}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}}}
    pool.kube.create(BUDGETS, budget)
    status = {"observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1}
    pool.kube.send("PATCH", f"{BUDGETS}/{name}/status", {"status": {**status, "expectedPods": 1}})


@pytest.mark.parametrize(("budgets", "said"), [(1, "disruption budget"), (2, "more than one PodDisruptionBudget")])
def test_a_protected_pod_stops_the_drain_and_holds_up_no_other(pool, monkeypatch, budgets, said):
    monkeypatch.setattr(drain, "DRAIN_SECONDS", 3)
    node = pool.add().settle().node(pool.machines[0].name)
    protected, other = run_pod(pool, "a"), run_pod(pool, "b")
    for number in range(budgets):
        protect(pool, protected, f"{protected}-{number}")
    with pytest.raises(GpuyardError, match=f"left running: default/{protected}.*{said}"):
        drain.drain(pool.kube, node)
    eventually(lambda: pool.kube.get(f"{PODS}/{other}") is None)
    assert "deletionTimestamp" not in pool.kube.get(f"{PODS}/{protected}")["metadata"]

    pool.kube.delete(BUDGETS)
    monkeypatch.setattr(drain, "DRAIN_SECONDS", 60)
    drain.drain(pool.kube, node)
    assert pool.kube.get(f"{PODS}/{protected}") is None


def test_a_node_that_dies_during_its_drain_is_not_waited_for(pool, monkeypatch):
    def die_once_evicted():
        eventually(lambda: "deletionTimestamp" in pool.kube.get(f"{PODS}/{stuck}")["metadata"])
        conditions = [{"type": "Ready", "status": "Unknown"}]
        pool.kube.send("PATCH", f"/api/v1/nodes/{name}/status", {"status": {"conditions": conditions}})

    monkeypatch.setattr(drain, "DRAIN_SECONDS", 20)
    name = pool.add().settle().machines[0].name
    # The finalizer keeps the pod, as a kubelet that does not answer would.
    node, stuck = pool.node(name), run_pod(pool, "a", finalizers=["example.com/stuck"])
    threading.Thread(target=die_once_evicted).start()
    try:
        drain.drain(pool.kube, node)
        assert "deletionTimestamp" in pool.kube.get(f"{PODS}/{stuck}")["metadata"]
    finally:
        pool.kube.send("PATCH", f"{PODS}/{stuck}", {"metadata": {"finalizers": None}})


def test_a_suspect_with_a_slurm_worker_is_cordoned_so_that_slinky_drains_it(pool):
    bad = pool.add(2).add(faults=["bad-gpu"]).settle().machines[2]
    pool.kube.send("PATCH", f"/api/v1/nodes/{bad.name}", {"metadata": {"labels": {"gpuyard/slurm": "worker"}}})
    assert pool.validate(quarantines=True).quarantined == [bad.name]
    assert pool.node(bad.name)["spec"].get("unschedulable")

    bad.faults.clear()
    assert pool.validate(quarantines=True).status == "passed"
    assert not pool.node(bad.name)["spec"].get("unschedulable")


def test_an_update_lifts_the_cordon_that_a_killed_scale_in_left_and_no_other(pool, monkeypatch):
    monkeypatch.chdir(pool.folder)
    assert pool.add(2).validate().status == "passed"
    abandoned, terminated = (machine.name for machine in pool.machines)
    cordon(pool.kube, abandoned), cordon(pool.kube, terminated), leave_cordoned(pool.kube, terminated)
    verdict_for_update(pool.kube, pool.spec(), print)
    assert [pool.node(name)["spec"].get("unschedulable") for name in (abandoned, terminated)] == [None, True]


def test_a_job_that_restarts_its_pods_can_be_drained(pool, monkeypatch):
    """Such a Job keeps an evicted pod until the kubelet reports that the pod has ended."""
    monkeypatch.setattr(drain, "DRAIN_SECONDS", 30)
    name, jobs = pool.add().settle().machines[0].name, "/apis/batch/v1/namespaces/default/jobs"
    launch = Launch(JobTarget(pool.spec(), "default"), pool.name, "image", ["train.py"], 1, restarts=3)
    pool.kube.create(jobs, next(item for item in launch.indexed_job() if item["kind"] == "Job"))
    eventually(lambda: pool.kube.items(PODS, fieldSelector=f"spec.nodeName={name},status.phase=Running"))
    cordon(pool.kube, name)
    drain.drain(pool.kube, pool.node(name))
    assert not pool.kube.items(PODS, fieldSelector=f"spec.nodeName={name},status.phase=Running")
    pool.kube.delete(f"{jobs}/{pool.name}")
