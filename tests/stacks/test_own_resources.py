"""What a user declares beside `gpuyard.run()` shares its state, and is never taken for the stack's own."""

import json

import pytest

from gpuyard import GpuPool
from gpuyard.project.state import Deployment
from tests.aws_mocks import eks_stack
from tests.released import FIXTURES


def resource(type, name, parent="", **inputs):
    urn = f"urn:pulumi:s::p::{parent}{type}::{name}"
    return {"type": type, "urn": urn, "id": f"c:{name}", "custom": True, "inputs": inputs, "outputs": inputs}


@pytest.mark.parametrize("inputs", [{}, {"startDate": "2100-01-01T00:00:00Z"}])
def test_their_schedule_is_not_the_deadline(inputs):
    resources = json.loads((FIXTURES / "state-0.1.0-block.json").read_text())["deployment"]["resources"]
    theirs = resource("aws:scheduler/schedule:Schedule", "nightly", **inputs)
    assert Deployment({"resources": [*resources, theirs]}).deadline.year == 2099


@pytest.mark.parametrize(("parent", "name"), [("", "kueue"), ("gpuyard:kubernetes:Platform$", "mine-kueue")])
def test_their_chart_is_not_being_uninstalled(parent, name):
    release = resource("kubernetes:helm.sh/v3:Release", name, parent) | {"inputs": {"name": "kueue"}}
    assert eks_stack(deployed=Deployment({"resources": [release]})).all("NodeGroup")


DEADLINE = {"expiry.at": "2099-01-01T00:00:00Z"}


def their_pool(built):
    GpuPool("small", {"cluster": built.cluster, "instance_type": "g6.8xlarge", "nodes": 2, "subnet_id": "subnet-a"})


def test_their_pool_is_not_taken_for_a_departing_one():
    group = resource("aws:eks/nodeGroup:NodeGroup", "small-nodes", "gpuyard:aws:GpuPool$")
    program = eks_stack(DEADLINE, deployed=Deployment({"resources": [group]}))
    assert [item.name for item in program.all("Schedule")] == ["gpuyard-expire-gpu"]


def test_their_pool_waits_for_a_timer_that_may_delete_it():
    program = eks_stack(DEADLINE, extend=their_pool)
    group, timer = program.one("NodeGroup", "small-nodes"), program.one("Schedule", "small-expire-small")
    assert program.waits_for(group, timer)
    assert timer.inputs["startDate"] == DEADLINE["expiry.at"]
    (statement,) = json.loads(program.one("RolePolicy", "small-expiry").inputs["policy"])["Statement"]
    assert statement["Resource"][0].endswith(":nodegroup/gpuyard/small/*")
    tags = {f"aws:ResourceTag/{key}": value for key, value in group.inputs["tags"].items()}
    assert statement["Condition"]["StringEquals"].items() <= tags.items()


def test_a_deadline_does_not_restart_their_nodes():
    templates = [eks_stack(edits, extend=their_pool).one("LaunchTemplate", "small-nodes") for edits in ({}, DEADLINE)]
    assert "tags" in templates[1].request.ignoreChanges
    assert templates[0].inputs | {"tags": None} == templates[1].inputs | {"tags": None}
