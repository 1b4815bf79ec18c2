"""The shared file system and the data sets: what is declared, what is refused, and what a destroy may take."""

import json

import pytest

from gpuyard.components.aws.data_guard import CONSENT_VARIABLE, DataGuardProvider
from gpuyard.errors import ConsentNeeded, GpuyardError, InputError
from gpuyard.project.state import Deployment
from gpuyard.stacks.checks.running_jobs import RunningJobs
from gpuyard.validation.model.spec import GateSpec
from tests.aws_mocks import FILE_SYSTEM, NETWORK, answer_fsx, eks_stack
from tests.support import consent, end_job, instances, start_job, token_in, up

SHARED = {"storage.shared": {"sizeGib": 4800, "bucket": "s3://lab/runs"}}
DATASETS = {"storage.datasets": {"web": "s3://lab/web", "all": "s3://open"}}
THEIRS = {**NETWORK, "storage.shared.id": FILE_SYSTEM}
BUCKET = {"storage.checkpoints": True}
DISPOSABLE_BUCKET = {**BUCKET, "storage.deleteOnDestroy": True}
KEY = "arn:aws:kms:us-east-2:123456789012:key/1234"


@pytest.fixture(scope="module")
def program():
    return eks_stack(SHARED | DATASETS)


def state_of(program):
    """Its storage and what that rests on, as an update would have left them."""
    ids = {"LustreFileSystem": "fs-0123456789abcdef0"}
    kinds = ("LustreFileSystem", "DataRepositoryAssociation", "SecurityGroup", "Vpc", "Remembered", "DataGuard")
    kinds += ("Bucket", "PodIdentityAssociation", "PersistentVolumeClaim")
    resources = [
        {"type": item.type, "urn": item.urn, "id": ids.get(kind, f"{item.name}-id"), "custom": True}
        | {"inputs": item.inputs, "outputs": item.inputs | {"value": item.inputs.get("candidates", [None])[0]}}
        for kind in kinds
        for item in program.all(kind)
    ]
    return Deployment({"resources": resources})


def mounts_of(program):
    return {
        mount.path: mount for mount in GateSpec.model_validate_json(program.one("Measurement").inputs["spec"]).mounts
    }


def addons_of(program):
    return {item.inputs["addonName"]: item.inputs for item in program.all("Addon")}


def test_gpus_wait_for_all_of_it_and_the_file_system_does_not_wait_for_the_cluster(program):
    nodes, files = program.one("NodeGroup", "gpu-nodes"), program.one("LustreFileSystem")
    kinds = ("DataRepositoryAssociation", "PersistentVolumeClaim", "Addon", "SecurityGroupIngressRule")
    assert all(
        program.waits_for(program.one("DataGuard"), item)
        for kind in kinds
        for item in program.all(kind)
        if "shared" in item.name or "csi" in item.name
    )
    assert program.waits_for(nodes, program.one("DataGuard"))
    assert not program.waits_for(files, program.one("Cluster"))


def test_a_pool_that_is_older_than_the_guard_is_still_deleted_before_it(program):
    def depth(stack, kind, name):
        """Pulumi deletes the deepest first."""
        depths = {}
        for item in stack.resources:
            above = [*item.request.dependencies, item.request.parent]
            depths[item.urn] = 1 + max(depths.get(urn, 0) for urn in above)
        return depths[stack.one(kind, name).urn]

    assert depth(eks_stack(), "NodeGroup", "gpu-nodes") > depth(program, "DataGuard", "gpuyard-shared")


def test_the_gate_the_claims_and_the_outputs_agree(program):
    mounts, storage = mounts_of(program), program.result["cluster"]["storage"]
    assert storage["claims"] == {path: mount.claim for path, mount in mounts.items()}
    assert {item.inputs["metadata"]["name"] for item in program.all("PersistentVolumeClaim")} == set(
        storage["claims"].values()
    )
    assert mounts["/shared"].csi["volumeAttributes"] == {"dnsname": "fs.example.com", "mountname": "abcd1234"}
    assert (mounts["/datasets/web"].read_only, mounts["/datasets/web"].options[-1]) == (True, "prefix web/")
    assert not any(option.startswith("prefix") for option in mounts["/datasets/all"].options)
    assert (storage["cost_per_hour"], program.result["cluster"]["cost_per_hour"]) == (3.95, 4.47)


