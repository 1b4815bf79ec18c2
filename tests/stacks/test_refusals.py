from datetime import UTC, datetime, timedelta

import pytest

from gpuyard.errors import InputError
from gpuyard.rehearsal.aws.region import Region
from gpuyard.stacks import program
from gpuyard.stacks.config.loading import RawConfig, load
from gpuyard.support.timestamps import instant
from tests.aws_mocks import config_with, eks_stack
from tests.support import REMOVE, ROOT, overlay, write_files

BLOCK, EXPIRED = "cr-000000000000000a1", "cr-000000000000000e1"


@pytest.fixture(autouse=True)
def nothing_is_declared(monkeypatch):
    monkeypatch.setattr(program, "Guard", lambda *_: pytest.fail("the first resource was declared"))


def refusal(edits, **options):
    with pytest.raises(InputError) as caught:
        eks_stack(edits, **options)
    return caught.value.problems


@pytest.mark.parametrize(
    ("edits", "start", "remedy"),
    [
        ({"pools.gpu.nodez": 2}, "pools.gpu.nodez: unknown key", "Did you mean 'nodes'"),
        ({"pools.gpu.disk_gib": 200}, "pools.gpu.disk_gib: unknown key", "Did you mean 'diskGib'"),
        ({"valdation": {}}, "valdation: unknown key", "Did you mean 'validation'"),
        ({"pools.gpu.nodes": "two"}, 'pools.gpu.nodes: "two" is refused', "valid integer"),
        ({"pools.gpu.nodes": True}, "pools.gpu.nodes: true is refused", "Give a number"),
        ({"pools.gpu.nodes": -1}, "pools.gpu.nodes: -1", "greater than or equal to 0"),
        ({"pools.gpu.nodes": REMOVE}, "pools.gpu.nodes: missing", "or a reservation"),
        ({"pools": {}}, "pools: {}", "at least 1"),
        ({"pools": {"My Pool": {"nodes": 1}}}, "pools.My Pool:", "lower-case"),
        ({"recipe": REMOVE}, "recipe: missing", "Add it"),
        ({"cluster.version": 1.3}, "cluster.version: 1.3 is refused", 'Write it in quotes: "1.30"'),
        ({"cluster.version": "1.30"}, "cluster.version: 1.30 does not meet", "1.33 and later"),
        ({"cluster.version": "1.37", "recipe.os": "ubuntu"}, "cluster.version: no ubuntu GPU image", "another version"),
        ({"cluster.systemInstanceType": "m7g.large"}, "cluster.systemInstanceType:", "m6i.xlarge"),
        ({"pools.gpu.instanceType": "p6-b200.24xlarge"}, "pools.gpu.instanceType:", "Did you mean 'p6-b200.48xlarge'"),
        ({"pools.gpu.instanceType": "p6e-gb200.48xlarge"}, "pools.gpu.instanceType:", "p6e-gb200.36xlarge"),
        ({"pools.gpu.instanceType": "Standard_ND96isr_B200_v6"}, "pools.gpu.instanceType:", "ND128isr_GB300_v6"),
        ({"pools.gpu.zone": "us-east-2a"}, "pools.gpu.zone: us-east-2a is a zone name", "use2-az2"),
        ({"pools.gpu.zone": "use1-az1", "aws:region": "us-east-1"}, "pools.gpu.zone:", "use1-az6"),
        ({"pools.gpu.image": "ami-0123456789abcdef0"}, "pools.gpu.image:", "1.36.0-"),
        ({"pools.gpu.labels": {"node-role.kubernetes.io/gpu": "a"}}, "pools.gpu.labels.node-role", "reserved"),
        ({"pools.gpu.labels.team": "a b"}, "pools.gpu.labels.team:", "1 to 63"),
        ({"tags.version": 1.1}, "tags.version: 1.1", "in quotes"),
        ({"tags": {"aws:x": "y"}}, "tags.aws:x:", "reserved"),
        ({"aws:region": "eu-west-1"}, "aws:region: no zone here offers", "Choose a region"),
        ({"aws:region": REMOVE}, "aws:region: missing", "us-east-2"),
        ({"network.cidr": "10.0.0.0/24"}, "network.cidr:", "/16, /17 or /18"),
        ({"validation.minBusbw": "inf"}, "validation.minBusbw:", "finite"),
        ({"validation.timeout": 30}, "validation.timeout:", "with a unit"),
        ({"validation": {"enabled": False, "required": True}}, "validation.required:", "Change one"),
        ({"expiry.at": "2099-01-01 18:00"}, "expiry.at:", "with its zone"),
        ({"expiry.at": "2020-01-01T18:00:00Z"}, "expiry.at: 2020-01-01T18:00:00Z has passed", "later time"),
        ({"testbed.id": "pr-1"}, "expiry.at: missing", "deadline"),
        ({"recipe.accelerator": "v100"}, "recipe.accelerator: no overlay serves 'v100'", "b200"),
        ({"recipe.data": "nowhere"}, "recipe.data:", "project's root"),
        ({"recipe.overrides": {"gpu-operatr": {}}}, "recipe.overrides.gpu-operatr:", "Did you mean 'gpu-operator'"),
        (
            {"recipe.overrides.gpu-operator.driver.enabled": True},
            "recipe.overrides.gpu-operator: the driver has two",
            "false",
        ),
        ({"pools.gpu.reservation": "cr-0123456789abcdef0"}, "pools.gpu.reservation:", "not in us-east-2"),
        ({"pools.gpu.reservation": EXPIRED}, "pools.gpu.reservation:", "has expired"),
        ({"pools.gpu": {"reservation": BLOCK, "spot": True}}, "pools.gpu.spot:", "Remove one"),
        ({"pools.gpu": {"reservation": BLOCK, "nodes": 5}}, "pools.gpu.nodes: 5 nodes", "which has 4"),
        ({"pools.gpu": {"reservation": BLOCK, "zone": "use2-az1"}}, "pools.gpu.zone:", "(use2-az2)"),
        (
            {"pools": {name: {"reservation": BLOCK, "nodes": 3} for name in "ab"}},
            "pools.a.nodes: 6 nodes",
            "which has 4",
        ),
    ],
)
def test_a_bad_setting_is_refused_with_its_path_and_remedy(edits, start, remedy):
    problem = refusal(edits)[0]
    assert problem.startswith(start), problem
    assert remedy in problem, problem


