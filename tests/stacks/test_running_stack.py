"""What the program decides from a stack's state and from what is running, on mocks."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from gpuyard.components.restart_guard import RestartGuardProvider
from gpuyard.deployment import Deployment
from gpuyard.errors import InputError
from gpuyard.rehearsal.aws.store import Resource
from gpuyard.testing import Survey
from tests.aws_mocks import GROUP, NETWORK, eks_stack
from tests.released import FIXTURES, released_on_mocks
from tests.support import REMOVE

WAITING = "cr-000000000000000f1"


def gpu_group(account):
    (group,) = account.store.find("NodeGroup", nodeGroupName="gpu")
    return group


def refusal_over(suffix, program, consent=""):
    resources = json.loads((FIXTURES / f"state-0.1.0{suffix}.json").read_text())["deployment"]["resources"]
    (stored,) = [item["inputs"] for item in resources if item["type"].endswith(":RestartGuard")]
    failures = RestartGuardProvider().check(stored, program.one("RestartGuard").inputs | {"consent": consent}).failures
    return failures[0].reason if failures else None


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"network.cidr": "10.1.0.0/16"}, "network.cidr: 10.1.0.0/16 needs a new VPC in place of 10.0.0.0/16"),
        (NETWORK, "network.subnetIds: the cluster is in vpc-.*, and EKS cannot move it"),
        ({"cluster.publicCidrs": []}, "nothing has a route into"),
    ],
)
def test_what_eks_cannot_do_is_refused_with_no_token(edits, message):
    with pytest.raises(InputError, match=message) as refusal:
        released_on_mocks("", edits)
    assert "allowRestart" not in str(refusal.value)


def test_a_peered_vpc_may_close_its_endpoint():
    program = released_on_mocks("", {"cluster.publicCidrs": [], "cluster.apiCidrs": ["172.16.0.0/16"]})
    assert program.one("Cluster").inputs["vpcConfig"]["endpointPublicAccess"] is False


def test_a_rule_that_was_added_by_hand_is_not_added_again():
    def open_by_hand(account):
        (group,) = account.store.find("ClusterSecurityGroup")
        rule = {
            "securityGroupId": group.id,
            "ipProtocol": "tcp",
            "fromPort": 443,
            "toPort": 443,
            "cidrIpv4": "10.0.0.0/16",
        }
        account.store.resources["sgr-1"] = Resource("SecurityGroupIngressRule", "sgr-1", rule)

    program = released_on_mocks("", {"cluster.apiCidrs": ["192.0.2.0/24"]}, open_by_hand)
    assert {item.inputs.get("cidrIpv4") for item in program.all("SecurityGroupIngressRule")} == {None, "192.0.2.0/24"}


def test_running_nodes_need_no_more_addresses_and_stay_in_their_subnet():
    def nearly_full(account):
        account.store.get("subnet-a").inputs["availableIpAddressCount"] = 50

    assert released_on_mocks("-supplied", spoil=nearly_full).one("NodeGroup").inputs["subnetIds"] == ["subnet-a"]
    with pytest.raises(InputError, match="about 100 addresses, and subnet-a has only 50 free"):
        released_on_mocks("-supplied", {"pools.gpu.nodes": 3}, nearly_full)


def test_the_stacks_own_operator_and_namespace_are_not_refused():
    existing = Survey("v1.35.0", "gpu-operator", "v26.7.0", ("gpu-operator",))
    assert released_on_mocks("-supplied", existing=existing).all("Release")


def test_a_setting_that_the_release_lacked_is_guarded_from_the_first_update():
    assert refusal_over("-supplied", released_on_mocks("-supplied")) is None
    program = released_on_mocks("-supplied", {"pools.gpu.extraSecurityGroupIds": [GROUP]})
    assert "because of pools.gpu.extraSecurityGroupIds" in refusal_over("-supplied", program)


@pytest.mark.parametrize("nodes", [0, 2])
def test_dropping_slurm_needs_consent_with_or_without_nodes(nodes):
    program = released_on_mocks("-slurm", {"recipe.platform": REMOVE, "pools.gpu.nodes": nodes})
    refusal = refusal_over("-slurm", program)
    assert "every Slurm controller and NodeSet" in refusal
    assert "would restart" not in refusal
    assert refusal_over("-slurm", program, refusal.rpartition(" ")[2]) is None


@pytest.mark.parametrize(
    ("name", "namespace", "edits", "lost"),
    [
        ("kueue", "kueue-system", {}, "Workload"),
        ("kubeflow-trainer", "kubeflow", {}, "TrainJob"),
        ("kueue", "moved", {"recipe.mixins": ["kueue"]}, "Workload"),
        ("kueue", "kueue-system", {"recipe.mixins": ["kueue"]}, None),
        ("kube-prometheus-stack", "monitoring", {}, None),
    ],
)
def test_which_uninstalls_are_guarded(name, namespace, edits, lost):
    release = {
        "type": "kubernetes:helm.sh/v3:Release",
        "urn": f"urn::p::t::{name}",
        "inputs": {"name": name, "namespace": namespace},
    }
    program = eks_stack(edits, deployed=Deployment({"resources": [release]}))
    failures = RestartGuardProvider().check({}, program.one("RestartGuard").inputs).failures
    assert [lost in failure.reason for failure in failures] == ([True] if lost else [])


@pytest.mark.parametrize(("hours", "held"), [(72, True), (1, False)])
def test_a_block_is_held_empty_until_its_start_unless_that_is_near(hours, held):
    start = (datetime.now(UTC) + timedelta(hours=hours)).replace(microsecond=0)

    def move(account):
        block = account.store.region.reservations[WAITING]
        block.start, block.end = start, start + timedelta(days=1)

    program = released_on_mocks("-waiting", spoil=move)
    assert program.one("NodeGroup", "gpu-nodes").inputs["scalingConfig"]["desiredSize"] == (0 if held else 2)
    keys = ("startTime", "minSize", "desiredCapacity", "maxSize")
    actions = [[item.inputs[key] for key in keys] for item in program.all("Schedule")]
    assert actions == ([[f"{start:%Y-%m-%dT%H:%M:%SZ}", 0, 2, 2]] if held else [])


@pytest.mark.parametrize(
    ("suffix", "spoil", "remade"),
    [
        ("", id, False),
        ("", lambda account: gpu_group(account).computed.update(status="DEGRADED"), False),
        ("", lambda account: account.fleet.suspended.add(gpu_group(account).id), False),
        ("", lambda account: gpu_group(account).computed.update(status="CREATE_FAILED"), True),
        ("", lambda account: account.delete("NodeGroup", gpu_group(account).id, {}), True),
        ("-waiting", lambda account: account.fleet.catch_up(datetime.now(UTC) + timedelta(hours=25)), True),
    ],
)
def test_only_a_group_that_can_never_fill_is_made_again(suffix, spoil, remade):
    group = released_on_mocks(suffix, spoil=spoil).one("NodeGroup", "gpu-nodes")
    assert ("tags" in group.request.replaceOnChanges, "gpuyard:attempt" in group.inputs["tags"]) == (remade, remade)


@pytest.mark.parametrize(
    "edits", [{"recipe.platform": "slurm"}, {"recipe.mixins": ["monitoring"]}, {"recipe.mixins": ["scheduler-kai"]}]
)
def test_the_pools_wait_for_what_operators_start(edits):
    program = eks_stack({"recipe.os": "ubuntu", **edits})
    assert program.waits_for(program.one("NodeGroup", "gpu-nodes"), program.one("OperandWait"))
    assert all(program.waits_for(program.one("OperandWait"), release) for release in program.all("Release"))