def test_the_role_reads_only_what_is_named_and_an_rm_never_reaches_s3(program):
    statements = json.loads(program.one("RolePolicy", "gpuyard-datasets").inputs["policy"])["Statement"]
    assert [(*item["Action"], item["Resource"], item.get("Condition")) for item in statements] == [
        ("s3:GetObject", ["arn:aws:s3:::lab/web/*", "arn:aws:s3:::open/*"], None),
        ("s3:ListBucket", ["arn:aws:s3:::lab"], {"StringLike": {"s3:prefix": "web/*"}}),
        ("s3:ListBucket", ["arn:aws:s3:::open"], None),
    ]
    (identity,) = addons_of(program)["aws-mountpoint-s3-csi-driver"]["podIdentityAssociations"]
    assert identity["roleArn"].endswith("/gpuyard-datasets")
    assert "DELETED" not in json.dumps(program.one("DataRepositoryAssociation").inputs)


@pytest.mark.parametrize(
    ("platform", "kind", "namespaces"),
    [("kubeflow", "ClusterTrainingRuntime", ["ml"]), ("slurm", "NodeSet", ["ml", "slurm"])],
)
def test_schedulers_get_the_mounts(platform, kind, namespaces):
    program = eks_stack({**DATASETS, "recipe.os": "ubuntu", "recipe.platform": platform, "storage.namespace": "ml"})
    mount = mounts_of(program)["/datasets/web"]
    claims = [item.inputs["metadata"] for item in program.all("PersistentVolumeClaim")]
    assert sorted(item["namespace"] for item in claims if item["name"] == mount.claim) == mount.namespaces == namespaces
    assert mount.claim in json.dumps(program.one(kind).inputs)


def test_a_supplied_cluster_is_not_changed():
    edits = {**SHARED, **DATASETS, "cluster.name": "theirs"}
    program = eks_stack(edits)
    theirs = program.result["cluster"]["security_group_id"]
    assert not program.all("Addon")
    assert theirs not in [item.inputs.get("securityGroupId") for item in program.resources]
    assert theirs in [item.inputs.get("referencedSecurityGroupId") for item in program.resources]

    def without_drivers(resources):
        for id in [id for id, item in resources.items() if "csi" in item.inputs.get("addonName", "")]:
            del resources[id]

    with pytest.raises(
        InputError, match=r"(?s)storage.shared: theirs lacks the aws-fsx.*storage.datasets: theirs lacks"
    ):
        eks_stack(edits, spoil=without_drivers)


def test_a_supplied_file_system_is_only_mounted(monkeypatch):
    answer_fsx(monkeypatch)
    program = eks_stack(THEIRS)
    assert mounts_of(program)["/shared"].csi["volumeAttributes"] == {"dnsname": "theirs", "mountname": "abc"}
    assert not [item for item in program.resources if item.type.startswith("aws:fsx") or item.kind == "DataGuard"]
    assert program.result["cluster"]["storage"]["cost_per_hour"] == 0


@pytest.mark.parametrize(
    ("key", "value"),
    [("FileSystemType", "ONTAP"), ("Lifecycle", "DELETING"), ("VpcId", "vpc-far"), ("FileSystemTypeVersion", "2.10")],
)
def test_a_supplied_file_system_that_cannot_be_mounted_is_refused(monkeypatch, key, value):
    answer_fsx(monkeypatch, **{key: value})
    with pytest.raises(InputError, match=f"storage.shared.id: .*{value}"):
        eks_stack(THEIRS)