def test_every_error_comes_at_once():
    problems = refusal({"pools.gpu.nodes": "x", "pools.gpu.instanceType": "y", "z": 1, "recipe.platform": "ray"})
    assert {problem.split(":")[0] for problem in problems} == {
        "pools.gpu.nodes",
        "pools.gpu.instanceType",
        "z",
        "recipe.platform",
    }


@pytest.mark.parametrize("recipe", [{"service": "aks"}, {"service": "oke"}])
def test_a_stub_says_what_is_missing(recipe):
    (problem,) = refusal({"recipe": {"accelerator": "b200", "intent": "training", **recipe}})
    assert f"{recipe['service']} is a stub for creating clusters. Missing: " in problem


def test_an_operator_below_the_floor_is_refused_at_preview(tmp_path):
    criteria = {"service": "eks", "accelerator": "b200", "intent": "training"}
    mine = overlay("mine", criteria=criteria, componentRefs=[{"name": "gpu-operator", "version": "v25.3.0"}])
    (problem,) = refusal({"recipe.data": "data"}, project=write_files(tmp_path, {"data/mine.yaml": mine}))
    assert "v25.3.0 does not meet Deployment.gpu-operator.version '>= v25.10.0'" in problem


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"instance_type": "p5.48xlarge"}, "is for p5.48xlarge"),
        ({"end": datetime.now(UTC) + timedelta(minutes=39)}, "has expired"),
    ],
)
def test_a_block_that_cannot_serve_the_pool(change, message):
    region = Region("us-east-2")
    vars(region.reservations[BLOCK]).update(change)
    assert message in refusal({"pools.gpu.reservation": BLOCK}, region=region)[0]


def test_a_secret_never_shows_in_an_error():
    edits = {"recipe.overrides.gpu-operator": "hunter2", "tags.token": "hunter2!"}
    problems = refusal(edits, secret_keys=["gpuyard:recipe", "gpuyard:tags"])
    assert len(problems) == 3
    assert "hunter2" not in str(problems)


@pytest.mark.parametrize(
    "text", ["2027-01-31T18:00:00Z", "2027-01-31 18:00 UTC", "2027-01-31t18:00:00.5z", "2027-02-01T03:00:00+09:00"]
)
def test_an_instant_is_the_same_in_any_zone(text):
    assert instant(text) == datetime(2027, 1, 31, 18, tzinfo=UTC)


def test_config_as_people_type_it():
    edits = {"recipe.service": " EKS", "pools.gpu": {"nodes": "2", "spot": "false"}, "cluster.version": 1.36}
    config = load(
        "s", RawConfig(config_with({**edits, "validation": None, "tags.team": 7})), ROOT, datetime.now(UTC)
    ).config
    assert (config.recipe.service, config.pools["gpu"].nodes, config.cluster.version) == ("eks", 2, "1.36")
    assert config.tags == {"team": "7"}
