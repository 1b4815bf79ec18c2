"""A look at a pool, with the turn to repair it: record new faults, test the nodes that are due, and repair."""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from gpuyard.errors import some
from gpuyard.kube.client import Kube
from gpuyard.kube.lease import LEASE_SECONDS
from gpuyard.kube.node_users import current_pods
from gpuyard.repair.leaving import jobs_after_cordon, work_on
from gpuyard.repair.observing import observe
from gpuyard.repair.planning import Limits
from gpuyard.repair.repairer import Repairer, turn_to_repair, with_quarantine
from gpuyard.repair.retesting import idle_nodes, retest, run_on_nodes
from gpuyard.repair.slurm_nodes import give_workers
from gpuyard.validation import gate
from gpuyard.validation.gate import IN_USE
from gpuyard.validation.health import PoolHealth, read_health
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.nodes.quarantine import set_mark, takes_jobs
from gpuyard.validation.reconcile import reconcile
from gpuyard.validation.records.config_maps import recorded_spec
from gpuyard.validation.reports.text import explain
from gpuyard.validation.stages.context import Progress
from gpuyard.validation.stages.run_stages import new_run
from gpuyard.validation.test_pods.log_files import LOG_FOLDER
from gpuyard.watch.notices import Notice, NoticeKind

BUDGET_PERIOD, TEST_LIFE = timedelta(days=1), timedelta(weeks=1)
_KINDS: dict[str, NoticeKind] = {"reboot": "NodeRebooted", "replace": "NodeReplaced", "quarantine": "RepairStopped"}


def look(
    kube: Kube, spec: GateSpec, limits: Limits | None, say: Progress, log_folder: Path = LOG_FOLDER
) -> Iterator[Notice]:
    """Without `limits`, nothing is rebooted or replaced. Each notice is yielded as soon as it is known."""
    notice = partial(Notice.about, spec)

    def pool_failure(verdict: Verdict) -> Iterator[Notice]:
        reasons = [item for item in verdict.reasons if item.code not in IN_USE]
        if verdict.status == "failed" and reasons and not verdict.suspects:
            yield notice("PoolFailed", None, " ".join(map(explain, reasons)))

    def held_by(node: str) -> str:
        later = ", and the node is repaired once it is idle" if limits else ""
        return f" It is held by {some(jobs[node])}, which goes on{later}." if node in jobs else ""

    def news(health: PoolHealth, before: PoolHealth) -> Iterator[Notice]:
        for name, own in health.nodes.items():
            if own.suspect:
                yield notice(
                    "NodeQuarantined", name, f"{own.suspect.instance_id}: {own.suspect.evidence}{held_by(name)}"
                )
            elif own.test and own.has_passed and not (name in before.nodes and before.nodes[name].has_passed):
                yield notice("NodePassed", name, f"It passed its test at {own.test.at}.")
        verdict = health.verdict
        if verdict.suspects and health.is_overdue:
            verdict = verdict.replacing(
                suspects=[], reasons=[item for item in verdict.reasons if item.code == "missing-node"]
            )
        yield from pool_failure(verdict)

    with turn_to_repair(kube, spec, say) as turn:
        with gate.turn_at(kube, new_run(spec), say, LEASE_SECONDS + 2):
            pass  # A run that is under way, such as an update's, may test the very nodes that are due.
        spec = recorded_spec(kube, spec) or spec
        if "common-fault" in (seen := observe(kube, spec, say)).codes:
            yield from pool_failure(seen)
        before = reconcile(kube, with_quarantine(spec))
        jobs = work_on(current_pods(kube), before.objects, spec.operator_namespace)
        yield from news(before, before)
        if before.is_test_due and (run := retest(kube, spec, say, log_folder)):
            yield from news(reconcile(kube, with_quarantine(spec)), before)
            yield from pool_failure(run) if run.is_partial and not run.found_a_fault else ()
        elif name := overdue_for_test(before, jobs):
            _test_again(kube, before, name, say, log_folder)
            yield from news(reconcile(kube, with_quarantine(spec)), before)
        spec = recorded_spec(kube, spec) or spec
        if limits and not spec.repairs_itself:
            repairer = Repairer(kube, spec, limits, say, log_folder)
            repairer.counts_since -= BUDGET_PERIOD
            if repairer.preview().steps:
                result = repairer.run(turn, is_unattended=True)
                # A repair that only waits for a job has not stopped.
                for step in (
                    step
                    for step in result.steps
                    if step.done and not (step.action == "quarantine" and step.suspect.node in jobs)
                ):
                    yield notice(_KINDS[step.action], step.suspect.node, f"{step.suspect.instance_id}: {step.why}")
                if result.error:
                    yield notice("RepairStopped", None, result.error)
        give_workers(kube, read_health(kube, spec))


def overdue_for_test(health: PoolHealth, busy: Collection[str]) -> str | None:
    """The idle node with the oldest pass, if that is over a week old."""
    passed_at = {
        name: datetime.fromisoformat(own.test.at)
        for name, own in health.nodes.items()
        if own.test and own.test.at and own.has_passed and takes_jobs(own.node) and name not in busy
        if not (own.faults or own.set_aside or own.was_just_tried)
    }
    oldest = min(passed_at, key=passed_at.__getitem__, default=None)
    return oldest if oldest and health.now - passed_at[oldest] > TEST_LIFE else None


def _test_again(kube: Kube, health: PoolHealth, name: str, say: Progress, log_folder: Path) -> None:
    """Alone, so that one node at most is out. The cordon also frees a node from its idle Slurm worker."""
    say(f"testing {name}, whose last test is over a week old")
    set_mark(kube, health.objects[name], "untested")
    if not jobs_after_cordon(kube, {name: health.objects[name]}, health.spec.operator_namespace):
        health = read_health(kube, health.spec)
        if name in idle_nodes(kube, health, evict_workers_from=[name]):
            run_on_nodes(kube, health, [name], [name], say, log_folder)
