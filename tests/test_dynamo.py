"""The Dynamo stack can run a stock deployment, and the example is one."""

import json

import pytest
import yaml

from gpuyard.kube.client import KubeError
from gpuyard.recipes.bom import bill_of_materials
from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.resolver import resolve
from gpuyard.rehearsal.cluster.backend import KubernetesBackend
from gpuyard.rehearsal.cluster.control_plane import control_plane
from gpuyard.rehearsal.tools import tools_folder
from gpuyard.support.trees import lookup, merged, nested
from tests.aws_mocks import eks_stack
from tests.pinned_charts import chart_defaults, chart_folder, load
from tests.support import ROOT

QUERY = {"service": "eks", "accelerator": "b200", "os": "ubuntu", "intent": "inference", "platform": "dynamo"}
RECIPE = resolve(Catalog(), QUERY, mixins=["monitoring"])
IMAGES = {item.component: set(item.images) for item in bill_of_materials([RECIPE])}
CLAIM, GRAPH = yaml.safe_load_all((ROOT / "examples/dynamo-qwen3.yaml").read_text())
SERVICES = GRAPH["spec"]["services"]


@pytest.fixture(scope="module")
def declared():
    program = eks_stack({"recipe.os": "ubuntu", "recipe.intent": "inference", "recipe.platform": "dynamo"})
    return [item.inputs for item in program.resources]


def effective_values(reference, component):
    return merged(chart_defaults(reference, component), RECIPE.values(component))


def test_workers_get_etcd_and_nats_which_need_no_storage_class(declared):
    (release,) = [item for item in declared if item.get("chart") == "dynamo-platform"]
    values = json.loads(release["valueYamlFiles"][0].text)
    assert all(lookup(values, f"{part}.enabled", True) for part in ("etcd", "nats", "dynamo-operator.nats"))
    assert lookup(values, "etcd.persistence.enabled") is False
    assert lookup(values, "nats.config.jetstream.fileStore.pvc.enabled") is False


def test_an_upgrade_keeps_the_releases_that_own_the_crds_and_the_operator(declared):
    releases = {(item["name"], item["namespace"]) for item in declared if item.get("chart", "").startswith("dynamo")}
    assert releases == {("dynamo-crds", "dynamo-system"), ("dynamo-platform", "dynamo-system")}


@pytest.mark.parametrize("service", SERVICES.values(), ids=SERVICES)
def test_the_examples_pods_tolerate_the_pools_taints_and_match_the_chart(declared, service):
    (taints,) = [item["taints"] for item in declared if item.get("taints")]
    pod = service["extraPodSpec"]
    assert [item["key"] for item in pod["tolerations"]] == [item["key"] for item in taints]
    assert pod["mainContainer"]["image"].endswith(":" + RECIPE.components["dynamo-platform"]["version"])


def test_the_example_downloads_into_its_claim_with_the_token_that_the_page_stores():
    (mount,) = SERVICES["Worker"]["volumeMounts"]
    assert mount["name"] == CLAIM["metadata"]["name"]
    assert {"name": "HF_HOME", "value": mount["mountPoint"]} in SERVICES["Worker"]["envs"]
    (secret,) = {service["envFromSecret"] for service in SERVICES.values()}
    assert f"create secret generic {secret} " in (ROOT / "docs/inference.md").read_text()


@pytest.mark.bench
def test_the_real_crd_accepts_the_example(reference, tmp_path):
    file = chart_folder(reference, "dynamo-crds") / "crds/nvidia.com_dynamographdeployments.yaml"
    if not file.exists():
        pytest.skip(f"the reference data lacks {file.relative_to(reference)}")
    with control_plane(tools_folder(), tmp_path / "plane") as plane:
        cluster = KubernetesBackend(plane)
        cluster.create("CustomResourceDefinition", load(file))
        for item in (CLAIM, GRAPH):
            cluster.create(item["kind"], item)
        misspelt = merged(GRAPH, nested("spec.services.Worker.extraPodSpec.toleration", []))
        with pytest.raises(KubeError, match=r"unknown field.*toleration"):
            cluster.create(GRAPH["kind"], merged(misspelt, nested("metadata.name", "other")))


@pytest.mark.parametrize(
    ("component", "path"),
    [
        ("dynamo-platform", "etcd.image"),
        ("dynamo-platform", "nats.container.image"),
        ("dynamo-platform", "nats.reloader.image"),
        ("dynamo-platform", "dynamo-operator.webhook.certGenerator.image"),
        ("kube-prometheus-stack", "alertmanager.alertmanagerSpec.image"),
        ("kube-prometheus-stack", "prometheus.prometheusSpec.image"),
        ("kube-prometheus-stack", "prometheusOperator.image"),
        ("kube-prometheus-stack", "prometheusOperator.prometheusConfigReloader.image"),
        ("kube-prometheus-stack", "prometheusOperator.admissionWebhooks.patch.image"),
    ],
)
def test_the_bill_lists_the_image_that_the_charts_values_name(reference, component, path):
    image = lookup(effective_values(reference, component), path)
    tag = image["tag"] or load(chart_folder(reference, component) / "Chart.yaml")["appVersion"]
    repository = image["repository"] if "/" in image["repository"] else f"library/{image['repository']}"
    assert f"{image.get('registry') or 'docker.io'}/{repository}:{tag}" in IMAGES[component]


def test_the_bill_lists_every_image_of_kai(reference):
    parts = effective_values(reference, "kai-scheduler").values()
    names = {value["name"] for part in parts for key, value in part.items() if key.lower().endswith("image")}
    version = RECIPE.components["kai-scheduler"]["version"]
    assert IMAGES["kai-scheduler"] == {f"ghcr.io/nvidia/kai-scheduler/{name}:{version}" for name in names}
