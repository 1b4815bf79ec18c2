"""What a user declares beside `gpuyard.run()` shares its state, and is never taken for the stack's own."""

import json

import pytest

from gpuyard.deployment import Deployment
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


def test_their_pool_gets_no_timer():
    group = resource("aws:eks/nodeGroup:NodeGroup", "small-nodes", "gpuyard:aws:GpuPool$")
    program = eks_stack({"expiry.at": "2099-01-01T00:00:00Z"}, deployed=Deployment({"resources": [group]}))
    assert [item.name for item in program.all("Schedule")] == ["gpuyard-expire-gpu"]
