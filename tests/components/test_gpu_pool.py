import base64
import email

import pytest
import yaml

from gpuyard import Capacity
from tests.aws_mocks import pool


def test_awss_nine_entry_layout_with_both_groups_on_each():
    interfaces = pool()[1]["networkInterfaces"]
    assert [(item["networkCardIndex"], item["deviceIndex"], item["interfaceType"]) for item in interfaces] == [
        (0, 0, "interface"),
        (0, 1, "efa-only"),
        *((card, 0, "efa-only") for card in range(1, 8)),
    ]
    assert all(item["securityGroups"] == ["sg-cluster", "gpu-efa-id"] for item in interfaces)


@pytest.mark.parametrize("direction", ["Ingress", "Egress"])
def test_nodes_wait_for_a_rule_that_names_the_group_itself(direction):
    program, _, group = pool()
    rule = program.one(f"SecurityGroup{direction}Rule")
    assert rule.inputs["securityGroupId"] == rule.inputs["referencedSecurityGroupId"] == "gpu-efa-id"
    assert rule.inputs["ipProtocol"] == "-1"
    assert program.waits_for(group, rule)


def test_disks_metadata_taint_and_updates():
    _, template, group = pool()
    (part,) = email.message_from_bytes(base64.b64decode(template["userData"])).get_payload()
    assert part.get_content_type() == "application/node.eks.aws"
    assert yaml.safe_load(part.get_payload())["spec"]["instance"]["localStorage"] == {"strategy": "RAID0"}
    assert template["blockDeviceMappings"][0]["ebs"]["encrypted"] == "true"
    assert template["metadataOptions"]["httpTokens"] == "required"
    assert group.inputs["taints"] == [{"key": "nvidia.com/gpu", "value": "true", "effect": "NO_SCHEDULE"}]
    assert (group.inputs["updateConfig"]["updateStrategy"], group.request.deleteBeforeReplace) == ("MINIMAL", True)
    assert (group.inputs["subnetIds"], group.inputs["launchTemplate"]["version"]) == (["subnet"], "1")


@pytest.mark.parametrize(
    ("capacity", "capacity_type", "placement", "market"),
    [
        (Capacity(), "ON_DEMAND", "gpu-placement", None),
        (Capacity("spot"), "SPOT", "gpu-placement", None),
        (Capacity("reservation", "cr-1"), "ON_DEMAND", None, None),
        (Capacity("reservation", "cr-1", "theirs"), "ON_DEMAND", "theirs", None),
        (Capacity("capacity-block", "cr-1"), "CAPACITY_BLOCK", None, "capacity-block"),
    ],
)
def test_each_way_to_pay(capacity, capacity_type, placement, market):
    program, template, group = pool(capacity=capacity)
    target = template.get("capacityReservationSpecification", {}).get("capacityReservationTarget", {})
    assert (group.inputs["capacityType"], target.get("capacityReservationId")) == (
        capacity_type,
        capacity.reservation_id,
    )
    assert template.get("placement", {}).get("groupName") == placement
    assert template.get("instanceMarketOptions", {}).get("marketType") == market
    assert len(program.all("PlacementGroup")) == (capacity.reservation_id is None)


def test_a_custom_image_leaves_the_eks_image_fields_out():
    _, template, group = pool(os="ubuntu", image="ami-1", root_device="/dev/sda1")
    assert template["imageId"] == "ami-1"
    assert not {"amiType", "version", "releaseVersion"} & group.inputs.keys()


def test_an_empty_pool_keeps_a_legal_maximum():
    assert pool(nodes=0)[2].inputs["scalingConfig"] == {"minSize": 0, "desiredSize": 0, "maxSize": 1}
