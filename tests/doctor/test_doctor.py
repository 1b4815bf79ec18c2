"""boto3 against the rehearsal's account, over loopback."""

import json

import pytest

from gpuyard.clouds.registry import INSTANCE_TYPES
from gpuyard.doctor.tools import check_tool
from gpuyard.errors import InputError
from gpuyard.rehearsal.aws.account import Account
from gpuyard.rehearsal.aws.api import Api
from gpuyard.rehearsal.aws.store import Resource
from gpuyard.rehearsal.aws.supplied import supply_aws
from gpuyard.rehearsal.aws.wire import serving_api
from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.provider import Rejected
from tests.aws_mocks import config_with, eks_stack
from tests.support import gpuyard, write_files


@pytest.fixture
def api(monkeypatch):
    account = Account(None, None, [])
    made, made_calls = Api(account), []
    made.account, made.answers = account, {}
    made.calls, made.quotas, made.instances = made_calls, {}, []

    def answer(region, service, operation, given, _key):
        made_calls.append(operation)
        if given.get("QuotaCode") in made.quotas:
            # As in a new account, which has only the defaults. None is a quota that does not exist.
            if operation == "GetServiceQuota" or made.quotas[given["QuotaCode"]] is None:
                raise Rejected("NoSuchResourceException", "no such quota")
            return {"Quota": {"Value": made.quotas[given["QuotaCode"]]}}
        if operation == "DescribeInstances" and made.instances:
            return {"Reservations": [{"Instances": made.instances}]}
        if operation in made.answers:
            return made.answers[operation]
        return made.answer(region, service, operation, given)

    with serving_api(answer) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        yield made


@pytest.fixture
def doctor(api, tmp_path, monkeypatch):
    def examine(edits=None, tools=("aws", "pulumi")):
        files = {f"bin/{name}": "#!/bin/sh\necho 1.0\n" for name in tools}
        write_files(
            tmp_path, {**files, "Pulumi.yaml": {"name": "gpuyard"}, "Pulumi.s.yaml": {"config": config_with(edits)}}
        )
        for name in files:
            (tmp_path / name).chmod(0o755)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        result = gpuyard("doctor", "s", "--format", "json")
        report = json.loads(result.stdout)
        assert all(finding["remedy"] for finding in report["findings"] if finding["status"] != "ok")
        return (
            result.exit_code,
            report,
            {item["check"]: item["status"] for item in report["findings"] if item["status"] != "ok"},
        )

    return examine


def test_the_deployer_cannot_be_an_admin_of_the_cluster_that_it_will_create(doctor):
    status, report, findings = doctor({"cluster.adminRoles": ["arn:aws:iam::123456789012:role/rehearsal"]})
    assert (status, findings) == (1, {"cluster": "problem"})
    assert "is creating the cluster" in json.dumps(report)


def test_a_new_node_group_cannot_be_older_than_its_cluster(doctor, api):
    api.answers["DescribeCluster"] = {"cluster": {"version": "1.36"}}
    older = {"cluster.name": "theirs", "cluster.version": "1.35"}
    _, report, findings = doctor(older)
    assert findings == {"cluster.name": "problem"}
    assert "pool gpu needs a new node group at 1.35" in json.dumps(report)
    api.answers["ListNodegroups"] = {"nodegroups": ["gpu"]}
    assert doctor(older)[2] == {}


def test_a_healthy_account_is_only_read(doctor, api):
    status, report, findings = doctor()
    assert (status, findings, report["cost_per_hour"]) == (0, {}, 228.4)
    assert all(name.startswith(("Describe", "Get")) for name in api.calls)


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"pools.gpu.nodes": 9}, {"on-demand vCPU quota": "problem"}),
        ({"pools.gpu": {"nodes": 9, "spot": True}}, {"spot vCPU quota": "problem"}),
        ({"aws:region": "eu-west-1"}, {"pools.gpu.zone": "problem"}),
        ({"cluster.version": "1.34"}, {"kubernetes version": "warning"}),
        ({"cluster.version": "1.37", "recipe.os": "ubuntu"}, {"pools.gpu.image": "problem"}),
        ({"recipe.os": "ubuntu", "pools.gpu.image": "ami-0123456789abcdef0"}, {"pools.gpu.image": "problem"}),
        ({"pools.gpu.reservation": "cr-000000000000000e1"}, {"pools.gpu.reservation": "problem"}),
        ({"pools.gpu.reservation": "cr-0123456789abcdef0"}, {"pools.gpu.reservation": "problem"}),
        ({"pools.gpu": {"reservation": "cr-000000000000000f1", "nodes": 5}}, {"pools.gpu.reservation": "problem"}),
    ],
)
def test_findings(doctor, edits, expected):
    status, _, findings = doctor(edits)
    assert (status, findings) == (int("problem" in expected.values()), expected)


