"""One program for every cloud: config, recipe, cluster, platform, pools, gates, outputs."""

import gc
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pulumi
from pulumi.runtime import config as runtime_config

from gpuyard.clouds.registry import cloud_for
from gpuyard.components.kubernetes.gate import Gate
from gpuyard.components.kubernetes.platform import Platform
from gpuyard.errors import ConsentNeeded, GpuyardError, InputError, StateUnreadable
from gpuyard.kube.survey import Survey, survey
from gpuyard.project.files import Project, UnreadSettings
from gpuyard.project.state import Deployment
from gpuyard.roll.messages import RollAnswer, answer_roll, roll_request
from gpuyard.stacks.checks.prepare import checked_cloud, prepare
from gpuyard.stacks.checks.restart_consent import Guard
from gpuyard.stacks.config.loading import Problems, RawConfig, Stack, load
from gpuyard.stacks.config.stack_file import misplaced
from gpuyard.stacks.config.unquoted_values import retyped
from gpuyard.stacks.contract.cloud import (
    AdvisesWithoutState,
    ClusterHandle,
    PoolHandle,
)
from gpuyard.stacks.conventions import is_simulated, note_stop
from gpuyard.stacks.declare.charts import install_charts
from gpuyard.stacks.declare.gate_spec import gate_specs, with_node_groups
from gpuyard.stacks.declare.gates import declare_gates
from gpuyard.stacks.declare.outputs import (
    WHAT_NEXT,
    job_settings,
    stack_name,
    stack_outputs,
    still_billing,
    what_next_output,
)
from gpuyard.stacks.declare.teams import Teams
from gpuyard.stacks.declare.watch import declare_watch

_REFUSED = "gpuyard refused this configuration, and declared nothing:"


@dataclass(frozen=True)
class Built:
    """What `run` declared, for the resources that you add to the same stack."""

    cluster: ClusterHandle
    platform: Platform
    pools: Mapping[str, PoolHandle]
    gates: Mapping[str, Gate]
    """By pool. A resource that depends on a gate is left alone unless that gate lets the update succeed."""
    outputs: Mapping[str, Any]
    what_next: pulumi.Output[dict[str, list[str]]]
    """The verdict in a few lines. `run` exports it beside `outputs`, for people to read."""


def run() -> Built:
    """Declare the stack that Pulumi's config describes, and export its outputs."""
    # The provider SDKs load a million long-lived objects, which the default threshold would rescan again and again.
    gc.set_threshold(100_000)
    values = {**runtime_config.get_config_env(), **runtime_config.CONFIG.get()}
    raw = RawConfig(values, [key for key in values if runtime_config.is_config_secret(key)])
    try:
        _refuse_misplaced(raw)
        stack = load(pulumi.get_stack(), raw, Path(), datetime.now(UTC))
        # The config's own faults are reported even when the state cannot be read.
        stack = replace(load(stack.name, raw, Path(), stack.now, _own_state(stack)), roll_request=roll_request())
        built = declare(stack, simulated=is_simulated())
    except GpuyardError as error:
        if isinstance(error, InputError | ConsentNeeded | StateUnreadable):
            note_stop("refused")
        message = "\n  ".join([_REFUSED, *error.problems]) if isinstance(error, InputError) else str(error)
        answer_roll(RollAnswer(refusal=str(error)))
        raise pulumi.RunError(message) from None
    for name, value in {**built.outputs, WHAT_NEXT: built.what_next}.items():
        pulumi.export(name, value)
    return built


def declare(stack: Stack, *, simulated: bool = False, surveyor: Callable[[str], Survey] = survey) -> Built:
    """The steps of the diagram in docs/architecture.md, in order. Only the first three can refuse the update."""
    stack, cloud, plans, facts, operator_namespace = prepare(stack, surveyor)
    specs = gate_specs(stack, plans, facts, operator_namespace, simulated=simulated)
    guard = Guard(stack, cloud, plans, next(iter(specs.values())).operator_namespace)
    specs = {name: with_node_groups(spec, cloud) for name, spec in specs.items()}
    answer_roll(RollAnswer(rolls={name: spec.roll for name, spec in specs.items() if spec.roll}))

    cluster = cloud.cluster(guard.resources)
    teams = Teams(stack, cluster, guard.resources)
    charts = install_charts(stack, cloud, cluster, plans, specs, [*guard.resources, *teams.namespaces])
    teams.let_in(specs, [charts.platform])
    watch = declare_watch(stack, cloud, cluster, plans, specs, charts.before_watch, adds_nodes=guard.adds_nodes)
    pools = {name: cloud.pool(name, [*charts.before_pools, *filter(None, [watch])]) for name in plans}
    guard.mark_applied(pools, charts.platform)
    billing = still_billing(stack, cluster, plans, guard.departing)
    gates = declare_gates(stack, cluster, charts, pools, specs, billing, job_settings(stack, cluster, plans))
    if watch:
        watch.stop_before([gate.measurement for gate in gates.values()])
    guard.empty_departing_pools(after=list(gates.values()))
    outputs = stack_outputs(stack, cluster, plans, pools, gates, guard.departing)
    return Built(cluster, charts.platform, pools, gates, outputs, what_next_output(stack, gates, specs, billing))


def _own_state(stack: Stack) -> Deployment:
    """What earlier updates made. The engine's own call for this crashes it on a stack that has no state yet."""
    with ThreadPoolExecutor(1) as background:
        export = background.submit(Deployment.of, stack_name(), secrets=False)
        if not stack.config.attach.is_set:
            with suppress(InputError):  # The cloud's SDK is slow to import, so it loads while the export runs.
                cloud_for(stack.config.recipe.service)
    try:
        return export.result()
    except InputError as error:
        lines = [
            "gpuyard cannot read the stack's state, so it cannot tell what this update would restart or delete:",
            f"  {error}",
            "Nothing was touched. Make `pulumi stack export` work, and run again. `pulumi destroy` works without it.",
        ]
    with suppress(InputError):  # The config's own faults can wait until the state is readable.
        cloud = checked_cloud(stack)
        lines += cloud.how_to_stop_gpus() if isinstance(cloud, AdvisesWithoutState) else []
    raise StateUnreadable("\n".join(lines))


def _refuse_misplaced(raw: RawConfig) -> None:
    problems = list(misplaced(raw, pulumi.get_project()))
    try:
        problems += retyped(Project.require(Path()), pulumi.get_stack())
    except InputError as error:
        # Config may come from elsewhere, so a file that is absent or that we cannot read is no fault.
        problems += error.problems if isinstance(error, UnreadSettings) else ()
    Problems(problems).raise_any()
