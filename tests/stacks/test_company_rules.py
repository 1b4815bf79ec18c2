import json

import pytest
import yaml

from gpuyard.clouds.registry import INSTANCE_TYPES
from gpuyard.errors import InputError
from gpuyard.recipes.mirror import mirrored_image
from gpuyard.rehearsal.aws.kinds import KINDS
from gpuyard.support.trees import leaves, lookup, merged
from gpuyard.validation.model.spec import GateSpec
from tests.aws_mocks import eks_stack

BOUNDARY = "arn:aws:iam::123456789012:policy/boundary"
KEY = "arn:aws:kms:us-east-2:123456789012:key/1234"
MIRROR = "mirror.example.com/gpu"
RULES = {
    "iam": {"permissionsBoundary": BOUNDARY, "path": "/ml/", "prefix": "acme-"},
    "kmsKeyArn": KEY,
    "mirror": MIRROR,
    "tags.cost-centre": "42",
    "pools.gpu.instanceTags.team": "ml",
    "storage.checkpoints": True,
    "storage.datasets.web": "s3://lab/web",
    "expiry.at": "2099-01-01T00:00:00Z",
    "cluster.adminRoles": ["arn:aws:iam::123456789012:role/admins"],
    "recipe.os": "ubuntu",
    "recipe.platform": "kubeflow",
}
UNTAGGABLE = {"Route", "RouteTableAssociation", "RolePolicy", "RolePolicyAttachment", "Schedule", "Tag"}
UNTAGGABLE |= {"AccessPolicyAssociation", "BucketServerSideEncryptionConfiguration"}


@pytest.fixture(scope="module")
def program():
    return eks_stack(RULES)


def test_no_role_escapes(program):
    roles = [item.inputs for item in program.all("Role")]
    assert len(roles) == 6
    assert all(
        (role["permissionsBoundary"], role["path"], role["namePrefix"][:5]) == (BOUNDARY, "/ml/", "acme-")
        for role in roles
    )


def test_the_longest_prefix_fits_the_providers_limit():
    assert (
        max(len(item.inputs["namePrefix"]) for item in eks_stack({**RULES, "iam": {"prefix": "x" * 21}}).all("Role"))
        <= 38
    )


def test_tags_reach_everything(program):
    lustre = eks_stack({"tags.cost-centre": "42", "storage.shared": {"sizeGib": 1200, "bucket": "s3://lab"}})
    taggable = [
        item
        for item in program.resources + lustre.resources
        if item.type.startswith("aws:") and item.kind not in UNTAGGABLE
    ]
    assert {item.kind for item in taggable} | UNTAGGABLE | {"ScheduledAction"} == set(KINDS)
    assert all(item.inputs["tags"]["cost-centre"] == "42" for item in taggable)
    assert [item.inputs["tag"]["key"] for item in program.all("Tag")] == ["cost-centre"] * 2
    specifications = program.one("LaunchTemplate", "gpu-nodes").inputs["tagSpecifications"]
    assert {item["resourceType"]: item["tags"]["team"] for item in specifications} == dict.fromkeys(
        ("instance", "volume", "network-interface"), "ml"
    )


def test_the_key_encrypts_all_that_is_stored(program):
    holders = [
        item
        for kind in ("Cluster", "LaunchTemplate", "StorageClass", "BucketServerSideEncryptionConfiguration")
        for item in program.all(kind)
    ]
    assert len(holders) == 5
    assert all(KEY in json.dumps(item.inputs) for item in holders)


def test_the_mirror_serves_every_chart_manifest_image_and_the_test_image(program):
    assert all(item.inputs["chart"].startswith(f"oci://{MIRROR}/charts/") for item in program.all("Release"))
    assert f"{MIRROR}/deep-learning-containers/" in json.dumps(program.one("ClusterTrainingRuntime").inputs)
    assert GateSpec.model_validate_json(program.one("Measurement").inputs["spec"]).fabric.image.startswith(
        f"{MIRROR}/hpc-cloud/"
    )


@pytest.mark.parametrize(
    ("release", "chart"), [("gpu-operator", "gpu-operator-v26.7.0"), ("aws-efa", "aws-efa-k8s-device-plugin-v0.5.30")]
)
def test_no_image_of_the_real_charts_escapes_the_mirror(program, reference, release, chart):
    files = {"": "values.yaml", "node-feature-discovery": "node-feature-discovery.values.yaml"}
    ours = json.loads(program.one("Release", f"gpuyard-{release}").inputs["valueYamlFiles"][0].text)
    for prefix, name in files.items():
        if (file := reference / "charts" / chart / name).exists():
            defaults = merged({}, yaml.load(file.read_text(), yaml.CSafeLoader))
            named = {
                path: value
                for path, value, _ in leaves(defaults, [prefix] if prefix else [])
                if path.endswith("repository") and value
            }
            assert named
            assert {path: lookup(ours, path) for path in named} == {
                path: mirrored_image(value, MIRROR) for path, value in named.items()
            }