STANDARD, SPOT_P, SPOT_P5 = "L-1216C47A", "L-7212CCBC", "L-C4BD4855"


def test_a_new_accounts_standard_quota_is_too_low_for_the_cpu_pool(doctor, api):
    api.quotas[STANDARD] = 5
    status, report, findings = doctor()
    assert (status, findings) == (1, {"Standard vCPU quota": "problem"})
    assert any(item["remedy"].endswith(f"{STANDARD} --desired-value 8") for item in report["findings"])
    assert doctor({"cluster.systemNodes": 1})[2] == {}
    assert "Standard vCPU quota" not in [item["check"] for item in doctor({"cluster.name": "theirs"})[1]["findings"]]


@pytest.mark.parametrize(("name", "status"), [("m6i.huge", "problem"), ("x2idn.16xlarge", "warning")])
def test_a_cpu_pool_that_the_standard_quota_does_not_count(doctor, name, status):
    assert doctor({"cluster.systemInstanceType": name})[2] == {"Standard vCPU quota": status}


@pytest.mark.parametrize(
    ("running", "counts"),
    [
        ({"InstanceType": "c7i.xlarge"}, True),
        ({"InstanceType": "c7i.xlarge", "InstanceLifecycle": "spot"}, False),
        ({"InstanceType": "inf2.xlarge"}, False),
        ({"InstanceType": "g6.xlarge"}, False),
    ],
)
def test_only_on_demand_standard_instances_use_up_that_quota(doctor, api, running, counts):
    api.quotas[STANDARD] = 10
    api.instances.append({**running, "CpuOptions": {"CoreCount": 2, "ThreadsPerCore": 2}})
    assert doctor()[2] == ({"Standard vCPU quota": "warning"} if counts else {})


@pytest.mark.parametrize(
    ("instance_type", "p", "p5", "status"),
    [
        ("p5.48xlarge", 0, 384, "ok"),
        ("p5en.48xlarge", 384, 0, "problem"),
        ("p5.48xlarge", 384, None, "ok"),
        ("p6-b200.48xlarge", 0, None, "problem"),
        ("p6-b200.48xlarge", 0, 0, "problem"),
        ("p6-b200.48xlarge", 0, 384, "warning"),
        ("p6-b200.48xlarge", 384, 0, "warning"),
        ("p6-b200.48xlarge", 384, 384, "ok"),
    ],
)
def test_p5_has_its_own_spot_quota_and_p6_may_be_under_either(doctor, api, instance_type, p, p5, status):
    api.quotas |= {SPOT_P: p, SPOT_P5: p5}
    edits = {"recipe.accelerator": INSTANCE_TYPES[instance_type].accelerator, "validation.minBusbw": 300}
    _, report, _ = doctor({**edits, "pools.gpu.spot": True})
    assert [item["status"] for item in report["findings"] if item["check"] == "spot vCPU quota"] == [status]


def test_a_block_that_has_not_started_still_gives_its_size(doctor):
    status, report, _ = doctor({"pools.gpu": {"reservation": "cr-000000000000000f1"}})
    assert (status, report["cost_per_hour"]) == (0, 456.26)


@pytest.mark.parametrize(
    "operation",
    [
        "GetServiceQuota",
        "DescribeInstances",
        "DescribeInstanceTypes",
        "DescribeInstanceTypeOfferings",
        "DescribeClusterVersions",
        "GetParameter",
    ],
)
def test_a_denied_call_is_unknown_never_ok(doctor, api, operation):
    api.denied.add(operation)
    status, _, findings = doctor()
    assert (status, set(findings.values())) == (1, {"unknown"})


def test_without_credentials_or_tools(doctor, api):
    api.denied.add("GetCallerIdentity")
    _, report, findings = doctor(tools=())
    assert len(findings) == len(report["findings"])
    assert (findings["credentials"], findings["aws"], api.calls) == ("problem", "problem", ["GetCallerIdentity"])


def test_it_says_what_it_left_unchecked_and_what_would_sit_idle(doctor):
    edits = {"network.subnetIds": ["subnet-0000000a"], "pools.gpu.reservation": "cr-000000000000000a1"}
    status, _, found = doctor(edits)
    assert (status, found) == (0, {"supplied parts": "warning", "pools.gpu.reservation": "warning"})


