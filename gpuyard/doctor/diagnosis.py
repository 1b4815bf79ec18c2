"""Check a stack's file, this machine and, through its cloud, the account."""

from dataclasses import replace

from gpuyard.clouds.registry import definition_of, definitions
from gpuyard.doctor.tools import check_tool
from gpuyard.errors import InputError
from gpuyard.project.state import Deployment
from gpuyard.stacks.checks.prepare import checked_cloud
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.contract.doctor import Finding, Preflight


def with_state(stack: Stack) -> Stack:
    """Add the stack's deployed state, if Pulumi can read it. Doctor may run before `pulumi stack init`."""
    try:
        return replace(stack, deployed=Deployment.of(stack.name, secrets=False))
    except InputError:
        return stack


def diagnose(stack: Stack) -> tuple[list[Finding], float | None]:
    """Return the findings and the hourly cost. Raises any error that a preview finds without asking the cloud."""
    if stack.config.attach.is_set:
        raise InputError("attach: this stack uses no cloud account. `pulumi preview` checks its cluster.")
    service = stack.config.recipe.service
    cloud = definition_of(service)
    if cloud.preflight is None:
        served = ", ".join(name for name, other in definitions().items() if other.preflight)
        raise InputError(f"recipe.service: doctor has checks for {served}, and this stack is for {service}.")
    checked_cloud(stack)
    preflight: Preflight = cloud.load(cloud.preflight)(stack)
    tools = {"pulumi": ("version", "Install the Pulumi CLI: https://www.pulumi.com/docs/install/"), **cloud.tools}
    findings = [Finding(name, *result) for name, how in tools.items() for result in check_tool(name, *how)]
    return findings + preflight.examine(), preflight.cost_per_hour()
