"""What a rehearsal stores, judged by the real AWS and Google providers.

GPUYARD_PROVIDERS names a conda prefix that holds provider_judge.PACKAGES.
"""

import os
from functools import cache
from pathlib import Path

import pytest

from gpuyard.rehearsal.aws.kinds import KINDS
from gpuyard.support.processes import held_port
from tests.provider_judge import Judge, cloud_resources
from tests.released import FIXTURES
from tests.roll.rolls import busy_block, roll
from tests.support import instances

PREFIX = os.environ.get("GPUYARD_PROVIDERS")
pytestmark = [
    pytest.mark.bench,
    pytest.mark.xdist_group("providers"),
    pytest.mark.skipif(not PREFIX, reason="GPUYARD_PROVIDERS names no prefix with the Terraform providers"),
]

# Between them, these must declare every AWS resource type.
EKS_STACKS = {
    "eks-b200-training": [
        "pools.gpu.reservation=cr-000000000000000f1",
        "expiry.at=2099-01-01T00:00:00Z",
        "storage.checkpoints=true",
        "kmsKeyArn=arn:aws:kms:us-east-2:123456789012:key/1234abcd-12ab-34cd-56ef-1234567890ab",
        "cluster.adminRoles[0]=arn:aws:iam::123456789012:role/admins",
        "iam.permissionsBoundary=arn:aws:iam::123456789012:policy/boundary",
        "tags.team=ml",
        "storage.shared.sizeGib=1200",
        "storage.shared.bucket=s3://lab",
    ],
    "eks-b200-lab": ["teams.vision.roles[0]=Vision", "iam.prefix=the-longest-prefix-21"],
    "eks-b200-ubuntu-training": ["storage.checkpoints=true"],
}


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    with held_port() as port:
        yield cache(lambda package: Judge(package, Path(PREFIX).resolve(), tmp_path_factory.mktemp(package), port))


def deployed(bench):
    up = bench.pulumi("up")
    assert up.ok, up.output
    return cloud_resources(bench.run("pulumi", "stack", "export", "--show-secrets").stdout)


def test_aws_accepts_every_kind_of_resource_that_we_declare(start_bench, judge):
    resources, kinds = [], set()
    for stack, settings in EKS_STACKS.items():
        bench = start_bench(*(f"gpuyard:{setting}" for setting in settings), stack=stack)
        exported = deployed(bench)
        resources += exported
        kinds |= {bench.account.store.resources[item["id"]].kind for item in exported}
    assert judge("aws").refusals(resources) == []
    assert set(KINDS) - kinds == set(), "add a setting that declares these to EKS_STACKS"


def test_aws_accepts_storage_that_is_added_to_a_running_stack(start_bench, judge):
    bench = start_bench("gpuyard:kmsKeyArn=arn:aws:kms:us-east-2:123456789012:key/1234abcd-12ab-34cd-56ef-1234567890ab")
    deployed(bench)
    before = instances(bench)
    storage = ("shared.sizeGib=4800", "shared.bucket=s3://lab/runs", "datasets.web=s3://lab/web")
    bench.configure([f"gpuyard:storage.{setting}" for setting in storage])
    assert judge("aws").refusals(deployed(bench)) == []
    assert (instances(bench), len(bench.account.store.find("DataRepositoryAssociation"))) == (before, 1)


def test_aws_accepts_a_roll_that_is_halfway(start_bench, judge):
    bench = busy_block(start_bench, nodes=2)
    bench.configure(["gpuyard:cluster.version=1.37"])
    roll(bench, "--yes", "--once", code=3)
    resources = deployed(bench)
    assert {"gpu", "gpu_2"} <= {item["inputs"].get("nodeGroupName") for item in resources}
    assert judge("aws").refusals(resources) == []


def test_google_accepts_the_gke_stack(start_bench, judge):
    resources = deployed(start_bench(stack="gke-b200-training"))
    assert {"Cluster", "NodePool", "Network"} <= {item["type"].rpartition(":")[2] for item in resources}
    assert judge("gcp").refusals(resources) == []


@pytest.mark.parametrize(
    ("package", "fixture", "kind", "broken", "complaint"),
    [
        ("aws", "state-0.1.0", "NodeGroup", {"capacityType": "RESERVED"}, "capacity_type"),
        ("aws", "state-0.1.0", "Vpc", {"enableDnsHostname": True}, "no input enableDnsHostname"),
        ("gcp", "state-0.1.0-gke", "Network", {"routingMode": "LOCAL"}, "routing_mode"),
    ],
)
def test_a_broken_input_is_refused(judge, package, fixture, kind, broken, complaint):
    stored = cloud_resources((FIXTURES / f"{fixture}.json").read_text())
    sound = next(item for item in stored if item["type"].endswith(f":{kind}"))
    (refusal,) = judge(package).refusals([sound, {**sound, "inputs": sound["inputs"] | broken}])
    assert complaint in refusal
    assert ".r1_" in refusal, "it should name the second resource"
