import json

import pytest

from gpuyard.components.aws.cluster import ADDONS, ADDONS_BEFORE_NODES, Cluster
from tests.aws_mocks import alone

ADMIN = "arn:aws:iam::123456789012:role/team/admins"


def cluster(**more):
    args = {
        "region": "us-east-2",
        "version": "1.36",
        "subnet_ids": ["a", "b"],
        "addon_versions": dict.fromkeys(ADDONS, "v1"),
        "system_nodes": 2,
        "system_instance_type": "m6i.xlarge",
        "tags": {},
    }
    return alone(lambda: Cluster("c", args | more).kubeconfig)


@pytest.fixture(scope="module")
def program():
    return cluster(admin_roles=[ADMIN], aws_flags=["--profile", "lab"])


@pytest.mark.parametrize("name", ADDONS)
def test_addons_come_in_the_order_that_works(program, name):
    addon, nodes = program.one("Addon", f"c-{name}"), program.one("NodeGroup")
    assert program.waits_for(nodes, addon) if name in ADDONS_BEFORE_NODES else program.waits_for(addon, nodes)


def test_nodes_wait_for_their_policies(program):
    attachments = [item for item in program.all("RolePolicyAttachment") if item.inputs["role"] == "c-node"]
    assert len(attachments) >= 3
    assert all(program.waits_for(program.one("NodeGroup"), item) for item in attachments)


def test_the_kubeconfig_runs_the_aws_cli_for_each_token(program):
    command = json.loads(program.result)["users"][0]["user"]["exec"]
    assert [command["command"], *command["args"]][:5] == ["aws", "eks", "get-token", "--cluster-name", "c"]
    assert command["args"][-2:] == ["--profile", "lab"]


def test_admins_get_access_entries(program):
    assert program.one("Cluster").inputs["accessConfig"]["authenticationMode"] == "API"
    assert program.one("AccessEntry").inputs["principalArn"] == ADMIN
    assert program.one("AccessPolicyAssociation").inputs["accessScope"] == {"type": "cluster"}


def test_the_default_storage_class_is_encrypted(program):
    storage = program.one("StorageClass").inputs
    assert storage["metadata"]["annotations"] == {"storageclass.kubernetes.io/is-default-class": "true"}
    assert storage["parameters"]["encrypted"] == "true"


def test_no_public_range_means_a_private_endpoint():
    vpc = cluster(public_cidrs=[]).one("Cluster").inputs["vpcConfig"]
    assert (vpc["endpointPrivateAccess"], vpc["endpointPublicAccess"]) == (True, False)


def test_the_kubernetes_provider_waits_for_the_cpu_pool(program):
    assert program.waits_for(program.one("kubernetes"), program.one("NodeGroup"))


def test_nodes_can_be_reached_through_session_manager(program):
    assert program.one("RolePolicyAttachment", "c-node-AmazonSSMManagedInstanceCore").inputs["role"] == "c-node"
