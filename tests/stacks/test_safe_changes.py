"""Hold every config field to the class that the reference gives it."""

import json
from functools import cache

import pytest

from gpuyard.components.aws.roles import SERVICES
from gpuyard.components.remembered import Choice
from gpuyard.components.restart_diff import GuardedPool, GuardRecord, Loss, review
from gpuyard.rehearsal.aws.kinds import replacing_inputs
from gpuyard.stacks.config.paths import settings
from tests.aws_mocks import FILE_SYSTEM, GROUP, NETWORK, SUBNETS, answer_fsx, eks_stack
from tests.support import guard_refusal, overlay, token_in, write_files

UBUNTU = {"recipe.os": "ubuntu"}
WATCH = {"watch.enabled": True}
TEAM = {"teams.gpu.nodes": 1}
BUCKET = {"storage.checkpoints": True}
SHARED, DATASETS = {"storage.shared.sizeGib": 1200}, {"storage.datasets": {"web": "s3://lab/web"}}
TESTBED = {"expiry.at": "2099-01-01T00:00:00Z"}
ADDON = {"cluster.addons.gpu": {"serviceAccount": "a", "roleArn": "arn:aws:iam::123456789012:role/a"}}
DESCRIBED = {"gpus": 4, "gpuMemoryGib": 44, "vcpus": 48, "fabricDevices": 1}
OWN_TYPE = {"instanceTypes.gpu": DESCRIBED, "pools.gpu.instanceType": "gpu"}
SLURM, USER = SHARED | {"recipe.platform": "slurm"}, {"uid": 2001, "sshKey": "ssh-rsa AAAA"}
EDITS = {
    "recipe.intent": "inference",
    "recipe.os": "ubuntu",
    "recipe.platform": (UBUNTU, "kubeflow"),
    "recipe.mixins": (UBUNTU, ["monitoring"]),
    "recipe.data": (UBUNTU, "data"),
    "recipe.overrides": (UBUNTU, {"gpu-operator": {"driver": {"version": "580.1"}}}),
    "pools.<name>.reservation": "cr-000000000000000a1",
    "pools.<name>.nodes": 3,
    "pools.<name>.zone": "use2-az3",
    "pools.<name>.spot": True,
    "pools.<name>.image": "1.36.9-20270101",
    "pools.<name>.diskGib": 500,
    "pools.<name>.labels": (UBUNTU, {"team": "ml"}),
    "pools.<name>.instanceTags": {"team": "ml"},
    "cluster.version": "1.37",
    "cluster.adminRoles": ["arn:aws:iam::123456789012:role/admins"],
    "cluster.publicCidrs": ["192.0.2.0/24"],
    "cluster.systemNodes": 3,
    "cluster.systemInstanceType": "m6i.2xlarge",
    "network.cidr": "10.1.0.0/16",
    "validation.enabled": False,
    "validation.required": ({"validation.required": False}, False),
    "validation.minBusbw": 600,
    "validation.image": "example.com/nccl:1",
    "validation.dcgmLevel": 2,
    "validation.repair": 1,
    "pools.<name>.holdUntested": (UBUNTU, True),
    "watch.enabled": (UBUNTU, True),
    "watch.repair": (WATCH, 2),
    "watch.image": (WATCH, "example.com/watch:1"),
    "watch.webhook": (WATCH, "https://example.com/hook"),
    "watch.interval": (WATCH, "1m"),
    "iam.roles.watch": (WATCH, "arn:aws:iam::123456789012:role/watch"),
    "pools.<name>.autoRepair": True,
    "teams.<name>.roles": (TEAM, ["Vision"]),
    "teams.<name>.groups": (TEAM, ["vision"]),
    "teams.<name>.nodes": (UBUNTU, 1),
    "teams.<name>.borrow": (TEAM, 1),
    "teams.<name>.pool": (TEAM, "gpu"),
    "teams.<name>.serves": (TEAM | UBUNTU | {"recipe.intent": "inference", "recipe.platform": "dynamo"}, True),
    "slurm.users.<name>.uid": (SLURM | {"slurm.users.gpu": USER}, 2002),
    "slurm.users.<name>.sshKey": (SLURM | {"slurm.users.gpu": USER}, "ssh-rsa AAAB"),
    "slurm.sssdSecret": (SLURM, "ldap"),
    "slurm.sharedClaim": ({"recipe.platform": "slurm"}, "homes"),
    "slurm.containers": (SLURM, False),
    **{
        f"slurm.accounting.{key}": (SLURM | {"slurm.accounting": {"host": "db", "passwordSecret": "db"}}, value)
        for key, value in {"host": "other", "port": 1, "database": "a", "user": "a", "passwordSecret": "a"}.items()
    },
    "cluster.auditLogDays": 90,
    "validation.timeout": "2h",
    "validation.nodeWait": "5m",
    "expiry.at": (TESTBED, "2099-02-01T00:00:00Z"),
    "testbed.id": (TESTBED, "pr-1"),
    "testbed.owner": "team",
    "tags": {"team": "ml"},
    "allowRestart": "restart-0",
    "recipe.accelerator": "h100",
    "cluster.name": "theirs",
    "cluster.instanceTags": {"team": "ml"},
    "network.subnetIds": SUBNETS,
    "pools.<name>.securityGroupId": (NETWORK, GROUP),
    "pools.<name>.extraSecurityGroupIds": (NETWORK, [GROUP]),
    "pools.<name>.taints": ["team=ml:NoExecute"],
    "pools.<name>.bootScript": "boot.sh",
    "cluster.addons.<name>.version": "v1.0.0-eksbuild.1",
    "cluster.addons.<name>.configuration": {"replicas": 2},
    "cluster.addons.<name>.serviceAccount": (ADDON, "other"),
    "cluster.addons.<name>.roleArn": (ADDON, "arn:aws:iam::123456789012:role/other"),
    **{
        f"instanceTypes.<name>.{key}": (OWN_TYPE, value)
        for key, value in {
            **DESCRIBED,
            "nvswitch": True,
            "gpudirect": True,
            "dollarsPerHour": 9,
            "pairBusbw": 9,
        }.items()
    },
    "instanceTypes.<name>.fabricDevices": (OWN_TYPE, 2),
    "cluster.apiCidrs": ["192.0.2.0/24"],
    "iam.permissionsBoundary": "arn:aws:iam::123456789012:policy/boundary",
    "iam.path": "/ml/",
    "iam.prefix": "acme-",
    **{f"iam.roles.{purpose}": f"arn:aws:iam::123456789012:role/{purpose}" for purpose in SERVICES},
    "iam.roles.datasets": (DATASETS, "arn:aws:iam::123456789012:role/datasets"),
    **SHARED,
    **DATASETS,
    "storage.shared.throughput": (SHARED, 250),
    "storage.shared.bucket": (SHARED, "s3://lab/runs"),
    "storage.shared.id": (NETWORK, FILE_SYSTEM),
    "storage.checkpoints": True,
    "storage.namespace": (BUCKET, "ml"),
    "storage.serviceAccount": (BUCKET, "trainer"),
    "storage.deleteOnDestroy": (BUCKET, True),
    "mirror": (UBUNTU, "mirror.example.com"),
    "kmsKeyArn": "arn:aws:kms:us-east-2:123456789012:key/1234",
}
# These follow from other fields, or belong to attached stacks, which make no nodes.
WITHOUT_AN_EDIT = (
    "recipe.service",
    "pools.<name>.instanceType",
    "attach.",
    "pools.<name>.selector",
    "pools.<name>.gpusPerNode",
    "pools.<name>.topologyLabels",
    "pools.<name>.fabric.",
)
BENEATH = [("Vpc", "gpuyard-vpc"), ("Cluster", "gpuyard"), ("Role", "gpuyard-node")]
CLASSES = {item.path: item.effect for item in settings()}


