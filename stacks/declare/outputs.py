"""The stack's outputs, shaped for the way in which Pulumi prints them.

Pulumi prints every output after the error, sorted by name, and only a flag turns that off. So the output whose name
sorts last repeats what matters.
"""

import shlex
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

import pulumi

from gpuyard.components.kubernetes.gate import Gate, fails_update
from gpuyard.fabric.job_settings import JobSettings
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.contract.cloud import (
    ClusterHandle,
    PoolHandle,
    PoolPlan,
)
from gpuyard.stacks.declare.schedulers import pool_outputs
from gpuyard.stacks.declare.slurm_pods import slurm_outputs
from gpuyard.stacks.declare.teams import team_outputs
from gpuyard.support.timestamps import rfc3339
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict, worst
from gpuyard.validation.reports.text import brief, headline, repair_lines, wrapped

WHAT_NEXT = "what_next"
# Pulumi's indent, index and quotes take the rest of 80 columns.
_WIDTH = 60
# An update that fails before its gate cannot change an output, so Pulumi ends it with the stored lines.
_MAY_BE_OLD = "These lines are from the last update that reached the gate. Any error is above, under Diagnostics."
_SEE_ABOVE = "The whole error is above, under Diagnostics."
# Fields left out of the stack's outputs. `gpuyard status --format json` shows them.
_BULKY: dict[str, Any] = {
    **dict.fromkeys(("curve", "pairs", "placement", "node_results"), True),
    "suspect_details": {"__all__": {"gpu_uuids"}},
}


def stack_outputs(
    stack: Stack,
    cluster: ClusterHandle,
    plans: Mapping[str, PoolPlan],
    handles: Mapping[str, PoolHandle],
    gates: Mapping[str, Gate],
    departing: Collection[str],
) -> dict[str, Any]:
    verdicts = pulumi.Output.all(**{name: gate.verdict for name, gate in gates.items()})
    pools = {
        name: {
            "nodes": plan.nodes,
            "cost_per_hour": plan.cost_per_hour,
            **handles[name].outputs,
            **pool_outputs(stack.steps, name, plan),
        }
        for name, plan in plans.items()
    }

    def with_departing(known: Mapping[str, Verdict]) -> dict[str, Any]:
        """An update that fails deletes nothing, so the removed pools then stay in the output."""
        has_failed = any(fails_update(verdict, stack.config.validation.required) for verdict in known.values())
        return pools | _departing_outputs(stack, departing) if has_failed else pools

    return {
        "kubeconfig": cluster.kubeconfig,
        "cluster": cluster.outputs,
        "pools": verdicts.apply(with_departing) if departing else pools,
        **_config_outputs(stack),
        **({"kubeconfig_command": cluster.member_command} if cluster.member_command else {}),
        "validation": verdicts.apply(validation_output),
    }


def _config_outputs(stack: Stack) -> dict[str, Any]:
    recipe = {
        "criteria": stack.recipe.criteria,
        "applied_overlays": stack.recipe.applied_overlays,
        "deployment_order": [step.name for step in stack.steps],
        "charts": {step.name: step.chart.version for step in stack.steps if step.chart},
        "mirror": stack.config.mirror,
    }
    return {
        "recipe": recipe,
        **slurm_outputs(stack),
        **({"teams": team_outputs(stack.config)} if stack.config.teams else {}),
    }


def job_settings(
    stack: Stack, cluster: ClusterHandle, plans: Mapping[str, PoolPlan]
) -> dict[str, pulumi.Output[JobSettings]]:
    """By pool, what the outputs say about jobs."""
    pools = {name: pool_outputs(stack.steps, name, plan) for name, plan in plans.items()}
    storage = {key: cluster.outputs.get(key) for key in ("storage", "checkpoints")}
    outputs = pulumi.Output.from_input({**_config_outputs(stack), "pools": pools, "cluster": storage})
    return {name: outputs.apply(partial(JobSettings.of, pool=name, testbed=stack.config.testbed.id)) for name in plans}


