"""aws:assumeRoles in our own boto3 clients and in the kubeconfig, against an STS on loopback."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from gpuyard.errors import InputError
from gpuyard.project.state import Deployment
from gpuyard.rehearsal.aws.account import Account
from gpuyard.rehearsal.aws.api import Api
from gpuyard.rehearsal.aws.wire import serving_api
from gpuyard.rehearsal.provider import Rejected
from gpuyard.stacks.contract.sweep import SweepScope
from gpuyard.stacks.eks.clients import AWS_ERRORS, Clients
from gpuyard.stacks.eks.sweep.deletion import sweep_of
from tests.aws_mocks import config_with, eks_stack
from tests.support import gpuyard, write_files

ARN = "arn:aws:iam::123456789012:role/deployer"
ROLE = {"roleArn": ARN, "externalId": "lab-7"}


@pytest.fixture
def sts(monkeypatch):
    """`demands` is the role's trust policy. `lifetimes` are those of the next sessions, in minutes."""
    api, state = Api(Account(None, None, [])), SimpleNamespace(requests=[], demands={}, lifetimes=[])

    def answer(region, service, operation, given, _key):
        if operation != "AssumeRole":
            return api.answer(region, service, operation, given)
        state.requests.append({key: value for key, value in given.items() if key not in ("Action", "Version")})
        if not state.demands.items() <= given.items():
            raise Rejected("AccessDenied", "not authorized to perform sts:AssumeRole")
        end = datetime.now(UTC) + timedelta(minutes=state.lifetimes.pop(0) if state.lifetimes else 60)
        keys = {"AccessKeyId": f"key-{len(state.requests)}", "SecretAccessKey": "s", "SessionToken": "t"}
        return {"Credentials": {**keys, "Expiration": end}}

    with serving_api(answer) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        yield state


@pytest.fixture
def doctor(tmp_path, monkeypatch):
    def examine(role):
        config = config_with({"aws:assumeRoles": [role]})
        write_files(tmp_path, {"Pulumi.yaml": {"name": "gpuyard"}, "Pulumi.s.yaml": {"config": config}})
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("PATH", str(tmp_path))
        return gpuyard("doctor", "s", "--format", "json")

    return examine


def test_every_setting_of_the_role_reaches_sts(sts):
    role = ROLE | {"sessionName": "ci", "duration": "1h30m", "sourceIdentity": "ada", "tags": {"team": "ml"}}
    role |= {"transitiveTagKeys": ["team"], "policy": "{}", "policyArns": ["arn:aws:iam::aws:policy/ReadOnlyAccess"]}
    Clients("us-east-2", assume_role=role)("sts").get_caller_identity()
    assert sts.requests == [
        {
            "RoleArn": ARN,
            "ExternalId": "lab-7",
            "RoleSessionName": "ci",
            "DurationSeconds": "5400",
            "SourceIdentity": "ada",
            "Tags.member.1.Key": "team",
            "Tags.member.1.Value": "ml",
            "TransitiveTagKeys.member.1": "team",
            "Policy": "{}",
            "PolicyArns.member.1.arn": "arn:aws:iam::aws:policy/ReadOnlyAccess",
        }
    ]


def test_a_client_renews_its_session_before_it_ends(sts):
    sts.lifetimes, keys = [1, 60], []
    client = Clients("us-east-2", None, {"roleArn": ARN}, 2)("sts")
    client.meta.events.register("before-send", lambda request, **_: keys.append(request.headers["Authorization"]))
    for _ in range(3):
        client.get_caller_identity()
    assert b"Credential=key-2/" in keys[-1]
    assert sts.requests == [{"RoleArn": ARN, "RoleSessionName": "gpuyard"}] * 2


def test_no_credentials_to_assume_it_with_is_an_aws_error(sts, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(AWS_ERRORS, match="Unable to locate credentials"):
        Clients("us-east-2", assume_role={"roleArn": ARN})("sts").get_caller_identity()


def secret(value):
    return {"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270", "plaintext": json.dumps(value)}


@pytest.mark.parametrize(
    "stored", [[ROLE], json.dumps([ROLE]), secret(json.dumps([ROLE])), [ROLE | {"externalId": secret("lab-7")}]]
)
def test_a_testbeds_sweep_signs_in_as_its_provider_did(sts, stored):
    sts.demands = {"ExternalId": "lab-7"}
    deployment = Deployment({"resources": [{"type": "pulumi:providers:aws", "inputs": {"assumeRoles": stored}}]})
    sweep_of(SweepScope("us-east-2", "gpuyard", print, deployment))._aws("sts").get_caller_identity()
    assert [request["ExternalId"] for request in sts.requests] == ["lab-7"]


@pytest.mark.parametrize(
    ("role", "demands"),
    [
        (ROLE, {"ExternalId": "lab-7"}),
        ({"roleArn": ARN, "sourceIdentity": "ada"}, {"SourceIdentity": "ada"}),
        ({"roleArn": ARN, "sessionName": "ci"}, {"RoleSessionName": "ci"}),
    ],
)
def test_a_role_that_the_kubeconfig_could_not_assume_is_refused(sts, doctor, role, demands):
    sts.demands = demands
    with pytest.raises(InputError, match=rf"aws:assumeRoles: .*{list(role)[1]}.*AWS profile"):
        eks_stack({"aws:assumeRoles": [role]})
    findings = {item["check"]: item for item in json.loads(doctor(role).stdout)["findings"]}
    assert (findings["credentials"]["status"], findings["aws:assumeRoles"]["status"]) == ("ok", "problem")
    assert "aws:profile" in findings["aws:assumeRoles"]["remedy"]


@pytest.mark.parametrize(("role", "asked"), [(ROLE, 1), ({"roleArn": ARN, "duration": "2h"}, 0)])
def test_a_role_that_the_kubeconfig_can_assume_is_accepted(sts, role, asked):
    assert ARN in eks_stack({"aws:assumeRoles": [role]}).result["kubeconfig"]
    assert sts.requests == [{"RoleArn": ARN, "RoleSessionName": "EKSGetTokenAuth"}] * asked


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"duration": "an hour"}, "duration: 'an hour' is refused"),
        ({"duration": 3600}, "duration: 3600 is refused"),
        ({"tags": ["team"]}, "tags: give a mapping"),
        ({"externalId": {"secure": "v1:abc"}}, "cannot read a secret"),
    ],
)
def test_doctor_names_a_setting_that_it_cannot_use(sts, doctor, edit, message):
    done = doctor(ROLE | edit)
    assert (done.exit_code, message in done.stderr, sts.requests) == (2, True, [])
