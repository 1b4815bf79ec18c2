"""Plans and jobs for racks."""

import json

import pytest
import yaml
from hypothesis import given, strategies as st

from gpuyard.fabric.racks import segment_size
from tests.support import gpuyard

PLAN = ["plan", "--gpu=gb200", "--model=llama3-70b", "--sequence=8k"]


@pytest.fixture(autouse=True)
def outside_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("nodes", "racks", "step", "size"),
    [
        (16, [18, 6], 1, 16),
        (32, [18, 17], 1, 16),
        (36, [18, 18], 1, 18),
        (24, [18, 6], 1, 6),
        (18, [17, 17], 1, 9),
        (36, [18, 18], 4, None),
        (19, [18, 1], 1, 1),
    ],
)
def test_a_job_gets_the_largest_segments_that_its_racks_have_room_for(nodes, racks, step, size):
    assert segment_size(nodes, racks, step) == size


@given(st.lists(st.integers(1, 18), min_size=1, max_size=8), st.data())
def test_every_job_that_the_pool_has_nodes_for_can_be_dealt_to_the_racks(racks, data):
    nodes = data.draw(st.integers(1, sum(racks)))
    size = segment_size(nodes, racks)
    for _ in range(nodes // size):
        racks[racks.index(max(racks))] -= size
    assert (nodes % size, min(racks) >= 0) == (0, True)


def test_the_planner_counts_four_gpus_and_lets_tensor_parallelism_span_nodes():
    plan = json.loads(gpuyard(*PLAN, "--nodes=8", "--tp=8", "--format=json").stdout)
    assert (plan["fits"], plan["tp"], plan["shard"] * plan["replicas"] * plan["cp"]) == (True, 8, 4)
    assert "inside a rack" in gpuyard(*PLAN, "--nodes=32", "--tp=128").stderr
    assert "inside a node" in gpuyard(*PLAN, "--nodes=32", "--tp=16", "--gpu=b200").stderr


@pytest.mark.parametrize(("kind", "holder"), [("job", "Job"), ("trainjob", "TrainingRuntime")])
def test_an_emitted_job_claims_from_its_own_compute_domain(kind, holder):
    assert "arm64" in gpuyard(*PLAN, "--nodes=8", f"--emit={kind}").stderr
    made = {
        item["kind"]: item
        for item in yaml.safe_load_all(gpuyard(*PLAN, "--nodes=8", f"--emit={kind}", "--image=x").stdout)
    }
    job = made[holder] if kind == "job" else made[holder]["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]
    pod = job["spec"]["template"]["spec"]
    (claim,) = pod["resourceClaims"]
    assert (
        claim["resourceClaimTemplateName"] == made["ComputeDomain"]["spec"]["channel"]["resourceClaimTemplate"]["name"]
    )
    assert (pod["containers"][0]["resources"]["claims"], "podAffinity" in pod["affinity"]) == (
        [{"name": claim["name"]}],
        True,
    )
    assert "resourcesPerNode" not in str(made)
