import json
from datetime import UTC, datetime, timedelta

import pytest

from gpuyard.rehearsal.aws.api_model import model_problems
from gpuyard.rehearsal.aws.kinds import KINDS
from gpuyard.rehearsal.aws.region import Region
from gpuyard.validation.model.spec import GateSpec
from tests.aws_mocks import eks_stack

BLOCK = "cr-000000000000000a1"


@pytest.fixture(scope="module")
def program():
    edits = {"pools.spare": {"nodes": 1, "spot": True}, "expiry.at": "2099-01-01T03:00:00+03:00", "tags.team": "ml"}
    return eks_stack({**edits, "recipe.os": "ubuntu", "recipe.platform": "kubeflow"})


@pytest.mark.parametrize("pool", ["gpu", "spare"])
def test_gpus_come_last_and_go_first(program, pool):
    nodes = program.one("NodeGroup", f"{pool}-nodes")
    earlier = [
        item
        for kind in ("Release", "Addon", "Route", "Schedule", "ClusterTrainingRuntime")
        for item in program.all(kind)
    ]
    assert all(program.waits_for(nodes, item) for item in earlier)
    assert program.waits_for(program.one("Measurement", f"{pool}-nccl"), nodes)


def test_pools_do_not_wait_for_each_other(program):
    assert not program.waits_for(program.one("Measurement", "gpu-nccl"), program.one("NodeGroup", "spare-nodes"))


def test_the_guard_is_upstream_of_all_that_can_restart_a_node(program):
    guarded = [
        item
        for kind in ("LaunchTemplate", "NodeGroup", "Release", "Cluster", "Vpc", "Remembered")
        for item in program.all(kind)
    ]
    assert all(program.waits_for(item, program.one("RestartGuard")) for item in guarded)


def test_no_kubernetes_object_uses_the_ambient_kubeconfig_or_blocks_a_destroy(program):
    objects = [item for item in program.resources if item.type.startswith("kubernetes:")]
    assert len(objects) > 5
    assert all("pulumi:providers:kubernetes::gpuyard" in item.request.provider for item in objects)
    assert {item.request.deletedWith for item in objects} == {program.one("Cluster").urn}


def test_no_ordinary_pod_can_reach_its_nodes_credentials(program):
    one_hop = {"httpEndpoint": "enabled", "httpTokens": "required", "httpPutResponseHopLimit": 1}
    assert {item.name: item.inputs["metadataOptions"] for item in program.all("LaunchTemplate")} == dict.fromkeys(
        ("gpuyard-system", "gpu-nodes", "spare-nodes"), one_hop
    )


def test_the_timer_deletes_each_pool_from_the_deadline_on(program):
    schedule = program.one("Schedule", "gpuyard-expire-spare").inputs
    assert (schedule["startDate"], schedule["scheduleExpression"]) == ("2099-01-01T00:00:00Z", "rate(10 minutes)")
    assert json.loads(schedule["target"]["input"]) == {"ClusterName": "gpuyard", "NodegroupName": "spare"}


def test_every_aws_input_fits_botocores_models(program):
    for item in program.resources:
        if item.type.startswith("aws:"):
            kind = KINDS[item.kind]
            inputs = json.loads(json.dumps(item.inputs), parse_float=lambda text: int(float(text)))
            assert model_problems(kind, {**({kind.auto_name: item.name} if kind.auto_name else {}), **inputs}) == []


def test_outputs(program):
    outputs = program.result
    assert set(outputs) == {"kubeconfig", "kubeconfig_command", "cluster", "pools", "recipe", "validation"}
    assert (outputs["pools"]["gpu"]["cost_per_hour"], outputs["pools"]["spare"]["capacity"]) == (227.87, "spot")
    assert set(outputs["validation"]["pools"]) == {"gpu", "spare"}


def test_a_reservation_id_is_all_that_a_pool_needs():
    region = Region("us-east-2")
    for end in (datetime(2099, 1, 1, 11, 30, tzinfo=UTC) + timedelta(days=days) for days in (0, 7)):
        region.reservations[BLOCK].end = end
        program = eks_stack({"pools.gpu": {"reservation": BLOCK}}, region=region)
        pool = program.result["pools"]["gpu"]
        assert (pool["nodes"], pool["zone"], pool["usable_until"]) == (4, "use2-az2", f"{end:%Y-%m-%d}T10:50:00Z")
        assert program.one("NodeGroup", "gpu-nodes").inputs["subnetIds"] == ["gpuyard-private-use2-az2-id"]


@pytest.mark.parametrize(
    ("edits", "code"), [({"validation.enabled": False}, "disabled"), ({"pools.gpu.nodes": 0}, "empty-pool")]
)
def test_what_cannot_be_measured_is_skipped(edits, code):
    spec = GateSpec.model_validate_json(eks_stack(edits).one("Measurement").inputs["spec"])
    assert spec.skipped.code == code
