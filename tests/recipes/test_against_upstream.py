"""Against AICR's catalog, and the files of the charts that we pin."""

import json

import jsonschema
import pytest

from gpuyard.errors import InputError
from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.constraints import satisfies
from gpuyard.recipes.resolver import resolve
from gpuyard.support.trees import leaves, merged, plain
from tests.pinned_charts import OURS, chart_defaults, chart_folder, load
from tests.support import ROOT, assert_current

RECIPES = [
    resolve(OURS, item.criteria, mixins=["kueue", "monitoring"]) for item in OURS.overlays.values() if item.criteria
]


def test_we_give_aicrs_answers_on_its_catalog(reference):
    catalog, files = Catalog(reference / "aicr/catalog"), list((reference / "aicr/recipes").glob("*.json"))
    assert files
    for expected in (json.loads(file.read_text()) for file in files):
        result = resolve(catalog, expected["criteria"], allow_partial=True).result()
        for key in ("criteria", "constraints", "componentRefs", "deploymentOrder"):
            assert result[key] == expected[key]


def test_every_overlay_of_the_catalog_with_mixins_resolves(reference):
    catalog = Catalog(reference / "aicr/catalog-with-mixins")
    served = [item for item in catalog.overlays.values() if item.criteria]
    assert len(served) > 40
    for item in served:
        recipe = resolve(catalog, item.criteria)
        assert item.name in recipe.applied_overlays
        assert all(isinstance(recipe.values(name), dict) for name in recipe.order)
        assert ("kubeflow-trainer" in recipe.order) == (item.criteria.get("platform") == "kubeflow")


def test_constraints_differ_from_aicr_0_11_only_by_its_later_rules(reference):
    differing = []
    for case in json.loads((reference / "aicr/constraints.json").read_text()):
        try:
            result = "pass" if satisfies(case["expression"], case["actual"]) else "fail"
        except InputError:
            result = "error"
        if result != case["result"]:
            differing.append(case["expression"])
    assert differing == [">= 1.34.3-gke.1318000", ">= 1.30 < 1.35", ">= 1.30.1-x < 1.31"]


def is_known(defaults, path):
    """A map that the chart leaves empty takes any key."""
    head, _, rest = path.partition(".")
    if not isinstance(defaults, dict) or head not in defaults:
        return False
    return not rest or defaults[head] == {} or is_known(defaults[head], rest)


@pytest.mark.parametrize("component", OURS.registry)
def test_every_value_is_a_key_of_the_real_chart(reference, component):
    defaults, entry = chart_defaults(reference, component), OURS.registry[component]
    recipes = [recipe for recipe in RECIPES if component in recipe.order]
    assert recipes, "no recipe installs it"
    paths = {path for recipe in recipes for path, _, _ in leaves(recipe.traced_values(component))}
    paths.update(entry.get("mirrorPaths", {}))
    paths.update(path for _, listed, _ in leaves(merged({}, entry.get("nodeScheduling", {}))) for path in listed)
    assert sorted(path for path in paths if not is_known(defaults, path)) == []


def test_a_misspelt_key_is_not_known(reference):
    defaults = chart_defaults(reference, "gpu-operator")
    assert is_known(defaults, "driver.enabled")
    assert not any(is_known(defaults, path) for path in ("driver.enabeld", "drivers.enabled", "driver.enabled.x"))


def closed(schema):
    """The API server drops unknown fields in silence. This makes them errors."""
    if not isinstance(schema, dict):
        return schema
    result = {key: closed(value) for key, value in schema.items()}
    return (
        {**result, "additionalProperties": False}
        if schema.get("type") == "object" and "properties" in schema
        else result
    )


def test_operator_values_fit_the_cluster_policy_schema(reference):
    definition = load(chart_folder(reference, "gpu-operator") / "crds/nvidia.com_clusterpolicies.yaml")
    sections = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    validator = jsonschema.Draft7Validator(closed({"type": "object", "properties": sections}))
    for recipe in RECIPES:
        values = plain(recipe.values("gpu-operator"))
        validator.validate(
            {key: value for key, value in values.items() if key not in ("nfd", "node-feature-discovery")}
        )
    assert not validator.is_valid({"driver": {"enabeld": True}})


def test_the_efa_chart_lists_our_instance_types(reference):
    from gpuyard.clouds.registry import INSTANCE_TYPES

    listed = load(chart_folder(reference, "aws-efa") / "values.yaml")["supportedInstanceLabels"]["values"]
    assert {name for name, item in INSTANCE_TYPES.items() if item.service == "eks"} <= set(listed)


def test_the_list_of_chart_keys_is_current(reference):
    listed = {}
    for component, entry in OURS.registry.items():
        chart, defaults = load(chart_folder(reference, component) / "Chart.yaml"), chart_defaults(reference, component)
        keys = {key: " ".join(sorted(value)) if isinstance(value, dict) else "" for key, value in defaults.items()}
        subcharts = {item.get("alias", item["name"]): "" for item in chart.get("dependencies") or []}
        listed[f"{entry['helm']['defaultChart']} {entry['helm']['defaultVersion']}"] = keys | subcharts
    assert_current(ROOT / "stacks/checks/chart_keys.json", json.dumps(listed, indent=1, sort_keys=True) + "\n")