def what_next_output(
    stack: Stack, gates: Mapping[str, Gate], specs: Mapping[str, GateSpec], billing: str
) -> pulumi.Output[dict[str, list[str]]]:
    repairs = {name: repair_command(spec) for name, spec in specs.items()}
    stored = stack.deployed.outputs.get(WHAT_NEXT)
    verdicts = pulumi.Output.all(**{name: gate.verdict for name, gate in gates.items()})
    return verdicts.apply(
        lambda known: what_next(known, repairs, billing, stored, required=stack.config.validation.required)
    )


def _departing_outputs(stack: Stack, departing: Collection[str]) -> dict[str, dict[str, Any]]:
    return {name: {**stack.deployed.outputs.get("pools", {}).get(name, {}), "departing": True} for name in departing}


def repair_command(spec: GateSpec) -> str:
    return shlex.join(["gpuyard", "repair", "--stack", stack_name()]) if spec.cloud else ""


def stack_name() -> str:
    """The stack's name, in the form that `--stack` takes."""
    organization, stack = pulumi.get_organization(), pulumi.get_stack()
    # Every self-managed backend names its organization "organization", and older ones take only a bare stack name.
    return stack if organization == "organization" else f"{organization}/{pulumi.get_project()}/{stack}"


def still_billing(
    stack: Stack, cluster: ClusterHandle, plans: Mapping[str, PoolPlan], departing: Collection[str]
) -> str:
    """What a failed update leaves billing."""
    costs = [
        *(plan.cost_per_hour for plan in plans.values() if not plan.is_reserved),
        *(
            pool.get("cost_per_hour")
            for pool in _departing_outputs(stack, departing).values()
            if not pool.get("reservation")
        ),
    ]
    cost, reserved = sum(filter(None, costs)), [name for name, plan in plans.items() if plan.is_reserved]
    if not (cost or cluster.owned or reserved):
        return ""
    price = f", at up to ${cost:,.2f} an hour" if cost else ""
    removed = "".join(
        f"That includes pool {name}, which is deleted only by an update that succeeds. "
        "To stop it now, put it back with nodes: 0. "
        for name in departing
    )
    paid = (
        f"The reservation of pool {', '.join(reserved)} is paid for whether or not its nodes run. " if reserved else ""
    )
    if reserved and not cost:
        return f"The GPU nodes are still running. {paid}{removed}"
    which = "The other GPU nodes" if reserved else "The GPU nodes"
    return f"{paid}{which} are still running{price}; `pulumi destroy` stops them. {removed}"


def validation_output(verdicts: Mapping[str, Verdict]) -> dict[str, Any]:
    """The worst pool's verdict, with all of them under `pools`."""
    briefer = _BULKY | {"environment": True}
    pools = {name: verdict.model_dump(mode="json", exclude=briefer) for name, verdict in verdicts.items()}
    return {**worst(list(verdicts.values())).model_dump(mode="json", exclude=_BULKY), "pools": pools}


def what_next(
    verdicts: Mapping[str, Verdict], repairs: Mapping[str, str], billing: str, stored: object, *, required: bool
) -> dict[str, list[str]]:
    """Lines for a person to read, keyed by the time at which they last changed.

    Pulumi shows a changed list as old and new lines mixed. Under a later key, the new ones come whole, and last.
    """
    name, verdict = next(item for item in verdicts.items() if item[1] is worst(list(verdicts.values())))
    if fails_update(verdict, required):
        others = [other for other in verdicts if other != name and fails_update(verdicts[other], required)]
        notes = [
            f"Also not passed: {', '.join(others)}. See `gpuyard status`. " if others else "",
            "" if verdict.status == "failed" else "validation.required accepts only a pass. ",
            billing,
        ]
        lines = [_SEE_ABOVE, *brief(verdict, repairs.get(name, ""), "".join(notes).strip())]
        lines += [] if repair_lines(verdict, repairs.get(name, "")) else ["Then run `pulumi up`, which measures again."]
    else:
        lines = [*map(headline, verdicts.values()), _MAY_BE_OLD]
    lines = wrapped(lines, _WIDTH)
    if isinstance(stored, dict) and list(stored.values()) == [lines]:
        return stored
    return {rfc3339(datetime.now(UTC)): lines}