def test_a_chart_whose_images_are_not_listed_is_refused():
    with pytest.raises(InputError, match=r"mirror: .*dynamo-platform"):
        eks_stack({**RULES, "recipe.intent": "inference", "recipe.platform": "dynamo"})


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("nvcr.io/nvidia/x:1.2", "m.io/nvidia/x:1.2"),
        ("quay.io", "m.io"),
        ("alpine:3.21", "m.io/alpine:3.21"),
        ("a/b", "m.io/a/b"),
        ("m.io/x", "m.io/x"),
    ],
)
def test_the_mirror_takes_the_hosts_place(reference, expected):
    assert mirrored_image(reference, "m.io") == expected


@pytest.mark.parametrize("delete", [False, True])
def test_the_bucket_survives_unless_told_otherwise(delete):
    bucket = eks_stack({"storage": {"checkpoints": True, "deleteOnDestroy": delete}}).one("Bucket")
    assert (bucket.request.retainOnDelete, bucket.inputs["forceDestroy"]) == (not delete, delete)


@pytest.mark.parametrize(
    ("accelerator", "entries", "floor", "cuda"),
    [("b300", 17, 600, "cuda13"), ("h200", 17, 300, "cuda12"), ("h100", 32, 300, "cuda12")],
)
def test_other_instance_types(accelerator, entries, floor, cuda):
    program = eks_stack({"aws:region": "us-west-2", "recipe.accelerator": accelerator})
    template, spec = (
        program.one("LaunchTemplate", "gpu-nodes").inputs,
        GateSpec.model_validate_json(program.one("Measurement").inputs["spec"]),
    )
    assert INSTANCE_TYPES[template["instanceType"]].accelerator == accelerator
    assert (len(template["networkInterfaces"]), spec.threshold.busbw, cuda in spec.fabric.image) == (
        entries,
        floor,
        True,
    )


TRANSFORM = """
import pulumi

def detailed_monitoring(args):
    if args.type_ == "aws:ec2/launchTemplate:LaunchTemplate":
        return pulumi.ResourceTransformResult({**args.props, "monitoring": {"enabled": True}}, args.opts)

pulumi.runtime.register_resource_transform(detailed_monitoring)
"""


@pytest.mark.bench
def test_on_the_engine_the_rules_hold_a_transform_applies_and_a_secret_stays_secret(start_bench):
    settings = {
        **{f"iam.{key}": value for key, value in RULES["iam"].items()},
        **{key: value for key, value in RULES.items() if isinstance(value, str | bool)},
    }
    settings = {
        path: str(value).lower() if value is True else value
        for path, value in settings.items()
        if not path.startswith("recipe")
    }
    settings |= {"recipe.accelerator": "b300", "validation.minBusbw": 9000}
    bench = start_bench("aws:region=us-west-2", *(f"gpuyard:{path}={value}" for path, value in settings.items()))
    bench.configure(["gpuyard:recipe.overrides.gpu-operator.operator.annotations.token=hunter2"], secret=True)
    main = bench.project.root / "__main__.py"
    main.write_text(TRANSFORM + main.read_text())

    up = bench.pulumi("up", "--diff")
    assert "low-bandwidth" in up.output, up.output
    assert "hunter2" in str(bench.kubernetes.releases["gpu-operator/gpu-operator"].values)
    shown = [up.output, json.dumps(bench.outputs()), bench.run("gpuyard", "status", "--format", "html").stdout]
    shown += [
        json.dumps(bench.kubelet.kube.items("/api/v1/configmaps")),
        *(path.read_text() for path in bench.folder.glob("state/**/*.json")),
    ]
    assert not any("hunter2" in text for text in shown)
    assert all(item.inputs["monitoring"] == {"enabled": True} for item in bench.account.store.find("LaunchTemplate"))

    bucket = bench.outputs()["cluster"]["checkpoints"]["bucket"]
    assert bench.pulumi("destroy").ok
    assert {item.kind: item.id for item in bench.account.store.added()}.keys() == {
        "Bucket",
        "BucketServerSideEncryptionConfiguration",
    }
    assert bucket in bench.account.store.resources
