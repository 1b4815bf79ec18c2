"""Why `gpuyard queue` says that a job waits. The Workloads have the statuses that Kueue 0.19.2 writes."""

import pytest

from gpuyard.training.queue import _jobs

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
