"""Bring back a stack as an earlier release left it: its state, its cloud resources, its nodes and its charts."""

import json

import yaml

from gpuyard.digest import digest
from gpuyard.project.state import Deployment
from gpuyard.rehearsal.aws.kinds import KINDS, kind_of
from gpuyard.rehearsal.aws.store import Resource
from gpuyard.rehearsal.aws.supplied import supply_aws
from gpuyard.testing import declare_stack
from tests.aws_mocks import computed, mock_account
from tests.support import ROOT, edited, plain_properties, shipped

FIXTURES = ROOT / "tests/fixtures"
# By the fixture's suffix: the stack, and the settings that it was made with.
STACKS = {
    "": ("eks-b200-training", []),
    "-gke": ("gke-b200-training", []),
    "-slurm": ("eks-b200-ubuntu-training-slurm", []),
    "-attach": ("oke-b200-attach", []),
    "-block": (
        "eks-b200-training",
        ["pools.gpu.reservation=cr-000000000000000a1", "expiry.at=2099-01-01T00:00:00Z", "storage.checkpoints=true"],
    ),
    "-waiting": ("eks-b200-training", ["pools.gpu.reservation=cr-000000000000000f1"]),
    "-supplied": ("eks-b200-training", ["cluster.name=theirs", "cluster.version=1.35"]),
}
RELEASES = {"0.1.0": list(STACKS), "0.2.0": ["", "-gke", "-slurm", "-attach", "-storage"]}
STACKS["-storage"] = (
    "eks-b200-training",
    [
        *STACKS["-block"][1],
        *("storage.shared.sizeGib=4800", "storage.shared.bucket=s3://lab/runs", "storage.namespace=ml"),
        *("storage.datasets.imagenet=s3://lab/imagenet", "validation.repair=1"),
        *("pools.gpu.holdUntested=true", "pools.gpu.autoRepair=true"),
    ],
)
ROLLED_TO = "pools.gpu.image=1.36.2-20261220"
# Teams and the watch, halfway through a roll.
STACKS["-lab"] = ("eks-b200-lab", ["pools.gpu.reservation=cr-000000000000000a1", ROLLED_TO])
STACKS["-logins"] = ("eks-b200-training-slurm", [])
RELEASES["0.3.0"] = ["", "-lab", "-logins"]


def placeholders(plane):
    """What differs between one control plane and the next. The guard keeps an attached one's address as a digest."""
    return {
        "@ENDPOINT@": plane.endpoint,
        "@ADDRESS@": plane.endpoint.removeprefix("https://"),
        "@ENDPOINT_DIGEST@": digest(plane.endpoint),
        "@CERTIFICATE@": plane.certificate_data,
        "@TOKEN@": plane.token,
    }


def released_stack(start_bench, suffix, release="0.1.0"):
    stack, settings = STACKS[suffix]
    bench = start_bench(*(f"gpuyard:{setting}" for setting in settings), stack=stack)
    text = _stored(bench.account, suffix, release)
    for placeholder, value in placeholders(bench.plane).items():
        text = text.replace(placeholder, value)

    state = json.loads(text)
    for item in state["deployment"]["resources"]:
        if item["type"].startswith("aws:"):
            _restore(bench.account, item)
        elif item["type"].endswith(":JobNamespace"):
            bench.kubelet.kube.create("/api/v1/namespaces", {"metadata": {"name": item["id"]}})
        elif backend := {"kubernetes": bench.kubernetes, "gcp": bench.google}.get(item["type"].partition(":")[0]):
            backend.create(item["type"], plain_properties(item["inputs"]))
    salt = yaml.safe_load(bench.project.stack_file(stack).read_text())["encryptionsalt"]
    state["deployment"]["secrets_providers"] = {"type": "passphrase", "state": {"salt": salt}}
    (bench.folder / "state.json").write_text(json.dumps(state))
    imported = bench.run("pulumi", "stack", "import", "--file", str(bench.folder / "state.json"))
    assert imported.returncode == 0, imported.stderr
    return bench


def released_on_mocks(suffix, edits=None, spoil=lambda _: None, supplied=True, release="0.1.0", **options):
    """What today's code declares over a released EKS stack. `spoil` may first change the simulated account."""
    stack, settings = STACKS[suffix]
    config = edited(shipped(stack), dict(setting.split("=") for setting in settings))
    account = mock_account()
    supply_aws(account, edited(config, edits if supplied else None))
    state = json.loads(_stored(account, suffix, release).replace("@ENDPOINT@", "https://127.0.0.1:2"))["deployment"]
    # The simulated account allows one cluster at a time.
    theirs = {
        item.id: account.store.resources.pop(item.id) for item in account.store.find("Cluster") if suffix != "-supplied"
    }
    for item in state["resources"]:
        if item["type"].startswith("aws:"):
            _restore(account, item)
    account.store.resources |= theirs
    spoil(account)
    return declare_stack(edited(config, edits), computed, account.invoke, deployed=Deployment(state), **options)


def _stored(account, suffix, release="0.1.0"):
    text = (FIXTURES / f"state-{release}{suffix}.json").read_text()
    # A supplied cluster is made afresh, and gets another security group.
    for group in account.store.find("ClusterSecurityGroup"):
        text = text.replace(text.partition('"securityGroups":["')[2].partition('"')[0], group.id)
    return text


def _restore(account, item):
    kind, inputs, outputs = kind_of(item["type"]), plain_properties(item["inputs"]), plain_properties(item["outputs"])
    set_by_aws = {key: value for key, value in outputs.items() if inputs.get(key) != value}
    account.store.resources[item["id"]] = made = Resource(kind, item["id"], inputs, set_by_aws, KINDS[kind].is_part)
    if kind == "Cluster":
        account.update(item["type"], made.id, inputs)
        for observer in account.observers:
            observer("create", made)
    elif kind == "NodeGroup":
        account.fleet.scale(made)
