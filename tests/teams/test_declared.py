"""What a stack with teams declares, and what it refuses."""

import json
from types import SimpleNamespace

import pytest

from gpuyard.errors import ConsentNeeded, InputError
from gpuyard.project.state import Deployment
from gpuyard.rehearsal.aws.store import Resource
from gpuyard.stacks.checks.running_jobs import RunningJobs
from tests.aws_mocks import eks_stack
from tests.released import released_on_mocks

ROLE = "arn:aws:iam::123456789012:role"
SSO = f"{ROLE}/aws-reserved/sso.amazonaws.com/us-east-2/AWSReservedSSO_Vision_0123456789abcdef"
TEAMS = {"pools.gpu.nodes": 6, "teams": {"vision": {"nodes": 3}, "language": {"nodes": 2, "borrow": 1}}}
DYNAMO = {"recipe.os": "ubuntu", "recipe.intent": "inference", "recipe.platform": "dynamo"}


def queues(program):
    return {item.inputs["metadata"]["name"]: item.inputs["spec"] for item in program.all("ClusterQueue")}


def gpu_quotas(queue):
    flavors = queue["resourceGroups"][0]["flavors"]
    return [int(flavor["resources"][0]["nominalQuota"]) for flavor in flavors]


def test_no_gpu_is_promised_twice_and_every_pool_can_be_borrowed():
    found = queues(eks_stack(TEAMS | {"pools.small": {"nodes": 1}}))
    assert {name: gpu_quotas(queue) for name, queue in found.items()} == {
        "gpu": [8],
        "small": [8],
        "team.vision": [0, 24, 0],
        "team.language": [0, 16, 0],
    }
    assert {(queue["cohortName"], queue["preemption"]["reclaimWithinCohort"]) for queue in found.values()} == {
        ("gpuyard", "Any")
    }
    assert found["team.language"]["resourceGroups"][0]["flavors"][1]["resources"][0]["borrowingLimit"] == "8"


def test_a_pool_can_always_be_emptied_which_holds_the_queues():
    found = queues(eks_stack(TEAMS | {"pools.gpu.nodes": 0})).values()
    assert [(sum(gpu_quotas(queue)), queue["stopPolicy"]) for queue in found] == [(0, "Hold")] * 3


@pytest.mark.parametrize(
    ("edits", "said"),
    [
        ({"pools.gpu.nodes": 4}, "5 nodes of pool gpu are guaranteed"),
        ({"recipe.os": "ubuntu", "recipe.platform": "slurm"}, "teams: with `platform: slurm`"),
        ({"teams.kube-system": {}}, "the cluster's own"),
        ({"teams.gpu-operator": {}}, "the cluster's own"),
        ({"teams.vision.pool": "gpus"}, "teams.vision.pool"),
        ({"teams.vision.serves": True}, "platform: dynamo"),
        ({"teams.vision.groups": ["system:authenticated"]}, "teams.vision.groups"),
        ({"teams.vision.roles": ["Absent"]}, "Absent matches 0"),
        ({"teams.vision.roles": [f"{ROLE}/rehearsal"]}, "is creating the cluster"),
        ({"teams.vision.roles": [f"{ROLE}/rehearsal"], "cluster.name": "theirs"}, "did not make"),
        ({"storage.checkpoints": True, "storage.namespace": "vision"}, "only its own prefix"),
        ({"recipe.overrides": {"kueue": {"enabled": False}}}, "teams need the Kueue"),
        ({"cluster.auditLogDays": 10}, "Give one of 0, 1, 3"),
    ],
)
def test_what_cannot_work_is_refused(edits, said):
    with pytest.raises(InputError, match=said):
        eks_stack(TEAMS | edits)


@pytest.mark.parametrize("cluster", [{"cluster.adminRoles": [SSO]}, {"cluster.name": "theirs"}])
def test_a_role_has_one_entry_however_it_is_named(cluster):
    roles = {"teams.vision.roles": ["Vision"], "teams.language.roles": [f"{ROLE}/{SSO.rpartition('/')[2]}"]}
    entry = eks_stack(TEAMS | roles | cluster).one("AccessEntry").inputs
    assert (entry["principalArn"], entry["kubernetesGroups"]) == (SSO, ["gpuyard-team-language", "gpuyard-team-vision"])


def test_a_teams_role_reaches_only_its_prefix():
    program = eks_stack(TEAMS | {"storage.checkpoints": True})
    listing, objects = json.loads(program.one("RolePolicy", "gpuyard-team-vision-storage").inputs["policy"])[
        "Statement"
    ]
    assert (listing["Condition"], objects["Resource"][-9:]) == ({"StringLike": {"s3:prefix": "vision/*"}}, "/vision/*")


def test_members_get_their_rights_after_the_policy_and_the_queue():
    program = eks_stack(TEAMS)
    rights = program.one("RoleBinding", "vision/gpuyard-team-vision")
    earlier = [program.one("ValidatingAdmissionPolicyBinding", "gpuyard-team-vision"), *program.all("LocalQueue")]
    assert all(program.waits_for(rights, item) for item in earlier)


