"""The shipped stacks and the faults of the account, on the real engine."""

from contextlib import nullcontext

import pytest

from gpuyard.rehearsal.scenario import rehearse
from tests.support import ROOT, codes

pytestmark = pytest.mark.bench

OTHER_STACKS = sorted(
    path.name.split(".")[1]
    for path in ROOT.glob("stacks/Pulumi.eks-*.yaml")
    if not path.name.endswith(("b200-training.yaml", "-slurm.yaml"))
)


@pytest.mark.parametrize("stack", OTHER_STACKS)
def test_a_stack_comes_up_passes_and_leaves_nothing(start_bench, stack):
    bench = start_bench(stack=stack)
    up = bench.pulumi("up")
    assert up.ok, up.output
    verdict = bench.outputs()["validation"]
    assert (verdict["status"], verdict["fabric_measured"]) == ("passed", "training" in stack)
    assert {check["status"] for check in verdict["checks"]} == {"passed"}
    assert bench.pulumi("destroy").ok
    assert not bench.account.store.resources


@pytest.mark.parametrize("fault", ["no-capacity", "missing-node"])
def test_a_fault_of_the_account_fails_with_its_cause(start_bench, fault):
    bench = start_bench("gpuyard:validation.nodeWait=2s", faults=[fault])
    outcome = rehearse(bench, lambda name: nullcontext(lambda line: None))
    assert (outcome.exit_code, codes(outcome.verdicts["gpu"])[0], outcome.left_behind) == (1, fault, [])
