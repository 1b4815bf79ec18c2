import json

import pytest
import yaml

from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.installation import steps
from gpuyard.recipes.preconditions import check_constraints, driver_problems
from gpuyard.recipes.resolver import resolve
from gpuyard.support.trees import leaves, lookup, plain
from tests.support import chart, gpuyard, overlay, small_catalog, write_files

OURS = Catalog()
SIX = [
    f"b200-eks-{rest}"
    for rest in (
        "training",
        "inference",
        "ubuntu-training",
        "ubuntu-inference",
        "ubuntu-training-kubeflow",
        "ubuntu-inference-dynamo",
    )
]
UBUNTU = OURS.overlays["b200-eks-ubuntu-training"].criteria
MANIFEST = "components/gpu-operator/manifests/b200-eks-kernel-module-params.yaml"


def run(folder, onto, *flags, service="eks", accelerator="b200"):
    return gpuyard("export", folder, "--onto", onto, "--service", service, "--accelerator", accelerator, *flags)


def exported(folder, onto, **query):
    done = run(folder, onto, "--format", "json", **query)
    assert done.exit_code == 0, done.output
    return Catalog(onto, folder), json.loads(done.stdout)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def constraints(recipe):
    return {item["name"]: item["value"] for item in recipe.all_constraints}


def assert_says_what_ours_says(catalog, name):
    query = OURS.overlays[name].criteria
    ours, theirs = resolve(OURS, query), resolve(catalog, query)
    wanted = {key: value for key, value in constraints(ours).items() if key != "K8s.server.version"}
    assert {"Deployment.gpu-operator.version", "OS.release.ID"} <= wanted.keys()
    assert wanted.items() <= constraints(theirs).items()
    assert constraints(theirs).get("nccl-all-reduce-bw") == (">= 350" if "training" in name else None)
    assert (check_constraints(theirs, {}).problems, list(driver_problems(theirs))) == ([], [])
    for component in ("gpu-operator", "aws-efa"):
        for path, value, _ in leaves(ours.traced_values(component)):
            got = lookup(theirs.values(component), path)
            assert all(item in got for item in value) if isinstance(value, list) else got == value, path
    operator = theirs.components["gpu-operator"]
    listed = MANIFEST in [*operator.get("preManifestFiles", []), *operator.get("manifestFiles", [])]
    assert listed == ("ubuntu" in name)
    if listed:
        (own,) = next(step for step in steps(ours) if step.name == "gpu-operator").pre_manifests
        own["metadata"]["namespace"] = operator["namespace"]
        assert yaml.safe_load(catalog.require(MANIFEST, "").read_text()) == own
    return ours, theirs


@pytest.fixture(scope="module", params=["catalog", "catalog-with-mixins"])
def upstream(request, reference, tmp_path_factory):
    onto, folder = reference / "aicr" / request.param, tmp_path_factory.mktemp("export")
    return Catalog(onto), *exported(folder, onto), folder


@pytest.mark.parametrize("name", SIX)
def test_each_overlay_resolves_over_aicr_as_it_does_here(upstream, name):
    _, catalog, _, _ = upstream
    ours, theirs = assert_says_what_ours_says(catalog, name)
    assert set(ours.order) <= set(theirs.order)
    assert constraints(theirs)["K8s.server.version"] == (">= 1.34" if "dynamo" in name else ">= 1.33")
    assert theirs.components["gpu-operator"]["version"] == "v25.10.1"
    assert not [warning for warning in theirs.warnings if "loosens" in warning]


def test_no_other_accelerators_recipe_changes(upstream):
    before, after, _, _ = upstream
    queries = [item.criteria for item in before.overlays.values() if item.criteria]
    others = [query for query in queries if query.get("accelerator") != "b200"]
    assert len(others) > 30
    for query in others:
        old, new = (resolve(catalog, query, allow_partial=True) for catalog in (before, after))
        assert old.result() == new.result()
        assert [old.values(name) for name in old.order] == [new.values(name) for name in new.order]


def test_the_newer_efa_chart_gets_its_image_and_a_pod_that_kubernetes_admits(upstream):
    values = resolve(upstream[1], UBUNTU).values("aws-efa")
    assert OURS.registry["aws-efa"]["images"] == ["{repository}:{tag}".format(**values["image"])]
    assert values["securityContext"]["privileged"] is values["securityContext"]["allowPrivilegeEscalation"] is False


def test_it_uses_nothing_that_the_older_format_lacks(upstream):
    before, after, report, folder = upstream
    text = b"".join(contents(folder).values()).decode()
    assert not [word for word in ("preManifestFiles", "aicr.run", "nccl-in-node", "slurm") if word in text]
    assert ("mixins" in text) == bool(before.mixins)
    assert any(MANIFEST in note and "preManifestFiles" in note for note in report["notes"])
    for word in ("b200-eks-ubuntu-training-slurm", "nccl-in-node", "v26.7.0"):
        assert any(word in line for line in report["not_carried"])
    # v0.11.1 replaces a phase whole, so the last overlay that has one must say all of it.
    for name in SIX:
        recipe = resolve(after, OURS.overlays[name].criteria)
        specs = [after.overlays[applied].spec for applied in recipe.applied_overlays]
        replaced = {key: phase for spec in specs for key, phase in spec.get("validation", {}).items()}
        assert plain(replaced) == plain(recipe.phases)