@pytest.mark.parametrize(
    ("edits", "complaint"),
    [
        ({"storage.shared.sizeGib": 3600}, "storage.shared.sizeGib: 3600 is refused"),
        ({**SHARED, "storage.shared.throughput": 200}, "storage.shared.throughput: 200"),
        ({"storage.shared.bucket": "s3://lab"}, "storage.shared: .*Give sizeGib"),
        ({**THEIRS, "storage.shared.bucket": "s3://lab"}, "storage.shared: .*Give its id alone"),
        ({"storage.shared.id": FILE_SYSTEM}, "storage.shared.id: a new VPC"),
        ({**SHARED, "recipe.os": "ubuntu"}, "storage.shared: Ubuntu"),
        *(
            ({"storage.datasets.a": url}, "storage.datasets.a: .*Give s3://")
            for url in ("lab", "s3://lab/*", "s3://lab/a,b", "s3://lab/../a")
        ),
        ({"storage.datasets.a": "s3://absent"}, "storage.datasets.a: there is no bucket absent"),
        ({**DATASETS, "storage.deleteOnDestroy": True}, "storage.deleteOnDestroy: there is no bucket"),
        ({**SHARED, "storage.serviceAccount": "a"}, "storage.serviceAccount: there is no bucket"),
        ({"iam.roles.datasets": "arn:aws:iam::123456789012:role/a"}, "iam.roles.datasets: there are no"),
    ],
)
def test_bad_settings_are_refused(edits, complaint):
    with pytest.raises(InputError, match=complaint):
        eks_stack(edits)


@pytest.mark.parametrize(
    ("edits", "complaint"),
    [
        ({**SHARED, "storage.shared.sizeGib": 2400}, "sizeGib: 2400 would shrink"),
        ({**SHARED, "storage.shared.bucket": "s3://lab/other"}, "bucket: /shared is linked to s3://lab/runs/"),
        ({"storage.shared.sizeGib": 4800}, "bucket: /shared is linked"),
        ({**SHARED, "kmsKeyArn": KEY}, "kmsKeyArn: /shared was made with no key"),
        ({**SHARED, "aws:region": "us-west-2"}, "aws:region: /shared is in us-east-2"),
        ({**SHARED, "network.cidr": "10.1.0.0/16"}, "network: /shared is in"),
        ({**SHARED, "cluster.name": "theirs"}, "cluster.name: /shared is in"),
        ({}, "sizeGib: removing it deletes every file"),
        ({**NETWORK, "storage.shared.id": "fs-0123456789abcdef0"}, "storage.shared.id: .* was made by this stack"),
    ],
)
def test_no_edit_replaces_it(program, edits, complaint):
    with pytest.raises(InputError, match=complaint):
        eks_stack(edits, deployed=state_of(program))


def test_a_growth_that_was_refused_can_be_taken_back_after_a_refresh(program):
    state = state_of(program)
    (files,) = state.all("aws:fsx/lustreFileSystem:LustreFileSystem").values()
    files["inputs"] = files["inputs"] | {"storageCapacity": 7200}
    assert eks_stack(SHARED | DATASETS, deployed=state).one("LustreFileSystem").inputs["storageCapacity"] == 4800


def test_a_testbed_only_imports(program):
    testbed = eks_stack(SHARED | {"testbed.id": "pr-1", "expiry.at": "2099-01-01T00:00:00Z"})
    assert testbed.one("DataRepositoryAssociation").inputs["s3"].keys() == {"autoImportPolicy"}
    assert "autoExportPolicy" in program.one("DataRepositoryAssociation").inputs["s3"]


def refusal_after(before, edits):
    try:
        eks_stack(edits, deployed=state_of(eks_stack(before)))
    except ConsentNeeded as refusal:
        return str(refusal)
    return None


@pytest.fixture
def pods(monkeypatch):
    """On mocks there is no cluster to ask."""
    listed = []
    monkeypatch.setattr(RunningJobs, "_pods", listed)
    return listed


@pytest.mark.parametrize("edits", [{}, {**DISPOSABLE_BUCKET, "aws:region": "us-west-2"}])
def test_no_edit_deletes_the_checkpoint_bucket_unasked(pods, edits):
    refusal = refusal_after(DISPOSABLE_BUCKET, edits)
    assert "the checkpoint bucket gpuyard-checkpoints-id, with every object in it" in refusal
    assert refusal_after(DISPOSABLE_BUCKET, edits | {"allowRestart": token_in(refusal)}) is None