@cache
def declared(edits_as_json):
    return eks_stack(json.loads(edits_as_json))


def effect_on_nodes(before, after):
    """From the declared inputs alone, without asking the guard."""

    def inputs(kind, name):
        return [
            next((item.inputs for item in program.all(kind) if item.name == name), {}) for program in (before, after)
        ]

    old, new = inputs("NodeGroup", "gpu-nodes")
    if replacing_inputs("NodeGroup", old, new) or any(
        replacing_inputs(kind, *inputs(kind, name)) for kind, name in BENEATH
    ):
        return "replaces"
    templates = [{**template, "tags": None} for template in inputs("LaunchTemplate", "gpu-nodes")]
    drivers = [
        json.loads(release["valueYamlFiles"][0].text)["driver"] for release in inputs("Release", "gpuyard-gpu-operator")
    ]
    rolled = any(old.get(key) != new.get(key) for key in ("version", "releaseVersion"))
    rolled |= any(taint["effect"] == "NO_EXECUTE" for taint in new["taints"] if taint not in old["taints"])
    return "restarts" if rolled or templates[0] != templates[1] or drivers[0] != drivers[1] else "harmless"


def test_every_field_has_a_row():
    assert EDITS.keys() == {path for path in CLASSES if not path.startswith(WITHOUT_AN_EDIT)}


@pytest.mark.parametrize("path", EDITS)
def test_a_field_keeps_to_its_class(path, tmp_path, monkeypatch):
    answer_fsx(monkeypatch)
    start, value = EDITS[path] if isinstance(EDITS[path], tuple) else ({}, EDITS[path])
    operator = {"name": "gpu-operator", "overrides": {"driver": {"version": "580.1"}}}
    write_files(tmp_path, {"data/mine.yaml": overlay("mine", criteria={"os": "ubuntu"}, componentRefs=[operator])})
    write_files(tmp_path, {"boot.sh": "#!/bin/sh\n"})
    edits = {**start, path.replace("<name>", "gpu"): value}
    before, after = declared(json.dumps(start)), eks_stack(edits, project=tmp_path)
    # What sets these two classes apart shows only against a running stack, in test_edits_to_a_running_stack.py.
    effect = {"deletes": "harmless", "refused": "replaces"}.get(CLASSES[path], CLASSES[path])
    assert effect_on_nodes(before, after) == effect
    assert (guard_refusal(before, eks_stack, edits, project=tmp_path) is None) == (effect == "harmless")


