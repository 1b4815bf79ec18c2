import json

import pytest
import yaml

from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.installation import steps
from gpuyard.recipes.resolver import resolve
from gpuyard.support.trees import lookup
from gpuyard.validation.model.from_recipe import recipe_threshold
from tests.aws_mocks import config_with
from tests.support import gpuyard, write_files

CATALOG = Catalog()
TRAINING = {"service": "eks", "accelerator": "b200", "intent": "training"}
FLAGS = [word for name, value in TRAINING.items() for word in (f"--{name}", value)]


def test_plain_training_is_lean():
    recipe = resolve(CATALOG, TRAINING)
    assert recipe.order == ["aws-efa", "gpu-operator"]
    assert recipe_threshold(recipe).busbw == 350
    assert recipe_threshold(recipe).source.startswith("overlays/b200-any-training.yaml:")


@pytest.mark.parametrize("system", [None, "amazonlinux", "AL2023 "])
def test_the_amazon_image_owns_driver_and_toolkit(system):
    values = resolve(CATALOG, {**TRAINING, "os": system}).values("gpu-operator")
    assert (values["driver"], values["toolkit"]) == ({"enabled": False}, {"enabled": False})


def test_on_ubuntu_the_operator_builds_an_r580_driver_with_its_parameters():
    operator = steps(resolve(CATALOG, {**TRAINING, "os": "ubuntu"}))[1]
    driver, (parameters,) = operator.values["driver"], operator.pre_manifests
    assert (driver["enabled"], driver["version"][:4], driver["rdma"]["enabled"]) == (True, "580.", False)
    assert driver["kernelModuleConfig"]["name"] == parameters["metadata"]["name"]
    assert parameters["data"] == {"nvidia.conf": "NVreg_GrdmaPciTopoCheckOverride=1\n"}


@pytest.mark.parametrize("name", [name for name, item in CATALOG.overlays.items() if item.criteria])
def test_every_overlay_serves_its_own_criteria_with_mofed_off(name):
    recipe = resolve(CATALOG, CATALOG.overlays[name].criteria)
    assert name in recipe.applied_overlays
    assert {"name": "MOFED_ENABLED", "value": "false"} in lookup(recipe.values("gpu-operator"), "devicePlugin.env")


@pytest.mark.parametrize(
    "name", [name for name, item in CATALOG.overlays.items() if (item.criteria or {}).get("service")]
)
def test_the_operators_pods_ask_for_no_runtime_that_the_nodes_lack(name):
    recipe = resolve(CATALOG, CATALOG.overlays[name].criteria)
    values, service = recipe.values("gpu-operator"), recipe.criteria["service"]
    # gpu-operator's setRuntimeClassName leaves the class out only on CRI-O, as on OKE, with CDI off.
    asks_for_nvidia = service != "oke" or lookup(values, "cdi.enabled", True)
    image_has_it = service == "eks" and recipe.criteria.get("os") != "ubuntu"
    assert not asks_for_nvidia or image_has_it or lookup(values, "toolkit.enabled", True)


def test_monitoring_installs_before_the_operator():
    assert resolve(CATALOG, TRAINING, mixins=["monitoring"]).dependencies["gpu-operator"] == ["kube-prometheus-stack"]


def test_unserved_criteria_exit_2_with_what_is_served():
    result = gpuyard("recipe", *FLAGS, "--platform", "dynamo")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "os=ubuntu platform=dynamo" in result.stderr


def test_values_print_as_yaml_that_helm_reads_back():
    result = gpuyard(
        "recipe", *FLAGS, "--values", "--set", "aws-efa:a=null", "--accelerated-node-toleration", "k=1e3:NoSchedule"
    )
    assert "value: '1e3'" in result.stdout
    assert yaml.safe_load(result.stdout)["aws-efa"]["a"] is None


def test_explain_points_at_the_line_that_set_each_value():
    settings = json.loads(gpuyard("explain", *FLAGS, "--format", "json").stdout)["settings"]
    (source,) = [item["source"] for item in settings if item["path"] == "values.toolkit.enabled"]
    file, line = source.split(":")
    lines = CATALOG.require(file.removeprefix("overlays/"), "").read_text().splitlines()
    assert lines[int(line) - 2 : int(line)] == ["toolkit:", "  enabled: false"]


def test_the_cyclonedx_bom_links_charts_to_their_images():
    document = json.loads(gpuyard("bom", *FLAGS, "--format", "cyclonedx").stdout)
    references = [item["bom-ref"] for item in document["components"]]
    assert len(references) == len(set(references))
    assert {"component:gpu-operator@v26.7.0", "image:nvcr.io/nvidia/gpu-operator:v26.7.0"} <= set(references)
    assert any("nccl-tests" in reference for reference in references)
    assert not any("nvidia/driver" in reference for reference in references)
    assert {image for item in document["dependencies"] for image in item["dependsOn"]} <= set(references)


@pytest.mark.parametrize(
    ("edits", "wanted"),
    [
        ({"validation.image": "example.com/nccl:1"}, ["example.com/nccl:1"]),
        ({"validation.dcgmLevel": 1}, ["/dcgm:", "hpc-cloud/nccl-tests"]),
        ({"attach.kubeconfig": "lab.yaml", "pools.gpu.fabric.profile": "roce"}, ["coreweave/nccl-tests"]),
        ({"attach.kubeconfig": "lab.yaml", "pools.gpu.fabric.image": "example.com/own:1"}, ["example.com/own:1"]),
    ],
)
def test_a_stacks_bom_lists_the_images_that_its_gate_pulls(tmp_path, monkeypatch, edits, wanted):
    files = {"Pulumi.yaml": {"name": "gpuyard"}, "Pulumi.s.yaml": {"config": config_with(edits)}}
    monkeypatch.chdir(write_files(tmp_path, files))
    (row,) = [line for line in gpuyard("bom", "--stack=s").stdout.splitlines() if "gpuyard-gate" in line]
    assert [part in image for part, image in zip(wanted, row.split("<br>"), strict=True)] == [True] * len(wanted)
