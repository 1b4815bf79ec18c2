import json

import pytest

from gpuyard.components.kubernetes.platform import Platform
from gpuyard.recipes.installation import Chart, Step
from tests.aws_mocks import alone

VALUES = {"dropped": None, "none": [], "text": "1e3", "on": "off", "note": "é {{ x }}"}


def thing(version, kind, name):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "data": {"snake_case.key": "kept"}}


@pytest.fixture(scope="module")
def program():
    http, oci = Chart("https://charts.example.com", "a", "1.0.0"), Chart("oci://example.com/b", "b", "2.0.0")
    steps = [
        Step(
            "a",
            "one",
            http,
            VALUES,
            [thing("v1", "ConfigMap", "before")],
            [thing("x.io/v1", "ClusterThing", "after")],
            [],
        ),
        Step("b", "one", oci, {}, [], [], ["a"]),
        Step("c", "kube-system", http, {}, [], [], []),
    ]
    return alone(lambda: list(Platform("p", {"steps": steps}).releases))


def test_pre_manifest_then_release_then_manifest_then_dependents(program):
    order = [program.one("Namespace"), program.one("ConfigMap"), program.one("Release", "p-a")]
    order += [program.one("ClusterThing"), program.one("Release", "p-b")]
    assert all(map(program.waits_for, order[1:], order))


def test_independent_charts_install_side_by_side(program):
    assert not program.one("Release", "p-c").request.dependencies


def test_values_reach_helm_intact(program):
    (file,) = program.one("Release", "p-a").inputs["valueYamlFiles"]
    assert json.loads(file.text) == VALUES


def test_an_oci_chart_is_always_source_then_chart(program):
    release = program.one("Release", "p-b").inputs
    assert (release["name"], release["chart"], release.get("repositoryOpts")) == ("b", "oci://example.com/b/b", None)


def test_manifests_get_the_components_namespace_and_are_otherwise_untouched(program):
    config_map = program.one("ConfigMap")
    assert config_map.type == "kubernetes:core/v1:ConfigMap"
    assert (config_map.inputs["metadata"]["namespace"], config_map.inputs["data"]) == (
        "one",
        {"snake_case.key": "kept"},
    )
    assert "namespace" not in program.one("ClusterThing").inputs["metadata"]


def test_a_cluster_scoped_kind_has_no_namespace_and_keeps_the_name_that_it_was_released_under():
    spec = {"group": "example.com", "scope": "Cluster", "names": {"kind": "Rack"}}
    objects = [
        thing("networking.k8s.io/v1", "IngressClass", "web"),
        thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", "racks") | {"spec": spec},
        thing("example.com/v1", "Rack", "r1"),
        thing("example.com/v1", "Queue", "q"),
    ]
    step = Step(name="own", namespace="ns", chart=None, values={}, needs=[], pre_manifests=[], manifests=objects)
    made = alone(lambda: Platform("p", {"steps": [step]}).urn)
    for kind, name in (("IngressClass", "web"), ("Rack", "r1")):
        item = made.one(kind)
        assert (item.name, "namespace" in item.inputs["metadata"]) == (f"p-own/{name}", False)
        assert f"p-own/ns/{name}" in str([*item.request.aliases, *item.request.aliasURNs])
    assert made.one("Queue").name == "p-own/ns/q"
