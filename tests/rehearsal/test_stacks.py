"""The shipped stacks and the faults of the account, on the real engine."""

import json
from contextlib import nullcontext

import pytest

from gpuyard.rehearsal.scenario import rehearse
from tests.aws_mocks import eks_stack
from tests.support import ROOT, assert_passed, codes, edited, shipped, up

EKS_STACKS = {path.name.split(".")[1] for path in ROOT.glob("stacks/Pulumi.eks-*.yaml")}
# By test_command.py, teams/, training/test_launching.py, stacks/test_schedulers.py and slurm/.
RUN_ELSEWHERE = {
    "eks-b200-training-slurm",
    "eks-b200-lab",
    "eks-b200-training",
    "eks-b200-training-kueue",
    "eks-b200-ubuntu-training-slurm",
}
# A platform only adds to a stack, so one run serves both.
PART_OF = {
    "eks-b200-ubuntu-training": "eks-b200-ubuntu-training-kubeflow",
    "eks-b200-ubuntu-inference": "eks-b200-ubuntu-inference-dynamo",
}


@pytest.mark.bench
@pytest.mark.parametrize("stack", sorted(EKS_STACKS - RUN_ELSEWHERE - PART_OF.keys()))
def test_a_stack_comes_up_passes_and_leaves_nothing(start_bench, stack):
    bench = start_bench(stack=stack)
    up(bench)
    assert_passed(bench, fabric_measured="training" in stack)
    assert bench.pulumi("destroy").ok
    assert not bench.account.store.resources


def declared(config):
    """The inputs of each resource, and apart from them the gate's spec."""
    program = eks_stack(config)
    spec = json.loads(program.one("Measurement").inputs.pop("spec"))
    del spec["platform_digest"], spec["jobs"]  # They name the charts, and change nothing that is measured.
    inputs = {item.urn: json.dumps(item.inputs, sort_keys=True, default=vars) for item in program.resources}
    return inputs, spec


@pytest.mark.parametrize(("stack", "larger"), PART_OF.items())
def test_a_stack_that_is_not_run_is_part_of_one_that_is(stack, larger):
    resources, spec = declared(shipped(stack))
    all_resources, larger_spec = declared(edited(shipped(larger), {"pools": shipped(stack)["gpuyard:pools"]}))
    assert resources == {urn: all_resources.get(urn) for urn in resources}
    for key, value in spec.items():
        assert value == larger_spec[key] or (isinstance(value, list) and all(x in larger_spec[key] for x in value)), key


@pytest.mark.bench
@pytest.mark.parametrize("fault", ["no-capacity", "missing-node"])
def test_a_fault_of_the_account_fails_with_its_cause(start_bench, fault):
    bench = start_bench("gpuyard:validation.nodeWait=2s", faults=[fault])
    outcome = rehearse(bench, lambda name: nullcontext(lambda line: None))
    assert (outcome.exit_code, codes(outcome.verdicts["gpu"])[0], outcome.left_behind) == (1, fault, [])