def test_dynamos_servers_are_closed_to_teams_that_do_not_serve():
    program = eks_stack(TEAMS | DYNAMO | {"teams.vision.serves": True})
    (source,) = program.one("NetworkPolicy").inputs["spec"]["ingress"][0]["from"]
    assert source["namespaceSelector"]["matchExpressions"][0]["values"] == ["language"]
    assert "enableNetworkPolicy" in program.one("Addon", "gpuyard-vpc-cni").inputs["configurationValues"]


def test_work_with_no_gpu_has_a_flavor_that_keeps_off_the_gpu_nodes():
    program = eks_stack(TEAMS)
    (group,) = queues(program)["team.vision"]["resourceGroups"]
    first = next(item for item in program.all("ResourceFlavor") if group["flavors"][0]["name"] in item.name)
    assert (set(first.inputs["spec"]), "pods" in group["coveredResources"]) == ({"topologyName", "nodeLabels"}, True)


def test_a_permission_set_that_has_gone_does_not_stop_an_update():
    gone = SSO.replace("Vision", "Gone")
    entry = {"type": "aws:eks/accessEntry:AccessEntry", "urn": "a::b::gpuyard:c::d", "inputs": {"principalArn": gone}}
    program = eks_stack(
        TEAMS | {"teams.vision.roles": ["Gone"]}, deployed=Deployment({"resources": [entry | {"id": "e"}]})
    )
    assert program.all("AccessEntry") == []


def test_an_upgrade_adds_audit_logs_to_the_same_cluster_unless_somebody_keeps_their_own():
    program = released_on_mocks("")
    cluster, group = program.one("Cluster").inputs, program.one("LogGroup").inputs
    assert (group["name"], group["retentionInDays"]) == (f"/aws/eks/{cluster['name']}/cluster", 30)
    assert cluster["enabledClusterLogTypes"] == ["audit", "authenticator"]

    def by_hand(account):
        assert cluster["name"] in account.store.resources
        account.store.resources[group["name"]] = Resource("LogGroup", group["name"], {})

    program = released_on_mocks("", spoil=by_hand)
    assert (program.all("LogGroup"), "enabledClusterLogTypes" in program.one("Cluster").inputs) == ([], False)


def test_a_new_cluster_takes_no_name_that_the_account_has():
    first = eks_stack().one("Cluster").inputs["name"]
    program = eks_stack(spoil=lambda resources: resources.update({first: Resource("Cluster", first, {})}))
    assert program.one("Cluster").inputs["name"] != first


@pytest.mark.parametrize(
    ("before", "namespace", "queue"),
    [
        ({"pools.gpu.nodes": 6, "recipe.mixins": ["kueue"]}, "default", "gpu"),
        (TEAMS | {"teams.vision.nodes": 4}, "vision", "team.vision"),
    ],
)
def test_a_guarantee_under_running_jobs_is_lowered_only_with_consent(monkeypatch, before, namespace, queue):
    deployed = with_queues_of(before)
    run_pods(monkeypatch, namespace, 1)
    eks_stack(TEAMS, deployed=deployed)
    for finished in (0, 3):
        run_pods(monkeypatch, namespace, 4 - finished, finished)
        with pytest.raises(ConsentNeeded, match=rf"guarantee of queue {queue} in pool gpu,.*\s+.*: {namespace}/train"):
            eks_stack(TEAMS, deployed=deployed)


def test_a_guarantee_leaves_a_pool_with_running_jobs_only_with_consent(monkeypatch):
    before = TEAMS | {"pools.other": {"nodes": 3}, "teams.vision.pool": "gpu", "teams.language.pool": "gpu"}
    deployed, moved = with_queues_of(before), before | {"teams.vision.pool": "other"}
    run_pods(monkeypatch, "vision", 0)
    eks_stack(moved, deployed=deployed)
    run_pods(monkeypatch, "vision", 1)
    with pytest.raises(ConsentNeeded, match=r"queue team.vision in pool gpu, above 0 GPUs.*\s+.*: vision/train"):
        eks_stack(moved, deployed=deployed)


def with_queues_of(edits):
    kept = eks_stack(edits).all("ClusterQueue")
    return Deployment({"resources": [{"type": item.type, "urn": item.urn, "inputs": item.inputs} for item in kept]})


def run_pods(monkeypatch, namespace, count, finished=0):
    """Each has a whole node of the pool gpu."""
    metadata = {"name": "train", "namespace": namespace, "labels": {"kueue.x-k8s.io/podset": "main"}}
    spec = {"nodeName": "a", "containers": [{"resources": {"limits": {"nvidia.com/gpu": 8}}}]}
    kube = SimpleNamespace(
        items=lambda _, labelSelector: [{"metadata": {"name": "a"}}] * labelSelector.endswith("=gpu")
    )
    monkeypatch.setattr(RunningJobs, "_kube", kube)
    phases = ["Running"] * count + ["Succeeded"] * finished
    pods = [{"metadata": metadata, "spec": spec, "status": {"phase": phase}} for phase in phases]
    monkeypatch.setattr(RunningJobs, "_pods", pods)
