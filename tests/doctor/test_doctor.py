"""boto3 against the rehearsal's account, over loopback."""

import json

import pytest

from gpuyard.rehearsal.aws.account import Account
from gpuyard.rehearsal.aws.api import Api
from gpuyard.rehearsal.aws.wire import serving_api
from tests.aws_mocks import config_with
from tests.support import gpuyard, write_files


@pytest.fixture
def api(monkeypatch):
    made, made_calls = Api(Account(None, None, [])), []
    made.calls = made_calls

    def answer(region, service, operation, given):
        made_calls.append(operation)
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


def test_a_block_that_has_not_started_still_gives_its_size(doctor):
    status, report, _ = doctor({"pools.gpu": {"reservation": "cr-000000000000000f1"}})
    assert (status, report["cost_per_hour"]) == (0, 456.26)


@pytest.mark.parametrize(
    "operation",
    [
        "GetServiceQuota",
        "DescribeInstances",
        "DescribeInstanceTypeOfferings",
        "DescribeClusterVersions",
        "GetParameter",
    ],
)
def test_a_denied_call_is_unknown_never_ok(doctor, api, operation):
    api.denied.add(operation)
    status, _, findings = doctor()
    assert (status, list(findings.values())) == (1, ["unknown"])


def test_without_credentials_or_tools(doctor, api):
    api.denied.add("GetCallerIdentity")
    _, report, findings = doctor(tools=())
    assert len(findings) == len(report["findings"])
    assert (findings["credentials"], findings["aws"], api.calls) == ("problem", "problem", ["GetCallerIdentity"])


def test_it_says_what_it_left_unchecked_and_what_would_sit_idle(doctor):
    edits = {"network.subnetIds": ["subnet-0000000a"], "pools.gpu.reservation": "cr-000000000000000a1"}
    status, _, found = doctor(edits)
    assert (status, found) == (0, {"supplied parts": "warning", "pools.gpu.reservation": "warning"})
