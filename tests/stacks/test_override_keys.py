"""Keys of `recipe.overrides` that the pinned charts do not have."""

import json

import pulumi
import pytest

from gpuyard.errors import InputError
from gpuyard.project.state import Deployment
from gpuyard.recipes.catalog import Catalog
from gpuyard.stacks.checks.override_keys import pinned_chart_keys
from tests.aws_mocks import eks_stack
from tests.support import overlay, write_files


@pytest.fixture
def warnings_for(monkeypatch):
    def declare(values, edits=None, **options):
        said = []
        monkeypatch.setattr(pulumi.log, "warn", lambda message, *_: said.append(message))
        eks_stack({"recipe.overrides.gpu-operator": values, **(edits or {})}, **options)
        return [message for message in said if message.startswith("recipe.overrides")]

    return declare


def deployed(files):
    urn = "urn:pulumi:s::p::gpuyard:kubernetes:Platform$kubernetes:helm.sh/v3:Release::gpuyard-gpu-operator"
    inputs = {"name": "gpu-operator", "namespace": "gpu-operator", "valueYamlFiles": files}
    return Deployment({"resources": [{"type": "kubernetes:helm.sh/v3:Release", "urn": urn, "inputs": inputs}]})


def test_every_pinned_chart_is_listed():
    pinned = {"{defaultChart} {defaultVersion}".format_map(entry["helm"]) for entry in Catalog().registry.values()}
    assert pinned_chart_keys().keys() == pinned


@pytest.mark.parametrize(
    ("key", "meant"), [("dcgmExpoter", "dcgmExporter"), ("Driver", "driver"), ("driver.version", "driver")]
)
def test_a_near_miss_is_refused(warnings_for, key, meant):
    with pytest.raises(InputError, match=f"recipe.overrides.gpu-operator.{key}: .*Did you mean '{meant}'"):
        warnings_for({key: {"enabled": False}}, deployed=deployed([{"text": "{}"}]))


@pytest.mark.parametrize("files", [[{"text": json.dumps({"dcgmExpoter": {}})}], {"ciphertext": "v1:secret"}])
def test_one_that_is_deployed_or_may_be_only_warns(warnings_for, files):
    (warning,) = warnings_for({"dcgmExpoter": {}}, deployed=deployed(files))
    assert "Did you mean 'dcgmExporter'" in warning


def test_other_unknown_keys_warn(warnings_for):
    far, nested = warnings_for({"somethingElse": 1, "dcgmExporter": {"enabeld": False}})
    assert "gpu-operator.somethingElse: " in far
    assert "Did you mean 'enabled'" in nested


def test_free_form_maps_and_subcharts_stay_free(warnings_for):
    values = {"daemonsets": {"labels": {"a": "b"}}, "node-feature-discovery": {"workr": 1}, "global": {"a": 1}}
    assert warnings_for(values) == []


def test_another_version_of_the_chart_is_not_judged(warnings_for, tmp_path):
    newer = overlay("mine", criteria={"service": "eks"}, componentRefs=[{"name": "gpu-operator", "version": "v26.9.0"}])
    write_files(tmp_path, {"data/mine.yaml": newer})
    assert warnings_for({"dcgmExpoter": {}}, {"recipe.data": "data"}, project=tmp_path) == []
