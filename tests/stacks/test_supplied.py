"""Parts that the user brings: each is checked, and none is changed."""

import json
from contextlib import nullcontext

import pytest

from gpuyard.errors import InputError
from gpuyard.rehearsal.aws.account import Account
from gpuyard.rehearsal.scenario import rehearse
from gpuyard.testing import CloudContract, Survey
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.test_pods.manifests import RunManifests
from tests.aws_mocks import DEFAULT, GROUP, NETWORK, SUBNETS, computed, config_with, eks_stack
from tests.support import ATTACH, KUBECONFIG, guard_refusal, write_files

ROLES = {"iam.roles": {purpose: f"arn:aws:iam::123456789012:role/{purpose}" for purpose in ("cluster", "node", "ebs")}}
THEIR_OPERATOR = {"recipe.overrides.gpu-operator.enabled": False}


def auto_mode(found):
    found["theirs"].inputs["computeConfig"] = {"enabled": True}
    del found[next(id for id, item in found.items() if item.inputs.get("addonName") == "vpc-cni")]


def kinds(program):
    return {item.kind for item in program.resources if item.request.custom}


@pytest.mark.parametrize(
    ("edits", "absent", "present"),
    [
        (NETWORK, {"Vpc", "Subnet", "NatGateway"}, {"Cluster", "Role", "SecurityGroup"}),
        ({**NETWORK, "pools.gpu.securityGroupId": GROUP}, {"SecurityGroup"}, {"Cluster"}),
        (ROLES, {"Role", "RolePolicyAttachment"}, {"Vpc", "Cluster"}),
        ({"cluster.name": "theirs"}, {"Vpc", "Cluster", "Addon", "StorageClass"}, {"NodeGroup", "Role", "Release"}),
    ],
)
def test_each_part_can_be_supplied_on_its_own(edits, absent, present):
    declared = kinds(eks_stack(edits))
    assert (declared & absent, declared >= present) == (set(), True)


def test_a_new_pool_goes_where_there_are_free_addresses():
    program = eks_stack(NETWORK, spoil=lambda found: found[SUBNETS[0]].inputs.update(availableIpAddressCount=9))
    assert program.one("NodeGroup", "gpu-nodes").inputs["subnetIds"] == [SUBNETS[1]]


def test_extra_security_groups_are_on_every_interface():
    program = eks_stack({"cluster.name": "theirs", "pools.gpu.extraSecurityGroupIds": [GROUP]})
    assert {item["securityGroups"][-1] for item in program.one("LaunchTemplate").inputs["networkInterfaces"]} == {GROUP}


@pytest.mark.parametrize(
    ("edits", "ranges"),
    [
        (
            {"network.cidr": "10.7.0.0/16", "cluster.apiCidrs": ["192.0.2.0/24", "10.7.0.0/16"]},
            {"10.7.0.0/16", "192.0.2.0/24"},
        ),
        ({**NETWORK, "cluster.publicCidrs": []}, {"10.0.0.0/16"}),
        ({"cluster.name": "theirs"}, set()),
    ],
)
def test_the_private_endpoint_admits_the_vpc_before_kubernetes_is_first_asked(edits, ranges):
    program = eks_stack(edits)
    rules = [item for item in program.all("SecurityGroupIngressRule") if item.inputs.get("toPort") == 443]
    assert sorted(item.inputs["cidrIpv4"] for item in rules) == sorted(ranges)
    assert all(item.inputs["securityGroupId"] == "sg-cluster" for item in rules)
    assert all(program.waits_for(program.one("kubernetes"), item) for item in rules)


def test_charts_on_a_supplied_cluster_are_really_uninstalled():
    assert not any(item.request.deletedWith for item in eks_stack({"cluster.name": "theirs"}).all("Release"))


