import base64
import json
import pickletools

import pulumi
import pytest

from gpuyard.components.kubernetes.gate import Gate
from gpuyard.components.kubernetes.gate_provider import GateProvider
from gpuyard.stacks.eks.fabric import EFA
from gpuyard.testing import mocks
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Reason, Verdict
from tests.aws_mocks import alone

SPEC = GateSpec(pool="gpu", selector={}, nodes=2, gpus_per_node=8, devices_per_node=8, fabric=EFA)


def gate(**more):
    return alone(lambda: Gate("gpu", {"kubeconfig": "k", "spec": SPEC, **more}).accepted)


def test_state_holds_the_provider_by_its_import_path():
    pickled = base64.b64decode(gate().one("Measurement").request.object["__provider"])
    names = [argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str)]
    assert names == ["gpuyard.components.kubernetes.gate_provider", "GateProvider"]


def test_a_verdict_short_of_passed_fails_the_update_only_when_required():
    assert gate().result.status == "skipped"
    with pytest.raises(pulumi.RunError, match=r"(?s)not validated \(skipped\).*validation.required.*how to reach it"):
        gate(required=True, advice="how to reach it")


@pytest.mark.parametrize("required", [False, True])
def test_a_pass_lets_the_update_through_and_a_failure_never_does(monkeypatch, required):
    verdict = Verdict(status="passed", simulated=True, pool="gpu")
    monkeypatch.setattr(mocks, "_own_outputs", lambda type, inputs: {"verdict": verdict.model_dump_json()})
    assert gate(required=required).result.status == "passed"
    verdict = verdict.replacing(status="failed", reasons=[Reason(code="low-bandwidth", message="It moved 90 GB/s.")])
    with pytest.raises(pulumi.RunError, match=r"(?s)It moved 90 GB/s.*how to reach it") as failure:
        gate(required=required, advice="how to reach it")
    assert "validation.required" not in str(failure.value), "turning it off would not help"


@pytest.mark.parametrize("server", ["https://127.0.0.1:1", None])
def test_it_never_blocks_a_destroy(server):
    context = {"name": "c", "context": {"cluster": "c"}}
    config = {"current-context": "c", "contexts": [context], "clusters": [{"name": "c", "cluster": {"server": server}}]}
    assert GateProvider().delete("gpu", {"kubeconfig": json.dumps(config) if server else "garbage"}) is None
