import json

import pytest

from tests.support import chart, gpuyard, overlay, write_files

EKS = {"service": "eks", "accelerator": "b200", "intent": "training"}


def test_our_catalog_is_clean():
    result = gpuyard("lint", "--format", "json")
    assert (result.exit_code, json.loads(result.stdout)["findings"], result.stderr) == (0, [], "")


@pytest.mark.parametrize(
    ("spec", "finding"),
    [
        ({"criteria": {**EKS, "accelerator": "x"}}, "has no performance phase"),
        ({"criteria": {"accelerator": "x"}}, "has no gpu-operator-version check"),
        ({"criteria": {"accelerator": "x"}}, "has no Deployment.gpu-operator.version constraint"),
        ({"componentRefs": [chart("a", manifestFiles=["gone.yaml"])]}, "gone.yaml is not in the catalog"),
        ({"base": "mine"}, "cycle: mine -> mine"),
        ({"criteria": EKS, "componentRefs": [chart("a", dependencyRefs=["a"])]}, "cycle: a -> a"),
        ({"constraints": [{"name": "K8s.server.version", "value": ">= 1.20"}]}, "loosens '>= 1.33'"),
        ({"constraints": [{"name": "K8s.server.version", "value": ">= new"}]}, "'new' is not a version"),
        ({"validation": {"conformance": {"checks": ["dra-support"]}}}, "nothing implements the check 'dra-support'"),
        (
            {"criteria": EKS, "componentRefs": [{"name": "gpu-operator", "overrides": {"driver": {"enabled": True}}}]},
            "two owners",
        ),
        (
            {
                "criteria": {**EKS, "os": "ubuntu"},
                "componentRefs": [{"name": "gpu-operator", "overrides": {"driver": {"enabled": False}}}],
            },
            "the driver has no owner",
        ),
    ],
)
def test_findings_name_their_file(tmp_path, spec, finding):
    result = gpuyard("lint", "--data", write_files(tmp_path, {"mine.yaml": overlay("mine", **spec)}))
    assert result.exit_code == 1
    assert any("mine.yaml:" in line and finding in line for line in result.stdout.splitlines()), result.stdout
