"""What the program decides from a stack's state and from what is running, on mocks."""

import json
import re
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import pytest

from gpuyard.errors import ConsentNeeded, InputError
from gpuyard.project.state import Deployment
from gpuyard.rehearsal.aws.store import Resource
from gpuyard.stacks.checks.running_jobs import RunningJobs
from gpuyard.testing import Survey
from tests.aws_mocks import GROUP, NETWORK, eks_stack
from tests.gke_mocks import gke_stack
from tests.released import FIXTURES, released_on_mocks
from tests.support import ATTACH, KUBECONFIG, REMOVE, guard_refusal, token_in

WAITING = "cr-000000000000000f1"


@pytest.fixture(autouse=True)
def running_jobs(monkeypatch):
    """By node. On mocks there is no cluster to ask."""
    jobs = {}
    monkeypatch.setattr(RunningJobs, "on_nodes", lambda *_: jobs)
    return jobs


def gpu_group(account):
    (group,) = account.store.find("NodeGroup", nodeGroupName="gpu")
    return group


def refusal_of(suffix, edits=None, spoil=id):
    try:
        released_on_mocks(suffix, edits, spoil)
    except ConsentNeeded as refusal:
        return str(refusal)
    return None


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
    assert refusal_of("-supplied") is None
    assert "because of pools.gpu.extraSecurityGroupIds" in refusal_of(
        "-supplied", {"pools.gpu.extraSecurityGroupIds": [GROUP]}
    )


@pytest.mark.parametrize("nodes", [0, 2])
def test_dropping_slurm_needs_consent_with_or_without_nodes(nodes):
    edits = {"recipe.platform": REMOVE, "pools.gpu.nodes": nodes}
    refusal = refusal_of("-slurm", edits)
    assert "every Slurm controller and NodeSet" in refusal
    assert "would restart" not in refusal
    assert refusal_of("-slurm", edits | {"allowRestart": refusal.rpartition(" ")[2]}) is None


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
        "urn": f"urn::p::gpuyard:kubernetes:Platform$Release::gpuyard-{name}",
        "inputs": {"name": name, "namespace": namespace},
    }
    with pytest.raises(ConsentNeeded, match=lost) if lost else nullcontext():
        eks_stack(edits, deployed=Deployment({"resources": [release]}))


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


DISK = {"pools.gpu.diskGib": 500}


def scaled_to(count):
    return lambda account: account.fleet.scale(gpu_group(account), count)


def test_a_token_covers_only_the_nodes_that_its_message_counted():
    token = refusal_of("", DISK).rpartition(" ")[2]
    assert refusal_of("", DISK | {"allowRestart": token}) is None
    again = refusal_of("", DISK | {"allowRestart": token, "pools.gpu.nodes": 8}, scaled_to(8))
    assert "8 of 8 nodes in pool gpu" in again


def test_nodes_that_are_not_there_need_no_consent():
    assert refusal_of("", DISK, scaled_to(0)) is None


def test_a_refusal_gives_a_blocks_time_left():
    assert re.search(r"reservation has \d+\.\d hours left, until .*T10:50:00Z", refusal_of("-block", DISK))


def test_a_refusal_gives_a_testbed_the_flag_that_works_there():
    refusal = refusal_of("-block", {"testbed.id": "pr-1"})
    assert re.search(r"gpuyard testbed up.* --set allowRestart=restart-\w+$", refusal)


def test_an_image_that_the_nodes_already_run_can_be_named_freely():
    def roll(account):
        gpu_group(account).inputs["releaseVersion"] = "1.36.2-20261220"

    program = released_on_mocks("", {"pools.gpu.image": "1.36.2-20261220"}, roll)
    assert "releaseVersion" in program.one("NodeGroup", "gpu-nodes").request.ignoreChanges
    assert "pools.gpu.image" in refusal_of("", {"pools.gpu.image": "1.36.3-20261221"}, roll)


