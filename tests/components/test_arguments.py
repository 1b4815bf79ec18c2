"""The Python API is held to the same rule as a stack file: an argument takes effect, or is refused."""

import json

import pulumi
import pytest

from gpuyard import PROFILES, Capacity, Cluster, Gate, GateSpec, GpuPool, InputError, Network, Platform, Threshold
from gpuyard.components.aws.checkpoints import Checkpoints
from gpuyard.components.aws.datasets import DatasetReader
from gpuyard.components.aws.expiry import Expiry
from gpuyard.components.aws.shared_file_system import SharedFileSystem
from gpuyard.components.kubernetes.volumes import Volumes
from gpuyard.testing import declare
from tests.aws_mocks import alone, computed, eks_stack, mock_account, pool

SHAPE = {"pool": "a", "selector": {"a": "b"}, "nodes": 2, "gpus_per_node": 8, "devices_per_node": 8}
SHAPE |= {"fabric": PROFILES["efa"]}


def refused(function):
    with pytest.raises(InputError) as caught:
        function()
    return sorted(problem.path.rpartition(".")[2] for problem in caught.value.problems)


def test_a_spec_refuses_every_bad_argument_at_once_and_stored_json_is_read_leniently():
    assert refused(lambda: GateSpec(**SHAPE | {"nodes": "two"}, min_busbw=600)) == ["min_busbw", "nodes"]
    assert refused(lambda: GateSpec(**SHAPE, checks=["nccl-all-reduce-bw"])) == ["threshold"]
    assert refused(lambda: Threshold(busbw=1, source="", slack=5)) == ["slack"]
    stored = json.loads(GateSpec(**SHAPE).model_dump_json())
    stored["fabric"]["later"] = stored["later"] = 1
    assert GateSpec.model_validate_json(json.dumps(stored)) == GateSpec(**SHAPE)


@pytest.mark.parametrize(
    ("more", "names"),
    [
        ({"spot": True, "reservation": "cr-1", "nodes": "2"}, ["nodes", "reservation", "spot"]),
        ({"capacity": Capacity("reservation")}, ["capacity"]),
        ({"capacity": Capacity("spot", "cr-1")}, ["capacity"]),
        ({"capacity": Capacity("reserved", "cr-1")}, ["capacity"]),
        ({"capacity": "spot"}, ["capacity"]),
        ({"os": "windows", "instance_type": "p6e-gb200.36xlarge"}, ["instance_type", "os"]),
        ({"os": "ubuntu"}, ["image"]),
        ({"taints": [{"key": "a", "effect": "NO_SCHEDULE"}], "boot_script": "echo"}, ["boot_script", "taints"]),
        ({"extra_security_group_ids": "sg-1", "vpc_id": None}, ["extra_security_group_ids", "vpc_id"]),
    ],
)
def test_a_pool_refuses(more, names):
    assert refused(lambda: pool(**more)) == names


@pytest.mark.parametrize(
    "component",
    [Network, Cluster, GpuPool, Gate, Platform, Expiry, Checkpoints, SharedFileSystem, DatasetReader, Volumes],
)
def test_every_component_names_what_is_unknown_and_what_is_missing(component):
    names = refused(lambda: alone(lambda: component("a", {"colour": 1})))
    assert "colour" in names
    assert len(names) > 1


def test_al2023_is_amazon_linux():
    assert pool(os="al2023")[1] == pool()[1]


def test_values_that_pass_through_may_be_outputs():
    def later(value):
        return pulumi.Output.from_input(value)

    def program():
        args = {"instance_type": "p5.48xlarge", "nodes": 1, "image": later("1.36.1-20261201"), "disk_gib": later(500)}
        args |= dict.fromkeys(("cluster_name", "cluster_version", "cluster_security_group_id", "vpc_id"), later("x"))
        args |= dict.fromkeys(("service_cidr", "node_role_arn", "subnet_id", "kms_key_arn"), later("y"))
        return GpuPool(
            "a", args | {"capacity": Capacity("reservation", later("cr-1")), "tags": {"a": later("b")}}
        ).identity

    template = alone(program).one("LaunchTemplate").inputs
    assert template["blockDeviceMappings"][0]["ebs"].items() >= {"volumeSize": 500, "kmsKeyId": "y"}.items()
    assert template["capacityReservationSpecification"]["capacityReservationTarget"] == {
        "capacityReservationId": "cr-1"
    }


def with_subnets(account):
    def invoke(token, args):
        if token.endswith(":getSubnet"):
            return {"availabilityZoneId": "use2-az" + args["id"].removesuffix("-id")[-1]}
        return account.invoke(token, args)

    return invoke


def test_a_network_a_cluster_and_a_pool_need_few_arguments():
    def program():
        zones = ["use2-az1", "use2-az2"]
        network = Network("a", {"region": "us-east-2", "cidr": "10.0.0.0/16", "zone_ids": zones, "tags": {}})
        args = {"region": "us-east-2", "version": "1.36", "subnet_ids": network.cluster_subnet_ids, "tags": {}}
        cluster = Cluster("a", {**args, "system_nodes": 2, "system_instance_type": "m6i.xlarge"})
        return GpuPool("b", {"cluster": cluster, "instance_type": "g6.8xlarge", "nodes": 2}).identity

    made = declare(program, computed, with_subnets(mock_account()))
    group = made.one("NodeGroup", "b-nodes")
    assert (group.inputs["releaseVersion"], group.inputs["subnetIds"]) == ("1.36.1-20261201", ["a-private-use2-az1-id"])
    assert made.waits_for(group, made.one("Addon", "a-vpc-cni"))


def test_the_stacks_own_cluster_takes_a_further_pool():
    def extend(built):
        assert (built.pools.keys(), built.gates.keys(), bool(built.platform.releases)) == ({"gpu"}, {"gpu"}, True)
        subnet = built.cluster.outputs["subnet_ids"][0]
        GpuPool("more", {"cluster": built.cluster, "subnet_id": subnet, "instance_type": "g6.8xlarge", "nodes": 1})

    made = eks_stack(extend=extend)
    ours, theirs = (made.one("NodeGroup", name).inputs for name in ("gpu-nodes", "more-nodes"))
    assert all(ours[key] == theirs[key] for key in ("clusterName", "nodeRoleArn", "version"))
    assert made.result["cluster"].keys() >= {"arn", "subnet_ids", "security_group_id", "node_role_arn", "oidc_issuer"}