@pytest.mark.parametrize(
    ("edits", "spoil", "message"),
    [
        (
            NETWORK,
            lambda found: found.pop("rtb-private-default"),
            "network.subnetIds: subnet-0000000a has no route out",
        ),
        (NETWORK, lambda found: found[f"{SUBNETS[0]}-routes"].inputs.update(routeTableId="rtb-public"), "is public"),
        (NETWORK, lambda found: found.pop(SUBNETS[1]), "subnet-0000000b does not exist"),
        (
            NETWORK,
            lambda found: [found[id].inputs.update(cidrBlock="10.0.0.0/26") for id in SUBNETS],
            "about 200 addresses",
        ),
        (
            NETWORK,
            lambda found: [found[id].inputs.update(availableIpAddressCount=150) for id in SUBNETS],
            "about 200 addresses, and subnet-0000000a has only 150 free",
        ),
        (
            {**NETWORK, "pools.gpu.zone": "use2-az1", "pools.more": {"nodes": 2, "zone": "use2-az1"}},
            lambda found: found[SUBNETS[0]].inputs.update(availableIpAddressCount=350),
            "pools.more.nodes: .* only 150 free",
        ),
        (
            {**NETWORK, "pools.gpu.extraSecurityGroupIds": [GROUP]},
            lambda found: found[GROUP].inputs.update(vpcId="vpc-other"),
            "extraSecurityGroupIds: sg-0000000a is not in vpc-supplied",
        ),
        ({"pools.gpu.extraSecurityGroupIds": [GROUP]}, id, "a new VPC cannot contain an existing security group"),
        ({"cluster.publicCidrs": []}, id, "cluster.publicCidrs: .* nothing has a route into"),
        ({"cluster.name": "theirs"}, auto_mode, "uses Auto Mode"),
        ({"network.subnetIds": SUBNETS[:1]}, id, "needs subnets in two zones"),
        ({**NETWORK, "pools.gpu.reservation": "cr-000000000000000f1"}, id, "pool gpu needs a subnet in use2-az3"),
        ({**NETWORK, "network.cidr": "10.1.0.0/16"}, id, "network.cidr: the network is supplied"),
        (
            {**NETWORK, "pools.gpu.securityGroupId": GROUP},
            lambda found: found.pop(f"{GROUP}-Egress"),
            "no outbound rule",
        ),
        (
            ROLES,
            lambda found: found["node"].inputs.update(assumeRolePolicy="{}"),
            "iam.roles.node: .* does not trust ec2",
        ),
        ({"cluster.name": "theirs"}, lambda found: found.pop("theirs"), "there is no EKS cluster"),
        (
            {"cluster.name": "theirs"},
            lambda found: [item.inputs.update(addonVersion="v1.19.2") for item in found.values()],
            "need 1.20",
        ),
        ({"cluster.name": "theirs", "cluster.systemNodes": 3}, id, "cluster.systemNodes: the cluster is supplied"),
        ({"pools.gpu.selector": {"a": "b"}}, id, "pools.gpu.selector: it would have no effect"),
        (THEIR_OPERATOR, id, "runs no gpu-operator of its own"),
    ],
)
def test_what_is_supplied_is_checked(edits, spoil, message):
    with pytest.raises(InputError, match=message):
        eks_stack(edits, spoil=spoil)


@pytest.mark.parametrize(
    ("edits", "existing", "message"),
    [
        (THEIR_OPERATOR, Survey("v1.35.0", "nvidia", "v25.3.0"), "in nvidia: v25.3.0 does not meet"),
        ({}, Survey("v1.35.0", "nvidia", "v26.3.3"), "already runs gpu-operator"),
        ({}, Survey("v1.35.0", "gpu-operator", "v26.3.3", ("gpu-operator",)), "already runs gpu-operator, in gpu-op"),
        ({}, Survey("v1.35.0", namespaces=("kube-system", "gpu-operator")), "namespace gpu-operator exists, and this"),
        ({}, Survey("v1.31.0"), "the cluster's version: v1.31.0 does not meet"),
        ({"expiry.at": "2099-01-01T00:00:00Z"}, None, "expiry.at: it would have no effect with attach"),
        ({"pools.gpu.spot": True}, None, "pools.gpu.spot: it would have no effect"),
        ({"pools.gpu.selector": {}}, None, "pools.gpu.selector: missing"),
        ({"attach.context": "prod"}, None, "attach.kubeconfig: .* no context 'prod'"),
        ({"attach.kubeconfig": "nowhere.yaml"}, None, "attach.kubeconfig: nowhere.yaml: cannot be read"),
        (
            {"attach.kubeconfig": "{token: hunter2"},
            None,
            "it is not a valid kubeconfig at line 2. Check it with `kubectl config view`.$",
        ),
    ],
)
def test_an_attached_cluster_is_checked(edits, existing, message):
    with pytest.raises(InputError, match=message):
        eks_stack(ATTACH | edits, existing=existing)