@pytest.mark.parametrize(
    ("edits", "cause"),
    [
        ({**ATTACH, "cluster": REMOVE}, "attach.kubeconfig"),
        ({"cluster.name": "theirs", "cluster.version": "1.36"}, "cluster.name"),
        ({"iam.path": "/ml/"}, "iam.path"),
    ],
)
def test_dropping_the_cluster_needs_consent_even_with_no_gpu_node(edits, cause):
    refusal = refusal_of("-waiting", {**edits, "pools.gpu.nodes": 0, "pools.gpu.reservation": REMOVE})
    assert re.search(f"the cluster and all that is in it, because of .*{cause}", refusal)


def stored(suffix, name, output="id"):
    resources = json.loads((FIXTURES / f"state-0.1.0{suffix}.json").read_text())["deployment"]["resources"]
    (item,) = [item for item in resources if item["urn"].endswith(name) and item.get("custom")]
    return item["id"] if output == "id" else item["outputs"][output]


@pytest.mark.parametrize(
    ("suffix", "path", "value"),
    [
        ("-block", "iam.roles.expiry", stored("-block", "Role::gpuyard-expiry", "arn")),
        ("", "iam.roles.node", stored("", "Role::gpuyard-node", "arn").replace("gpuyard", "GPUYARD")),
        ("", "cluster.name", stored("", "Cluster::gpuyard")),
        ("", "network.subnetIds", [stored("", "Subnet::gpuyard-private-use2-az1")]),
        ("-supplied", "pools.gpu.securityGroupId", stored("-supplied", "SecurityGroup::gpu-efa")),
    ],
)
def test_a_part_that_the_stack_made_cannot_be_supplied(suffix, path, value):
    with pytest.raises(InputError, match=f"{path}: .* was made by this stack"):
        released_on_mocks(suffix, {path: value}, supplied=False)


def test_the_stacks_own_cluster_cannot_be_attached():
    kubeconfig = json.dumps(KUBECONFIG).replace("127.0.0.1:1", "127.0.0.1:2")
    with pytest.raises(InputError, match=r"attach\.kubeconfig: .* was made by this stack"):
        released_on_mocks("", {**ATTACH, "cluster": REMOVE, "attach.kubeconfig": kubeconfig})


def test_a_removed_pool_gets_a_deadline_that_is_set_as_it_goes():
    edits = {"pools": {"next": {"nodes": 0}}, "expiry.at": "2099-01-01T00:00:00Z"}
    program = released_on_mocks("", edits | {"allowRestart": refusal_of("", edits).rpartition(" ")[2]})
    assert {item.name for item in program.all("Schedule")} == {"gpuyard-expire-gpu", "gpuyard-expire-next"}


def test_an_addons_configuration_is_cleared_when_it_is_removed():
    before = eks_stack({"cluster.addons": {"a": {"configuration": {"replicas": 1}}, "b": {}}})
    resources = [{"type": item.type, "urn": item.urn, "inputs": item.inputs} for item in before.all("Addon")]
    after = eks_stack({"cluster.addons": {"a": {}, "b": {}}}, deployed=Deployment({"resources": resources}))
    assert [after.one("Addon", f"gpuyard-{name}").inputs.get("configurationValues") for name in "ab"] == ["{}", None]


def test_a_pool_with_nodes_does_not_move_to_a_block_that_has_not_started():
    with pytest.raises(InputError, match=f"reservation: {WAITING} starts at .*terminate the pool's 2 nodes") as refusal:
        released_on_mocks("-block", {"pools.gpu.reservation": WAITING})
    assert "allowRestart" not in str(refusal.value)
    assert refusal_of("-block", {"pools.gpu.reservation": WAITING}, scaled_to(0)) is None


def upgraded_by_hand(account):
    account.store.find("Cluster")[0].inputs["version"] = "1.37"


@pytest.mark.parametrize("suffix", ["", "-supplied"])
@pytest.mark.parametrize(("edits", "pool"), [(DISK, "gpu"), ({"pools.more.nodes": 1}, "more")])
def test_no_node_group_is_made_below_the_clusters_version(suffix, edits, pool):
    with pytest.raises(InputError, match=f'cluster.version: pool {pool} needs a new node group.*"1.37"'):
        released_on_mocks(suffix, edits, upgraded_by_hand)