@pytest.mark.parametrize(("version", "status"), [("v3.130.0", "warning"), ("v3.131.0", "ok")])
def test_a_pulumi_that_corrupts_state_is_named(tmp_path, monkeypatch, version, status):
    write_files(tmp_path, {"pulumi": f"#!/bin/sh\necho {version}\n"})
    (tmp_path / "pulumi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [result[0] for result in check_tool("pulumi", "version", "Install it.")] == [status]


@pytest.mark.parametrize(
    "edits",
    [
        {"cluster.systemInstanceType": "m7g.xlarge"},
        {"pools.gpu.zone": "us-east-2a"},
        {"pools.gpu.zone": "use2-az9"},
        {"cluster.addons": {"absent": {}}},
        {"cluster.addons": {"metrics-server": {"version": "v0.1.0-eksbuild.1"}}},
        {"cluster.version": "1.37", "recipe.os": "ubuntu"},
        {"pools.gpu.reservation": "cr-000000000000000e1"},
    ],
)
def test_it_says_what_the_preview_says(doctor, edits):
    with pytest.raises(InputError) as refusal:
        eks_stack(edits)
    said = [(item["message"], item["remedy"]) for item in doctor(edits)[1]["findings"] if item["status"] == "problem"]
    assert said == [(problem.message, problem.remedy) for problem in refusal.value.problems]


def test_running_nodes_count_against_the_quota(doctor, api):
    group = {"instanceTypes": ["m6i.xlarge"], "nodeGroupName": "system"}
    api.account.store.resources["c:system"] = Resource("NodeGroup", "c:system", group)
    api.account.fleet.machines["c:system"] = [Machine("a", "aws:///zone/i-a")]
    assert "1532 of 1536 are free" in said_of(doctor()[1], "Standard vCPU quota")


def test_an_l4_counts_against_the_g_quota(doctor, api):
    api.quotas["L-DB2E81BA"] = 63
    assert doctor({"recipe.accelerator": "l4"})[2] == {"on-demand vCPU quota": "problem"}


def said_of(report, check):
    (message,) = [item["message"] for item in report["findings"] if item["check"] == check]
    return message


def test_a_new_file_system_is_priced_by_itself_and_in_the_total(doctor):
    status, report, findings = doctor({"storage.shared.sizeGib": 4800})
    assert (status, findings, report["cost_per_hour"]) == (0, {}, pytest.approx(228.4 + 3.95, abs=0.011))
    assert "$3.95 an hour" in said_of(report, "storage.shared")


def test_the_storage_drivers_must_be_on_offer(doctor, api):
    edits = {"storage": {"shared": {"sizeGib": 1200}, "datasets": {"text": "s3://lab/text"}}}
    _, report, findings = doctor(edits)
    assert findings == {"supplied parts": "warning"}
    assert "aws-mountpoint-s3-csi-driver" in said_of(report, "storage.datasets add-on")
    api.answers["DescribeAddonVersions"] = {"addons": []}
    assert doctor(edits)[2] == findings | {"storage.shared add-on": "problem", "storage.datasets add-on": "problem"}


FILES = "fs-0123456789abcdef0"
OWN_FILES = {"network.subnetIds": ["subnet-0000000a", "subnet-0000000b"], "storage.shared.id": FILES}


@pytest.fixture
def own_files(api):
    supply_aws(api.account, config_with(OWN_FILES))
    return api.answer("us-east-2", "fsx", "DescribeFileSystems", {})["FileSystems"][0]


def test_your_own_file_system_is_only_read_and_adds_no_cost(doctor, api, own_files):
    status, report, findings = doctor(OWN_FILES)
    assert (status, findings) == (0, {"supplied parts": "warning"})
    assert "988" in said_of(report, "storage.shared")
    assert report["cost_per_hour"] == doctor({"network.subnetIds": OWN_FILES["network.subnetIds"]})[1]["cost_per_hour"]
    assert all(name.startswith(("Describe", "Get")) for name in api.calls)


@pytest.mark.parametrize(
    "fault",
    [{"FileSystemType": "ONTAP"}, {"Lifecycle": "FAILED"}, {"VpcId": "vpc-other"}, {"FileSystemTypeVersion": "2.10"}],
)
def test_a_file_system_that_will_not_mount(doctor, api, own_files, fault):
    api.answers["DescribeFileSystems"] = {"FileSystems": [own_files | fault]}
    status, report, findings = doctor(OWN_FILES)
    assert (status, findings["storage.shared"]) == (1, "problem")
    assert all(value in said_of(report, "storage.shared") for value in fault.values())


def test_a_file_system_that_is_absent_or_may_not_be_read(doctor, api, own_files):
    assert doctor(OWN_FILES | {"storage.shared.id": "fs-0000000000000000f"})[2]["storage.shared"] == "problem"
    api.denied.add("DescribeFileSystems")
    assert doctor(OWN_FILES)[2]["storage.shared"] == "unknown"


@pytest.mark.parametrize(("vpc", "status"), [("vpc-supplied", None), ("vpc-other", "problem")])
def test_a_file_system_is_held_against_a_supplied_clusters_vpc(doctor, api, own_files, vpc, status):
    api.answers["DescribeCluster"] = {"cluster": {"version": "1.35", "resourcesVpcConfig": {"vpcId": vpc}}}
    assert doctor({"cluster.name": "theirs", "storage.shared.id": FILES})[2].get("storage.shared") == status
