"""The stand-in must refuse what AWS would, or a rehearsal proves nothing."""

import base64
import gzip
import json
from importlib.resources import files

import pytest

from gpuyard.clouds.registry import INSTANCE_TYPES
from gpuyard.rehearsal.aws.api_model import model_problems
from gpuyard.rehearsal.aws.kinds import KINDS
from gpuyard.rehearsal.aws.region import GPU_TYPES, MANAGED_POLICIES, Region
from gpuyard.rehearsal.aws.rules import rule_problems
from gpuyard.rehearsal.aws.store import Resource, Store
from gpuyard.rehearsal.provider import Rejected

TEMPLATE, SUBNETS = "lt-00000000000000001", ["subnet-00000000000000001", "subnet-00000000000000002"]
GROUP = {"clusterName": "c", "nodeGroupName": "g", "nodeRoleArn": "arn:role/r", "subnetIds": SUBNETS[:1]}
GROUP |= {
    "launchTemplate": {"id": TEMPLATE, "version": "1"},
    "scalingConfig": {"minSize": 0, "desiredSize": 1, "maxSize": 1},
}
B200 = {"instanceType": "p6-b200.48xlarge"}
BLOCK = {
    "instanceMarketOptions": {"marketType": "capacity-block"},
    "capacityReservationSpecification": {
        "capacityReservationTarget": {"capacityReservationId": "cr-000000000000000a1"}
    },
}


def moto_record(name):
    data = (files("moto") / "ec2/resources" / f"{name}.json.gz").read_bytes()
    return json.loads(gzip.decompress(data))


def store_with(template):
    store = Store(Region("us-east-2"))
    trust = json.dumps({"Statement": [{"Principal": {"Service": "ec2.amazonaws.com"}, "Action": ["sts:AssumeRole"]}]})
    resources = [Resource("Subnet", id, {"availabilityZoneId": f"use2-az{n}"}) for n, id in enumerate(SUBNETS, 2)]
    resources += [Resource("Cluster", "c", {}), Resource("Role", "r", {"assumeRolePolicy": trust})]
    store.resources = {
        item.id: item for item in [*resources, Resource("LaunchTemplate", TEMPLATE, {}, {"versions": [template]})]
    }
    return store


@pytest.mark.parametrize(
    ("kind", "inputs", "message"),
    [
        ("NodeGroup", {**GROUP, "taints": [{"key": "k", "effect": "NoSchedule"}]}, "AWS takes NO_SCHEDULE"),
        ("NodeGroup", {**GROUP, "scalingConfig": {"maxSize": 0}}, "outside AWS's limits"),
        ("NodeGroup", {**GROUP, "capacityTyp": "SPOT"}, "is not part of AWS's"),
        ("LaunchTemplate", {"instanceType": "p6e-gb200.48xlarge"}, "AWS takes"),
        ("Role", {"name": "no spaces", "assumeRolePolicy": "{}"}, "does not match"),
        ("Role", {"name": "r"}, "lacks AssumeRolePolicyDocument"),
    ],
)
def test_botocores_models_are_enforced(kind, inputs, message):
    assert message in str(model_problems(KINDS[kind], inputs))


@pytest.mark.parametrize(
    ("interfaces", "message"),
    [
        ([(0, 0, "efa-only")], "cannot be of type 'efa-only'"),
        ([(0, 0, "efa_only")], "cannot be of type 'efa_only'"),
        ([(0, 0, "efa"), (8, 0, "efa-only")], "has no slot (8, 0)"),
        ([(0, 0, "efa"), (0, 1, "efa-only")], "takes one at most"),
        ([(0, 0, "efa"), (0, 0, "interface")], "distinct"),
    ],
)
def test_bad_interface_layouts(interfaces, message):
    entries = [
        dict(zip(("networkCardIndex", "deviceIndex", "interfaceType"), item, strict=True)) for item in interfaces
    ]
    assert message in str(
        rule_problems(store_with({}), Resource("LaunchTemplate", "t", {**B200, "networkInterfaces": entries}))
    )


@pytest.mark.parametrize(
    ("group", "template", "message"),
    [
        ({}, B200, None),
        ({"capacityType": "CAPACITY_BLOCK"}, B200 | BLOCK, None),
        ({}, {}, "t3.medium"),
        ({"subnetIds": SUBNETS}, B200, "single zone"),
        ({"subnetIds": ["subnet-00000000000000009"]}, B200, "does not exist"),
        ({"scalingConfig": {"minSize": 2, "desiredSize": 1, "maxSize": 2}}, B200, "min <= desired"),
        ({"diskSize": 100}, B200, "diskSize cannot be combined"),
        ({"amiType": "CUSTOM"}, {**B200, "imageId": "ami-1"}, "amiType cannot be combined"),
        ({}, {**B200, "userData": base64.b64encode(b"#!/bin/sh").decode()}, "MIME multipart"),
        ({}, B200 | BLOCK, "Capacity Block, and nothing else"),
        ({"capacityType": "CAPACITY_BLOCK", "subnetIds": SUBNETS[1:]}, B200 | BLOCK, "does not match"),
        ({"capacityType": "CAPACITY_BLOCK"}, {**B200, **BLOCK, "placement": {"groupName": "p"}}, "placement group"),
    ],
)
def test_node_group_rules(group, template, message):
    problems = rule_problems(store_with(template), Resource("NodeGroup", "c:g", GROUP | group))
    assert message in str(problems) if message else problems == []


def test_what_is_in_use_cannot_be_deleted():
    store = store_with(B200)
    store.resources["c:g"] = Resource("NodeGroup", "c:g", GROUP)
    with pytest.raises(Rejected, match="DependencyViolation"):
        store.remove(SUBNETS[0])


@pytest.fixture(scope="module")
def instance_records():
    return moto_record("instance_types")


@pytest.mark.parametrize("name", GPU_TYPES)
def test_both_hardware_tables_match_awss_own_records(instance_records, name):
    record, simulated, ours = instance_records[name], GPU_TYPES[name], INSTANCE_TYPES[name]
    network, (gpus,) = record["NetworkInfo"], record["GpuInfo"]["Gpus"]
    assert gpus["Count"] == simulated.gpus == ours.gpus
    assert gpus["MemoryInfo"]["SizeInMiB"] // 1024 == int(simulated.memory_gib) == ours.gpu_memory_gib
    assert gpus["Name"].lower() == ours.accelerator
    assert record["VCpuInfo"]["DefaultVCpus"] == ours.vcpus
    assert network["EfaInfo"]["MaximumEfaInterfaces"] == len(simulated.efa_cards) == ours.fabric_devices
    assert network["MaximumNetworkCards"] == simulated.cards
    slots = {card["NetworkCardIndex"]: card["MaximumNetworkInterfaces"] for card in network["NetworkCards"]}
    assert slots[0] == simulated.interfaces_per_card
    assert all(item.device < slots[item.card] for item in ours.interfaces)


@pytest.mark.parametrize("region", ["us-east-1", "us-east-2", "us-west-2"])
def test_offerings_match_awss_own_records(region):
    offerings = moto_record(f"instance_type_offerings/availability-zone-id/{region}")
    for name in GPU_TYPES:
        recorded = {
            item["Location"] for item in offerings if item["InstanceType"] == name and item["Location"].count("-") == 1
        }
        assert Region(region).zones_offering(name) == sorted(recorded)


def test_the_managed_policies_exist():
    from moto.iam.aws_managed_policies import aws_managed_policies_data

    policies = {f"{entry['Path']}{name}"[1:] for name, entry in json.loads(aws_managed_policies_data).items()}
    assert set(MANAGED_POLICIES) <= policies