@pytest.mark.parametrize("nodes", [0, 2])
def test_an_older_group_that_stays_is_left_alone(nodes):
    def spoil(account):
        upgraded_by_hand(account)
        scaled_to(nodes)(account)

    assert "launchTemplate" in released_on_mocks("-supplied", spoil=spoil).one("NodeGroup").request.ignoreChanges


@pytest.mark.parametrize("role", ["rehearsal", "aws-reserved/sso.amazonaws.com/us-east-2/Rehearsal"])
def test_the_deployer_is_refused_as_an_admin_only_of_a_cluster_that_it_creates(role):
    admins = {"cluster.adminRoles": [f"arn:aws:iam::123456789012:role/{role}"]}
    with pytest.raises(InputError, match=r"cluster\.adminRoles: .* is creating the cluster"):
        eks_stack(admins)
    with pytest.raises(InputError, match="is creating the cluster"):
        released_on_mocks("", admins | {"iam.path": "/ml/"})
    assert released_on_mocks("", admins).all("AccessEntry")
    assert eks_stack({"cluster.adminRoles": [f"arn:aws:iam::999999999999:role/{role}"]}).all("AccessEntry")


def test_a_failed_group_whose_nodes_run_a_job_is_not_made_again_unasked(running_jobs):
    def fail(account):
        gpu_group(account).computed.update(status="CREATE_FAILED")

    assert refusal_of("", spoil=fail) is None
    running_jobs["node-1"] = ["ml/train"]
    assert re.search(r"(?s)2 of 2 nodes in pool gpu, because it is CREATE_FAILED.*ml/train", refusal_of("", spoil=fail))


@pytest.mark.parametrize(
    ("edits", "busy", "lost"),
    [
        ({"pools.gpu.nodes": 1}, 1, None),
        ({"pools.gpu.nodes": 1}, 2, "1 of 2"),
        ({"pools.gpu.nodes": 0}, 0, None),
        ({"pools.gpu.nodes": 0}, 1, "2 of 2"),
    ],
)
def test_on_eks_a_scale_in_needs_consent_only_if_too_few_nodes_are_idle(running_jobs, edits, busy, lost):
    running_jobs |= {f"node-{index}": [f"ml/job-{index}"] for index in range(busy)}
    refusal = refusal_of("", edits)
    if lost is None:
        assert refusal is None
    else:
        assert f"{lost} nodes in pool gpu, because of pools.gpu.nodes" in refusal
        assert "ml/job-0" in refusal


def test_a_token_survives_the_coming_and_going_of_jobs(running_jobs):
    edits = {"recipe.platform": REMOVE, "pools.gpu.nodes": 0}
    tokens = {token_in(refusal_of("-slurm", edits))}
    for jobs in ({"a": ["ml/one"]}, {"b": ["ml/two"]}):
        running_jobs |= jobs
        tokens.add(token_in(refusal_of("-slurm", edits)))
    assert len(tokens) == 1


def test_a_restart_names_the_jobs_that_it_ends(running_jobs):
    running_jobs["node-1"] = ["ml/train"]
    assert "1 of the pool's nodes is busy, with ml/train." in refusal_of("", DISK)


def test_elsewhere_any_node_could_go_so_one_job_is_enough(running_jobs):
    before, fewer = gke_stack({"pools.gpu.nodes": 4}), {"pools.gpu.nodes": 3}
    assert guard_refusal(before, gke_stack, fewer) is None
    running_jobs["node-1"] = ["ml/train"]
    assert "1 of 4 nodes in pool gpu" in guard_refusal(before, gke_stack, fewer)


def test_a_smaller_attached_pool_loses_no_node(running_jobs):
    running_jobs["node-1"] = ["ml/train"]
    assert guard_refusal(eks_stack(ATTACH), eks_stack, ATTACH | {"pools.gpu.nodes": 0}) is None