def test_consent_is_good_for_one_change():
    disk = {"pools.gpu.diskGib": 500}
    before, after = declared("{}"), declared(json.dumps(disk))
    refusal = guard_refusal(before, eks_stack, disk)
    assert "2 of 2 nodes in pool gpu, because of pools.gpu.diskGib\n" in refusal
    agreed = {"allowRestart": token_in(refusal)}
    assert guard_refusal(before, eks_stack, disk | agreed) is None
    assert guard_refusal(before, eks_stack, {"pools.gpu.diskGib": 600} | agreed)
    assert guard_refusal(after, eks_stack, agreed)


@pytest.mark.parametrize(
    ("start", "edit", "needs_consent"),
    [
        ({}, {"pools.gpu.zone": "use2-az1"}, False),
        ({}, {"pools.gpu.image": "1.36.1-20261201"}, False),
        ({}, {"pools.more": {"nodes": 1}}, False),
        ({}, {"pools.gpu.taints": ["team=ml:NoSchedule"]}, False),
        (UBUNTU, {"pools.gpu.taints": ["team=ml:NoSchedule"]}, True),
        ({}, {"pools": {"renamed": {"nodes": 2}}}, True),
        ({"pools.gpu.nodes": 0}, {"pools.gpu.diskGib": 500}, False),
        ({}, {"recipe.overrides.gpu-operator.daemonsets.labels": {"a": "b"}}, False),
        (UBUNTU, {"recipe.overrides.gpu-operator.daemonsets.labels": {"a": "b"}}, True),
        (UBUNTU, {"recipe.overrides.gpu-operator.dcgmExporter.enabled": False}, False),
    ],
)
def test_the_guard_asks_only_when_running_nodes_would_suffer(start, edit, needs_consent):
    assert bool(guard_refusal(declared(json.dumps(start)), eks_stack, start | edit)) == needs_consent


def test_the_guard_stores_digests_not_values():
    assert "hunter2" not in str(
        eks_stack({**UBUNTU, "recipe.overrides.gpu-operator.driver.token": "hunter2"}).one("RestartGuard").inputs
    )


def attempt(stored, consent="", *, nodes=2, disk="300", losses=(), **pool):
    return review(stored, {"gpu": GuardedPool(nodes, {"diskGib": Choice.fixed(disk)}, **pool)}, consent, losses=losses)


FIRST = attempt(GuardRecord()).record


def test_without_word_from_the_cloud_an_unfinished_update_may_have_left_either_state():
    emptied = attempt(FIRST, nodes=0, applied=1)
    assert not emptied.is_refused
    (restart,) = attempt(emptied.record, disk="500", applied=1).restarts
    assert "2 of 2 nodes" in restart.what, "the scale-in never finished"
    assert not attempt(emptied.record, disk="500", applied=2).is_refused


def test_a_token_that_an_interrupted_update_left_behind_does_not_cover_later_drift():
    edit = {"disk": "500", "running": 2, "applied": 1}
    token = attempt(FIRST, **edit, observed={"image": "a"}).token
    unfinished = attempt(FIRST, token, **edit, observed={"image": "a"})
    assert not unfinished.is_refused
    assert not attempt(unfinished.record, token, **edit, observed={"image": "a"}).is_refused
    assert attempt(unfinished.record, token, **edit, observed={"image": "b"}).is_refused


def test_a_token_lasts_until_its_change_is_made_and_never_fits_again():
    drop = {"losses": [Loss("every queue")], "applied": 1}
    token = attempt(FIRST, **drop).token
    failed_at_the_gate = attempt(FIRST, token, **drop)
    dropped = attempt(failed_at_the_gate.record, token, **drop)
    assert not failed_at_the_gate.is_refused
    assert not dropped.is_refused
    added_back = attempt(dropped.record, token, applied=1)
    again = attempt(added_back.record, token, **drop)
    assert again.is_refused
    assert not attempt(added_back.record, again.token, **drop).is_refused


def test_a_token_for_nodes_that_were_added_by_hand_does_not_cover_the_next_that_are():
    def shrink(stored, consent, applied):
        return attempt(stored, consent, losses=[Loss("2 of 4 nodes", pool="gpu", applied=applied)], applied=applied)

    token = shrink(FIRST, "", 1).token
    done = shrink(FIRST, token, 1)
    assert not done.is_refused
    assert shrink(done.record, token, done.record.pools["gpu"]["serial"]).is_refused
