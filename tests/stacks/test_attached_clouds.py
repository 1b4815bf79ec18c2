"""AKS and OKE, on which gpuyard attaches and creates nothing."""

import json
import subprocess
import sys
from contextlib import nullcontext

import pytest

from gpuyard.clouds.registry import definition_of
from gpuyard.errors import InputError
from gpuyard.rehearsal.azure import Subscription
from gpuyard.rehearsal.scenario import rehearse
from gpuyard.testing import CloudContract, declare_stack
from gpuyard.validation.model.spec import GateSpec
from tests.support import KUBECONFIG, REMOVE, ROOT, edited, shipped

AZURE = Subscription(json.dumps(KUBECONFIG)).invoke


class TestAks(CloudContract):
    config = shipped("aks-b200-attach")
    lookup = staticmethod(AZURE)

    def test_the_cluster_is_found_by_group_and_name(self):
        assert "lab-token" in self.program.result["kubeconfig"]

    @pytest.mark.parametrize(
        ("edits", "message"),
        [
            ({"attach.name": "absent"}, "attach.name: the resource group my-resource-group has no AKS cluster absent"),
            ({"attach.name": REMOVE}, "attach.name: missing"),
            ({"attach.kubeconfig": "file"}, "with no attach.kubeconfig"),
            ({"recipe.service": "oke"}, "only AKS clusters are found by name"),
            ({"attach": REMOVE}, "aks is a stub for creating clusters"),
            ({"attach": REMOVE, "pools.gpu.instanceType": "Standard_ND96isr_B200_v6"}, "NDR_GB200_v6, .*GB300_v6"),
        ],
    )
    def test_refusals(self, edits, message):
        with pytest.raises(InputError, match=message):
            declare_stack(edited(self.config, edits), lookup=AZURE)


class TestOke(CloudContract):
    config = edited(shipped("oke-b200-attach"), {"attach.kubeconfig": json.dumps(KUBECONFIG)})

    def test_its_pods_use_the_nodes_own_adapters(self):
        fabric = GateSpec.model_validate_json(self.program.one("Measurement").inputs["spec"]).fabric
        assert (fabric.host_network, fabric.device_resource, fabric.env["NCCL_IB_HCA"][:8]) == (True, None, "=mlx5_0,")


def test_a_missing_sdk_names_its_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "gpuyard.stacks.aks.lookups", raising=False)
    monkeypatch.delitem(sys.modules, "pulumi_azure_native.containerservice", raising=False)
    monkeypatch.setitem(sys.modules, "pulumi_azure_native", None)
    with pytest.raises(InputError, match="its `azure` extra"):
        definition_of("aks").load(definition_of("aks").find_kubeconfig)


@pytest.mark.bench
def test_an_eks_run_imports_no_other_clouds_sdk():
    script = "import sys; from tests.aws_mocks import eks_stack; eks_stack(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True).stdout.split()
    assert {name for name in modules if name.startswith("pulumi_") and "." not in name} == {
        "pulumi_aws",
        "pulumi_kubernetes",
    }


@pytest.mark.bench
@pytest.mark.parametrize("stack", ["aks-b200-attach", "oke-b200-attach"])
def test_it_rehearses(start_bench, stack):
    outcome = rehearse(start_bench(stack=stack), lambda name: nullcontext(lambda line: None))
    assert (outcome.exit_code, outcome.verdicts["gpu"].fabric_measured) == (0, True), outcome.as_json()