def test_attaching_keeps_one_context_and_describes_the_fabric_as_data(tmp_path):
    fabric = {
        "profile": "roce",
        "deviceResource": "",
        "hostNetwork": True,
        "hostPaths": {"/dev/infiniband": "/dev/infiniband"},
    }
    edits = {**ATTACH, "attach.kubeconfig": "config", "pools.gpu.fabric": {**fabric, "env": {"NCCL_IB_GID_INDEX": 3}}}
    program = eks_stack(edits, project=write_files(tmp_path, {"config": KUBECONFIG}))
    assert ("lab-token" in program.result["kubeconfig"], "production" in program.result["kubeconfig"]) == (True, False)
    spec = GateSpec.model_validate_json(program.one("Measurement").inputs["spec"])
    pod = RunManifests(spec, "run").job("job", ["a", "b"], 60)["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert (pod["hostNetwork"], container["resources"]["limits"]) == (True, {"nvidia.com/gpu": "8"})
    assert {"name": "NCCL_IB_GID_INDEX", "value": "3"} in container["env"]
    assert container["volumeMounts"][-1]["mountPath"] == pod["volumes"][-1]["hostPath"]["path"] == "/dev/infiniband"


def test_attaching_a_stack_that_made_its_own_cluster_needs_consent():
    assert "attach.kubeconfig" in guard_refusal(eks_stack(), eks_stack, ATTACH)


def test_attaching_to_another_server_needs_consent_and_a_new_credential_does_not():
    before = eks_stack(ATTACH)
    moved, renewed = (
        ATTACH | {"attach.kubeconfig": ATTACH["attach.kubeconfig"].replace(*edit)}
        for edit in ((":1", ":2"), ("-token", "-new"))
    )
    assert "because of attach" in guard_refusal(before, eks_stack, moved)
    assert guard_refusal(before, eks_stack, renewed) is None


class TestEks(CloudContract):
    config = DEFAULT
    restarting_edit = config_with({"pools.gpu.diskGib": 500})
    computed = staticmethod(computed)
    lookup = staticmethod(Account(None, None, []).invoke)


class TestAttach(CloudContract):
    config = config_with(ATTACH)


def cluster_contents(bench):
    paths = [
        "/api/v1/namespaces",
        "/apis/apps/v1/deployments",
        "/apis/apps/v1/daemonsets",
        "/apis/scheduling.k8s.io/v1/priorityclasses",
    ]
    items = [item["metadata"] for path in paths for item in bench.kubelet.kube.items(path)]
    return {(item["name"], item["uid"], item.get("generation")) for item in items if "deletionTimestamp" not in item}


@pytest.mark.bench
def test_a_supplied_cluster_and_operator_are_identical_after_up_and_destroy(start_bench):
    settings = [
        "cluster.name=theirs",
        "cluster.version=1.35",
        "recipe.overrides.gpu-operator.enabled=false",
        "storage.checkpoints=true",
    ]
    settings += [f"network.subnetIds[{index}]={subnet}" for index, subnet in enumerate(SUBNETS)]
    bench = start_bench(*(f"gpuyard:{setting}" for setting in [*settings, f"pools.gpu.securityGroupId={GROUP}"]))
    before = cluster_contents(bench)
    outcome = rehearse(bench, lambda name: nullcontext(lambda line: None))
    assert outcome.exit_code == 0, outcome.as_json()
    assert (outcome.left_behind, len(outcome.retained), cluster_contents(bench)) == ([], 1, before)


@pytest.mark.bench
def test_attached_it_measures_nodes_that_it_did_not_make_and_a_kubeconfig_edit_replaces_nothing(start_bench):
    bench = start_bench(
        "gpuyard:attach.kubeconfig=lab.yaml", "gpuyard:recipe.service=aks", "gpuyard:pools.gpu.selector.pool=lab"
    )
    bench.run("pulumi", "config", "rm", "cluster")
    up = bench.pulumi("up")
    assert up.ok, up.output
    verdict = bench.outputs()["validation"]
    assert (verdict["status"], verdict["fabric_measured"], verdict["nodes"]) == ("passed", True, ["gpu-0", "gpu-1"])
    assert bench.plane.token not in "".join(path.read_text() for path in bench.folder.glob("state/**/*.json"))

    file = bench.folder / "attached-kubeconfig"
    config = json.loads(file.read_text())
    config["clusters"][0]["cluster"]["disable-compression"] = True
    file.write_text(json.dumps(config))
    assert {op for op, _ in bench.pulumi("preview").steps} == {"update"}
