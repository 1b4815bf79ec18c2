"""Who counts as using a node, from pods as the real API server stores them."""

import pytest

from gpuyard.kube.node_users import current_pods, node_users
from gpuyard.rehearsal.cluster.charts import SLURM_WORKER
from gpuyard.repair.leaving import cordon, jobs_after_cordon, work_on
from gpuyard.validation.nodes.status import pods_using_gpus, pool_nodes
from tests.support import end_job, gpuyard, start_job
from tests.validation.pools import command_line, eventually

pytestmark = pytest.mark.bench
CLAIM = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "mine"}]}


def users(pool):
    return node_users(pool.kube, pool_nodes(pool.kube, pool.spec()), "gpu-operator")


def work(pool):
    return work_on(current_pods(pool.kube), pool_nodes(pool.kube, pool.spec()), "gpu-operator")


@pytest.mark.parametrize(
    ("limits", "spec", "gpus"),
    [
        ({"nvidia.com/gpu": "8"}, {}, 8),
        ({"nvidia.com/gpu": "1000"}, {}, 1000),
        ({"nvidia.com/mig-1g.23gb": "2"}, {}, 1),
        ({"nvidia.com/gpu.shared": "1"}, {}, 1),
        ({}, CLAIM, 1),
        ({}, {"initContainers": [{"name": "a", "image": "x", "resources": {"limits": {"nvidia.com/gpu": "2"}}}]}, 2),
        ({"nvidia.com/gpu": "0", "cpu": "500m"}, {}, 0),
    ],
)
def test_what_counts_as_work(pool, limits, spec, gpus):
    node = pool.add().machines[0].name
    start_job(pool.kube, node, pool.name, limits=limits, **spec)
    assert sum(user.gpus for user in users(pool).get(node, [])) == gpus
    assert work(pool) == {node: [f"default/{pool.name}"]}, "a pod with no GPU may be a job's launcher"


def test_a_finished_rank_holds_its_node_while_kueue_would_evict_the_rest_of_its_job(pool):
    first, second = (machine.name for machine in pool.add(2).machines)
    kube, pods = pool.kube, "/api/v1/namespaces/default/pods"
    admitted = {"labels": {"kueue.x-k8s.io/podset": "main"}, "annotations": {"kueue.x-k8s.io/workload": pool.name}}

    def start(name, node, *, is_bound=True):
        place = {"nodeSelector": {"kubernetes.io/hostname": node}}
        start_job(kube, node * is_bound, f"{pool.name}-{name}", schedulerName="none", **place)
        kube.send("PATCH", f"{pods}/{pool.name}-{name}", {"metadata": admitted})

    start("slow", first)
    start("quick", second)
    eventually(lambda: kube.get(f"{pods}/{pool.name}-quick")["status"]["phase"] == "Running")
    kube.send("PATCH", f"{pods}/{pool.name}-quick/status", {"status": {"phase": "Succeeded"}})
    assert (sorted(work(pool)), list(users(pool))) == (sorted([first, second]), [first])
    start("elsewhere", "another-node", is_bound=False)
    assert second in work(pool)
    start("next", second, is_bound=False)
    assert list(work(pool)) == [first], "Kueue finds the next pod another node once this one has gone"
    for name in ("elsewhere", "next", "slow"):
        end_job(kube, f"{pool.name}-{name}")
    assert work(pool) == {}
    end_job(kube, f"{pool.name}-quick")


def test_a_pending_pod_that_asks_for_a_thousand_gpus_stops_nothing(pool):
    pod = start_job(pool.add(2).kube, "", pool.name, limits={"nvidia.com/gpu": "1000"})
    try:
        assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1k"}
        assert pool.validate().status == "passed"
        for command in (["status"], ["watch", "--once"]):
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(pool.folder)
                assert gpuyard(*command, *command_line(pool)).exit_code == 0
    finally:
        end_job(pool.kube, pool.name)


def test_a_slurm_worker_is_work_only_while_it_runs_jobs_and_always_keeps_the_gate_away(pool):
    node, kube, worker = pool.add().machines[0].name, pool.kube, f"default/{pool.name}"
    start_job(kube, node, pool.name)
    assert work(pool) == {node: [worker]}, "Slinky has not said yet"
    kube.send("PATCH", f"/api/v1/namespaces/default/pods/{pool.name}", {"metadata": {"labels": {SLURM_WORKER: "true"}}})
    eventually(lambda: not work(pool))
    assert pods_using_gpus(kube, pool.spec(), pool_nodes(kube, pool.spec())) == {node: [worker]}
    assert users(pool)[node][0].awaits_jobs

    cordon(kube, node)
    assert jobs_after_cordon(kube, pool_nodes(kube, pool.spec()), "gpu-operator") == {}
    assert not users(pool)[node][0].awaits_jobs
    pool.kubelet.slurm_jobs.add(node)
    assert eventually(lambda: work(pool)) == {node: [f"Slurm's jobs on {worker}"]}
