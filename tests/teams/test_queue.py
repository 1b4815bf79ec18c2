"""What `gpuyard queue` says, from statuses such as Kueue 0.19.2 writes."""

from types import SimpleNamespace

import pytest

from gpuyard.fabric.job_settings import JobSettings
from gpuyard.training.queue import TeamUse, _jobs, read_queue

METADATA = {"name": "prepare", "namespace": "vision", "creationTimestamp": "2026-01-01T00:00:00Z"}


def listed(status, *, suspend):
    job = {"metadata": METADATA, "spec": {"suspend": suspend, "template": {"spec": {"containers": [{}]}}}}
    workload = {"metadata": {"namespace": "vision", "ownerReferences": [{"name": "prepare"}]}, "status": status}
    return list(_jobs([], [job], [workload]))


@pytest.mark.parametrize(
    ("queue", "flavor", "usage", "is_stuck"),
    [
        ("team.vision", "gpu-c1682e", {"cpu": "16"}, True),
        ("team.vision", "teams.cpu-896c06", {"cpu": "16"}, False),
        ("team.vision", "gpu-c1682e", {"nvidia.com/mig-1g.23gb": "1"}, False),
        ("gpu", "gpu-c1682e", {"cpu": "16"}, False),
    ],
)
def test_a_teams_job_with_no_gpu_that_kueue_sent_to_a_gpu_pool_is_shown(queue, flavor, usage, is_stuck):
    placed = {"flavors": dict.fromkeys(usage, flavor), "resourceUsage": usage}
    jobs = listed({"admission": {"clusterQueue": queue, "podSetAssignments": [placed]}}, suspend=False)
    assert [(job.state, "CPU nodes had no room" in job.why) for job in jobs] == [("waiting", True)] * is_stuck


def test_a_preempted_job_is_explained_without_ids_or_the_flavor_that_it_never_wanted():
    evicted = "Preempted to accommodate a workload (UID: de3f, JobUID: 9384) due to reclamation"
    unfit = 'no flavor: Flavor "teams.cpu-896c06" does not contain the requested level, insufficient unused quota'
    conditions = [
        {"type": "Evicted", "status": "True", "message": evicted},
        {"type": "QuotaReserved", "status": "False", "message": unfit},
    ]
    (job,) = listed({"conditions": conditions}, suspend=True)
    assert job.why == "Preempted to accommodate a workload due to reclamation. no flavor: insufficient unused quota"


@pytest.mark.parametrize(("flavor", "borrowed"), [("own-pool-c1682e", 0), ("other-c1682e", 8)])
def test_gpus_in_another_pool_are_borrowed_whatever_the_guarantee(monkeypatch, flavor, borrowed):
    jobs = JobSettings(queue="own-pool", teams={"vision": {"groups": [], "pool": "own-pool", "nodes": 1}})
    spec = SimpleNamespace(pool="own-pool", nodes=1, gpus_per_node=8, operator_namespace="", jobs=jobs)
    usage = [{"name": flavor, "resources": [{"name": "nvidia.com/gpu", "total": "8"}]}]
    queue = {"metadata": {"name": "team.vision"}, "status": {"flavorsUsage": usage}}
    as_an_outsider = {"published_pools": {"own-pool": spec}, "pods_if_allowed": None, "own_teams": [], "pool_nodes": {}}
    for name, answer in as_an_outsider.items():
        monkeypatch.setattr(f"gpuyard.training.queue.{name}", lambda *_, answer=answer: answer)
    assert read_queue(SimpleNamespace(items=lambda _: [queue])).teams == {"vision": TeamUse(8, 8, borrowed, 0)}


def test_a_job_that_waits_for_a_replacement_names_the_node_that_it_lost():
    (job,) = listed({"unhealthyNodes": [{"name": "ip-10-0-0-14"}]}, suspend=False)
    assert "lost the node ip-10-0-0-14" in job.why