def test_a_sibling_that_merges_last_cannot_undo_ubuntu(upstream):
    spec = upstream[1].overlays["b200-eks-training-kubeflow"].spec
    assert "constraints" not in spec
    assert "gpu-operator" not in [ref["name"] for ref in spec.get("componentRefs", [])]


def small(folder, *overlays, version="aicr.nvidia.com/v1alpha1", files=None):
    operator = chart(
        "gpu-operator", version="v25.10.1", namespace="gpus", valuesFile="components/gpu-operator/own.yaml"
    )
    operator["overrides"] = {"gdrcopy": {"enabled": True, "image": "theirs"}}
    root = overlay("base", componentRefs=[operator]) | {"apiVersion": version}
    values = {"components/gpu-operator/own.yaml": {"kept": 1, "devicePlugin": {"env": [{"name": "A", "value": "1"}]}}}
    return small_catalog(
        folder, root, overlay("eks", criteria={"service": "eks"}), *overlays, files=values | (files or {})
    )


@pytest.mark.parametrize("name", SIX[:4])
def test_over_a_small_catalog_ours_win_and_the_rest_of_theirs_stays(tmp_path, name):
    catalog, report = exported(tmp_path / "out", small(tmp_path / "onto"))
    _, theirs = assert_says_what_ours_says(catalog, name)
    values = theirs.values("gpu-operator")
    assert (values["kept"], values["gdrcopy"]) == (1, {"enabled": False, "image": "theirs"})
    assert [item["name"] for item in values["devicePlugin"]["env"]] == ["A", "MOFED_ENABLED"]
    assert sorted(report["overlays"]) == sorted(SIX[:4])
    assert any("b200-eks-ubuntu-inference-dynamo" in line for line in report["not_carried"])


def test_a_newer_format_gets_the_manifest_before_the_chart(tmp_path):
    catalog, report = exported(tmp_path / "out", small(tmp_path / "onto", version="aicr.run/v1beta1"))
    assert resolve(catalog, UBUNTU).components["gpu-operator"]["preManifestFiles"] == [MANIFEST]
    assert "aicr.run/v1beta1" in catalog.overlays[SIX[0]].file.read_text()
    assert not any("preManifestFiles" in note for note in report["notes"])


def test_a_stricter_threshold_stands_and_is_listed(tmp_path):
    phase = {"performance": {"constraints": [{"name": "nccl-all-reduce-bw", "value": ">= 500"}]}}
    onto = small(tmp_path / "onto", overlay("strict", criteria={"accelerator": "b200"}, validation=phase))
    catalog, report = exported(tmp_path / "out", onto)
    assert constraints(resolve(catalog, UBUNTU))["nccl-all-reduce-bw"] == ">= 500"
    assert "the constraint nccl-all-reduce-bw >= 350: the catalog's >= 500 stands." in report["not_carried"]


def test_an_edited_file_is_replaced_only_by_force(tmp_path):
    onto, folder = small(tmp_path / "onto"), tmp_path / "out"
    assert [run(folder, onto).exit_code for _ in range(2)] == [0, 0]
    first = contents(folder)
    (folder / MANIFEST).unlink()
    edited = contents(write_files(folder, {"registry.yaml": "# mine", "notes.txt": "mine"}))
    refused = run(folder, onto)
    assert (refused.exit_code, contents(folder)) == (2, edited)
    assert "registry.yaml" in refused.stderr
    assert "Not carried over:" in run(folder, onto, "--force").stdout
    assert contents(folder) == first | {folder / "notes.txt": b"mine"}


@pytest.mark.parametrize(
    ("folder", "query", "files", "message"),
    [
        ("onto/new", {}, {}, "outside"),
        ("onto.txt/out", {}, {}, "cannot be written"),
        ("out", {"service": "ekss"}, {}, "Did you mean 'eks'"),
        ("out", {"accelerator": "any"}, {}, "--accelerator"),
        ("out", {"service": "gke"}, {}, "no overlay for 'gke'"),
        ("out", {"accelerator": "b300"}, {}, "no accelerator 'b300'"),
        ("out", {}, {"theirs.yaml": overlay(SIX[0])}, f"already has {SIX[0]}"),
        ("out", {}, {MANIFEST: "kind: Theirs"}, f"already has {MANIFEST}"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, folder, query, files, message):
    onto = small(tmp_path / "onto", files=files)
    before = contents(write_files(tmp_path, {"onto.txt": ""}))
    done = run(tmp_path / folder, onto, "--force", **query)
    assert (done.exit_code, done.stdout, contents(tmp_path)) == (2, "", before)
    assert message in done.stderr


def test_a_constraint_that_a_mixin_of_the_catalog_may_set_is_left_out_and_listed(tmp_path):
    mixin = overlay("ubuntu", "RecipeMixin", constraints=[{"name": "OS.release.ID", "value": "ubuntu"}])
    ubuntu = overlay("eks-ubuntu", base="eks", criteria={"service": "eks", "os": "ubuntu"}, mixins=["ubuntu"])
    onto = small(tmp_path / "theirs", ubuntu, files={"mixins/ubuntu.yaml": mixin})
    catalog, report = exported(tmp_path / "out", onto)
    assert constraints(resolve(catalog, UBUNTU))["OS.release.ID"] == "ubuntu"
    assert any("OS.release.ID amzn" in line and "mixin" in line for line in report["not_carried"])
