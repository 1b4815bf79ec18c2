"""What `pulumi up` does for a pool: keep a standing pass, or test the pool and repair it within its budget."""

import time
from contextlib import suppress
from dataclasses import replace

from gpuyard.errors import GpuyardError, some
from gpuyard.kube.client import Kube
from gpuyard.repair.leaving import cordon, cordoned_by_an_update
from gpuyard.repair.planning import Limits
from gpuyard.repair.repairer import Repairer, turn_to_repair
from gpuyard.repair.retesting import idle_nodes, run_on_nodes
from gpuyard.validation import gate
from gpuyard.validation.health import PoolHealth, read_health
from gpuyard.validation.model.reasons import reason
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.nodes.status import pool_nodes
from gpuyard.validation.reconcile import patches, reconcile
from gpuyard.validation.records.config_maps import write_record
from gpuyard.validation.stages.context import Progress
from gpuyard.validation.test_pods.log_files import LOG_FOLDER

# These stop a run on the whole pool, and are no reason to leave the other nodes untested.
_ABOUT_SOME_NODES = {*gate.IN_USE, "missing-node", "extra-node", "driver-upgrading", "earlier-failure"}


def standing_pass(kube: Kube, spec: GateSpec) -> PoolHealth | None:
    """The cluster's evidence decides, since other commands may have run since the last update."""
    if not (spec.skipped or spec.pending):
        with suppress(GpuyardError):
            if (health := read_health(kube, spec)).verdict.status == "passed":
                return health
    return None


def is_busy_and_proven(kube: Kube, spec: GateSpec) -> bool:
    """Whether every node has passed, and jobs still keep the whole pool from being measured."""
    with suppress(GpuyardError):
        health = read_health(kube, spec)
        is_proven = len(health.nodes) == spec.nodes and all(
            own.has_passed and not (own.faults or own.set_aside) for own in health.nodes.values()
        )
        is_tidy = health.verdict.status == "busy" and not patches(health)
        return is_proven and is_tidy and len(idle_nodes(kube, health)) < spec.nodes
    return False


def verdict_for_update(kube: Kube, spec: GateSpec, say: Progress) -> Verdict:
    with suppress(GpuyardError):
        for name in cordoned_by_an_update(pool_nodes(kube, spec)) if spec.nodes else ():
            cordon(kube, name, lift=True)
    if (health := standing_pass(kube, spec)) and (run := health.evidence.run):
        with suppress(GpuyardError):
            write_record(kube, health.evidence.key, replace(run, spec=spec))
            reconcile(kube, spec)
        return run.verdict
    if not spec.repair_budget or spec.repairs_itself or spec.skipped or spec.pending:
        return _test(kube, spec, say)
    verdict = None
    try:
        with turn_to_repair(kube, spec, say) as turn:
            repairer = Repairer(kube, spec, Limits(spec.repair_budget), say)
            repairer.resume()
            verdict = _test(kube, spec, say)
            if not verdict.suspects:
                return verdict
            result = repairer.run(turn)
        stops = [f"{step.suspect.node}: {step.why}" for step in result.steps if step.action == "quarantine"]
        stops += filter(None, [result.error])
        # After an error a node may be gone, with nothing measured in its place.
        verdict = (
            result.verdict.replacing(status="failed") if result.error and result.verdict.exit_code else result.verdict
        )
    except GpuyardError as error:
        verdict, stops = verdict or _test(kube, spec, say), [str(error)]
    warnings = [reason("repair-stopped", f"The repair stopped. {why}") for why in stops]
    return verdict if verdict.status == "passed" else verdict.with_warnings(*warnings)


def _test(kube: Kube, spec: GateSpec, say: Progress) -> Verdict:
    """Test the whole pool. If some nodes stand in the way of that, test every other idle node that has not passed."""
    deadline = time.monotonic() + spec.timeout_seconds
    verdict = gate.validate(kube, spec, say)
    codes = {item.code for item in [*verdict.reasons, *verdict.warnings]}
    if spec.skipped or spec.pending or not (verdict.suspects or codes & _ABOUT_SOME_NODES):
        return verdict
    try:
        runs = _test_untested_nodes(kube, spec, say, deadline)
        standing = read_health(kube, spec).verdict
    except GpuyardError as error:
        return verdict.with_warnings(reason("cluster-error", f"The pool's new nodes were not tested: {error}"))
    if not runs:
        return verdict
    if standing.found_a_fault:
        return standing
    if runs[-1].status == "failed":
        return verdict.replacing(status="failed", reasons=[*runs[-1].reasons, *verdict.reasons], logs=runs[-1].logs)
    passed = runs[-1].passed_nodes
    said = f"Only idle nodes could be tested, and {some(passed)} passed."
    return verdict.with_warnings(*([reason("idle-nodes-tested", said)] if passed else runs[-1].reasons))


def _test_untested_nodes(kube: Kube, spec: GateSpec, say: Progress, deadline: float) -> list[Verdict]:
    runs: list[Verdict] = []
    while (seconds_left := deadline - time.monotonic()) > spec.timeout_seconds / 10:
        health = read_health(kube, spec.model_copy(update={"timeout_seconds": seconds_left}))
        idle = idle_nodes(kube, health)
        chosen = [
            name
            for name, own in health.nodes.items()
            if name in idle and not (own.has_passed or own.suspect or own.faults)
        ]
        if not chosen:
            break
        runs.append(run_on_nodes(kube, health, chosen, idle, say, LOG_FOLDER))
        # A suspect can spoil the run for the other nodes, which are then tested again without that suspect.
        if not set(runs[-1].suspects) - {name for run in runs[:-1] for name in run.suspects}:
            break
    return runs
