"""Bring back a stack as an earlier release left it: its state, its cloud resources, its nodes and its charts."""

import json

import yaml

from gpuyard.rehearsal.aws.kinds import KINDS
from gpuyard.rehearsal.aws.store import Resource
from tests.support import ROOT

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


def released_stack(start_bench, suffix, release="0.1.0"):
    stack, settings = STACKS[suffix]
    bench = start_bench(*(f"gpuyard:{setting}" for setting in settings), stack=stack)
    text, plane = (FIXTURES / f"state-{release}{suffix}.json").read_text(), bench.plane
    local = {"@ENDPOINT@": plane.endpoint, "@ADDRESS@": plane.endpoint.removeprefix("https://")}
    local |= {"@CERTIFICATE@": plane.certificate_data, "@TOKEN@": plane.token}
    for group in bench.account.store.find("ClusterSecurityGroup"):
        local[text.partition('"securityGroups":["')[2].partition('"')[0]] = group.id
    for placeholder, value in local.items():
        text = text.replace(placeholder, value)

    state = json.loads(text)
    for item in state["deployment"]["resources"]:
        _make(bench, item["type"], item.get("id"), _plain(item.get("inputs", {})), _plain(item.get("outputs", {})))
    salt = yaml.safe_load(bench.project.stack_file(stack).read_text())["encryptionsalt"]
    state["deployment"]["secrets_providers"] = {"type": "passphrase", "state": {"salt": salt}}
    (bench.folder / "state.json").write_text(json.dumps(state))
    imported = bench.run("pulumi", "stack", "import", "--file", str(bench.folder / "state.json"))
    assert imported.returncode == 0, imported.stderr
    return bench


def _make(bench, token, id, inputs, outputs):
    package, kind, account = token.partition(":")[0], token.rpartition(":")[2], bench.account
    if package == "kubernetes":
        bench.kubernetes.create(token, inputs)
    elif package == "gcp":
        bench.google.create(token, inputs)
    elif package == "aws":
        computed = {key: value for key, value in outputs.items() if inputs.get(key) != value}
        account.store.resources[id] = resource = Resource(kind, id, inputs, computed, KINDS[kind].is_part)
        if kind == "Cluster":
            account.update(token, id, inputs)
            for observer in account.observers:
                observer("create", resource)
        elif kind == "NodeGroup":
            account.fleet.scale(resource)


def _plain(value):
    if isinstance(value, list):
        return list(map(_plain, value))
    if not isinstance(value, dict):
        return value
    if "plaintext" in value:
        return _plain(json.loads(value["plaintext"]))
    return {key: _plain(item) for key, item in value.items() if not key.startswith("__")}