def test_a_bucket_that_is_kept_needs_no_consent(pods):
    assert refusal_after(DISPOSABLE_BUCKET, BUCKET) is None
    assert refusal_after(BUCKET, {}) is None


@pytest.mark.parametrize(
    ("edit", "lost"),
    [
        ({"storage.namespace": "ml"}, "the claim default/gpuyard-dataset-web-"),
        ({"storage.datasets": {"all": "s3://open"}}, "the claim default/gpuyard-dataset-web-"),
        ({"storage.datasets.web": "s3://lab/other"}, "the claim default/gpuyard-dataset-web-"),
        ({"storage.serviceAccount": "other"}, "service account default/default to the checkpoint bucket"),
        ({"storage.checkpoints": False}, "service account default/default to the checkpoint bucket"),
        ({"storage.datasets": {"web": "s3://lab/web"}}, None),
        ({"storage.shared.sizeGib": 7200}, None),
    ],
)
def test_storage_is_not_taken_from_a_pod_unasked(program, pods, edit, lost):
    before = SHARED | DATASETS | BUCKET
    assert refusal_after(before, before | edit) is None
    claims = [mounts_of(program)[path].claim for path in ("/shared", "/datasets/web")]
    volumes = [{"persistentVolumeClaim": {"claimName": claim}} for claim in claims]
    pods.append({"metadata": {"namespace": "default", "name": "train"}, "spec": {"volumes": volumes}})
    refusal = refusal_after(before, before | edit)
    if lost is None:
        assert refusal is None
    else:
        assert lost in refusal
        assert "In use by default/train." in refusal


def test_the_first_namespace_is_remembered():
    outputs = {"cluster": {"storage": {"namespace": "ml"}}}
    for namespace in ("vision", "speech"):
        state = Deployment({"resources": [{"type": "pulumi:pulumi:Stack", "urn": "a::b::c::d", "outputs": outputs}]})
        outputs = eks_stack(DATASETS | {"storage.namespace": namespace}, deployed=state).result
        assert outputs["cluster"]["storage"]["first_namespace"] == "ml"


def test_it_starts_in_the_pools_zone_and_stays_there():
    first = eks_stack({**SHARED, "pools.gpu.zone": "use2-az2"})
    moved = eks_stack(
        {**SHARED, "pools.gpu.zone": "use2-az3", "storage.shared.sizeGib": 7200}, deployed=state_of(first)
    )
    assert {item.one("LustreFileSystem").inputs["subnetIds"] for item in (first, moved)} == {
        "gpuyard-private-use2-az2-id"
    }


def test_only_a_testbed_or_the_setting_makes_it_disposable(program):
    testbed = {"testbed.id": "pr-1", "expiry.at": "2099-01-01T00:00:00Z"}
    others = [eks_stack(SHARED | edits) for edits in (testbed, {"storage.deleteOnDestroy": True})]
    assert [item.one("DataGuard").inputs["disposable"] for item in (program, *others)] == [False, True, True]


@pytest.mark.bench
@pytest.mark.long
def test_the_life_of_storage_on_a_running_stack(start_bench):
    bench = start_bench()
    store, kube = bench.account.store, bench.kubelet.kube
    up(bench)
    original = instances(bench)
    added = ("shared.sizeGib=1200", "shared.bucket=s3://lab/runs", "datasets.web=s3://lab/web", "namespace=ml")
    bench.configure([f"gpuyard:storage.{setting}" for setting in added])
    preview = bench.pulumi("preview")
    assert preview.ok, preview.output
    for operation in (preview, up(bench)):
        assert not [
            urn for op, urn in operation.steps if op != "create" and "aws:" in urn.split("::")[2].split("$")[-1]
        ]
    outputs = bench.outputs()
    storage = outputs["cluster"]["storage"]
    assert (instances(bench), outputs["validation"]["status"]) == (original, "passed")
    claims = kube.items("/api/v1/namespaces/ml/persistentvolumeclaims")
    assert {claim["metadata"]["name"] for claim in claims} == set(storage["claims"].values())
    assert bench.pulumi("preview").steps == []

    volume = {"name": "shared", "persistentVolumeClaim": {"claimName": storage["claims"]["/shared"]}}
    start_job(kube, bench.account.fleet.gpu_machines[0].name, namespace="ml", limits={}, volumes=[volume])
    assert "In use by ml/train." in up(bench, "storage.namespace=other", ok=False).output
    end_job(kube, namespace="ml")

    id = storage["shared"]["id"]
    bench.configure(["gpuyard:storage.namespace=ml"])
    replace = ("--replace", "**LustreFileSystem::gpuyard-shared")
    for refusal in (bench.pulumi("preview", *replace), up(bench, flags=replace, ok=False)):
        assert f"replacing the file system would delete every file in /shared ({id})" in refusal.output
    assert [item.id for item in store.find("LustreFileSystem")] == [id]
    assert bench.pulumi("preview").steps == []

    stopped = bench.pulumi("destroy")
    assert not stopped.ok
    assert "Traceback" not in stopped.output
    assert all(text in stopped.output for text in (f"{CONSENT_VARIABLE}={id} pulumi destroy", "s3://lab/runs/"))
    assert (instances(bench), id in store.resources, len(store.find("DataRepositoryAssociation"))) == ([], True, 1)

    # FSx refuses to grow twice in six hours, and the provider then stores the size that it did not get.
    bench.account.refused_updates.add("LustreFileSystem")
    up(bench, "storage.deleteOnDestroy=true", "storage.shared.sizeGib=2400", ok=False)
    bench.account.refused_updates.clear()
    assert "Pulumi's state says 2400, and FSx has 1200" in up(bench, ok=False).output
    up(bench, flags=["--refresh"])
    assert (store.get(id).inputs["storageCapacity"], len(instances(bench))) == (2400, 2)
    assert bench.run("pulumi", "config", "rm", "storage").returncode == 0
    refusal = up(bench, ok=False)
    assert f"every file in /shared ({id})" in refusal.output
    consent(bench, refusal)
    assert "Deleting every file" in up(bench).output
    assert id not in store.resources
    assert kube.get("/api/v1/namespaces/ml")["status"]["phase"] == "Active"


@pytest.mark.bench
@pytest.mark.parametrize("stack", ["eks-b200-lab", "eks-b200-training-slurm"])
def test_up_brings_everything_back_after_a_destroy_that_stopped_at_the_files(start_bench, stack):
    bench = start_bench("gpuyard:pools.gpu.nodes=4", stack=stack)
    up(bench)
    assert (bench.pulumi("destroy").ok, instances(bench)) == (False, [])
    up(bench)
    assert (bench.outputs()["validation"]["status"], len(instances(bench))) == ("passed", 4)
    up(bench)
    assert not bench.kubernetes.upserts, "from then on, an object that exists is somebody else's"


@pytest.mark.bench
@pytest.mark.promise("What belongs to the user is never changed or deleted")
def test_a_supplied_file_system_outlives_the_stack(start_bench):
    bench = start_bench("gpuyard:cluster.name=theirs", f"gpuyard:storage.shared.id={FILE_SYSTEM}")
    up(bench)
    assert bench.outputs()["cluster"]["storage"]["shared"] == {"id": FILE_SYSTEM}
    assert bench.pulumi("destroy").ok
    assert (bench.account.store.added(), bench.account.store.damaged()) == ([], [])


def test_only_the_right_id_lets_a_destroy_go_on(monkeypatch, capsys):
    props = {"file_system": "fs-1", "bucket": "", "disposable": False}
    monkeypatch.setattr("sys.tracebacklimit", 1000, raising=False)
    monkeypatch.setenv(CONSENT_VARIABLE, "fs-2")
    with pytest.raises(GpuyardError, match="there is no copy"):
        DataGuardProvider().delete("", props)
    monkeypatch.setenv(CONSENT_VARIABLE, "fs-1")
    DataGuardProvider().delete("", props)
    assert "Deleting every file in /shared (fs-1)" in capsys.readouterr().err


def test_a_testbeds_checkpoint_bucket_goes_with_it():
    testbed = eks_stack({"storage.checkpoints": True, "testbed.id": "pr-1", "expiry.at": "2099-01-01T00:00:00Z"})
    assert testbed.one("Bucket").inputs["forceDestroy"] is True
