"""One look at a pool: quarantine the nodes that have turned bad, test those that are new, and perhaps repair."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NoReturn

from gpuyard.errors import GpuyardError, InputError
from gpuyard.kube.client import Kube, Object, condition
from gpuyard.repair.notices import Notice, NoticeKind
from gpuyard.repair.planning import Limits
from gpuyard.repair.repairer import Repairer, turn_to_repair
from gpuyard.repair.retesting import retest, untested_nodes
from gpuyard.validation import gate
from gpuyard.validation.model.findings import GateFinding
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.nodes import quarantine
from gpuyard.validation.nodes.status import has_settled, node_faults, pool_nodes
from gpuyard.validation.records.config_maps import Measured, Record, read_records
from gpuyard.validation.records.current_verdict import standing_verdict
from gpuyard.validation.records.node_tests import note_tests, passed_nodes
from gpuyard.validation.reports.text import explain
from gpuyard.validation.stages.context import Progress, Readings
from gpuyard.validation.stages.run_stages import new_run, verdict_of
from gpuyard.validation.test_pods.log_files import LOG_FOLDER

BUDGET_PERIOD = timedelta(days=1)
# How long a node must be NotReady to count as faulty. A reboot or a replacement takes less time.
_SILENCE = timedelta(minutes=10)


@dataclass(frozen=True)
class Watch:
    specs: list[GateSpec]
    limits: Limits | None
    """None if nothing is to be rebooted or replaced."""
    tell: Callable[[Kube, Notice], None]
    progress: Callable[[str, str], None]

    def __post_init__(self) -> None:
        if self.limits and (taken := [spec.pool for spec in self.specs if spec.repairs_itself]):
            raise InputError(
                f"--repair: pool {taken[0]} has autoRepair, and two repairers could each take a node. "
                f"Leave out --repair, or remove pools.{taken[0]}.autoRepair and run `pulumi up`."
            )

    def once(self, kube: Kube) -> dict[str, Verdict]:
        specs = (self._look_at(kube, spec) for spec in self.specs)
        return {spec.pool: standing_verdict(kube, spec, read_records(kube).get(spec.pool)) for spec in specs}

    def forever(self, connect: Callable[[], Kube], interval: int, warn: Callable[[str], None]) -> NoReturn:
        while True:
            for spec in self.specs:
                try:
                    # Connecting afresh renews a token that the server has stopped accepting.
                    self._look_at(connect(), spec)
                except GpuyardError as error:
                    warn(f"warning: {spec.pool}: {error} Looking again in {interval} s.")
            time.sleep(interval)

    def _look_at(self, kube: Kube, known: GateSpec) -> GateSpec:
        # An update may have resized the pool since the watch began.
        record = read_records(kube).get(known.pool)
        spec = record.spec if record else known
        for notice in look(kube, spec, self.limits, partial(self.progress, spec.pool)) if spec.nodes else ():
            self.tell(kube, notice)
        return spec


def look(
    kube: Kube, spec: GateSpec, limits: Limits | None, say: Progress, log_folder: Path = LOG_FOLDER
) -> Iterator[Notice]:
    """Without `limits`, nothing is rebooted or replaced. Each notice is given as soon as it is known."""

    def notice(kind: NoticeKind, node: str | None, message: str) -> Notice:
        return Notice(kind, spec.pool, node, message, spec.simulated)

    def findings_in(verdict: Verdict) -> Iterator[Notice]:
        for suspect in verdict.suspect_details:
            yield notice("NodeQuarantined", suspect.node, f"{suspect.instance_id}: {suspect.evidence}")
        if verdict.status == "failed" and not verdict.suspects:
            yield notice("PoolFailed", None, " ".join(map(explain, verdict.reasons)))

    with turn_to_repair(kube, spec.pool, say) as turn:
        if conditions := _judge_conditions(kube, spec, say):
            yield from findings_in(conditions)
        standing, nodes = (
            standing_verdict(kube, spec, read_records(kube).get(spec.pool)),
            pool_nodes(kube, spec),
        )
        for name in nodes.keys() & standing.suspects:
            quarantine.quarantine(kube, nodes[name])
        yield from findings_in(standing)
        untested = untested_nodes(kube, spec)
        for name in nodes.keys() & untested if spec.holds_untested else ():
            quarantine.taint_untested(kube, nodes[name])
        if untested and (verdict := retest(kube, spec, say, log_folder)):
            for name in sorted(set(untested) & set(passed_nodes(verdict))):
                yield notice("NodePassed", name, f"It passed its test at {verdict.measured_at}.")
            yield from findings_in(verdict)
        if limits and not spec.repairs_itself:
            repairer = Repairer(kube, spec, limits, say, log_folder)
            repairer.counts_since -= BUDGET_PERIOD
            outcome = repairer.run(turn) if repairer.preview().steps else None
            kinds: dict[str, NoticeKind] = {
                "reboot": "NodeRebooted",
                "replace": "NodeReplaced",
                "quarantine": "RepairStopped",
            }
            for step in outcome.steps if outcome else ():
                if step.done:
                    yield notice(kinds[step.action], step.suspect.node, f"{step.suspect.instance_id}: {step.why}")
            if outcome and outcome.error:
                yield notice("RepairStopped", None, outcome.error)


def _judge_conditions(kube: Kube, spec: GateSpec, say: Progress) -> Verdict | None:
    """Judge the nodes by their status, which needs no GPU. None unless that shows a fault not yet recorded."""
    nodes = pool_nodes(kube, spec)
    faults = [found for node in nodes.values() for found in node_faults([node], spec) if _is_lasting(node, found, spec)]
    if not faults:
        return None
    with gate.turn_at(kube, new_run(spec), say):
        earlier = read_records(kube).get(spec.pool)
        standing = standing_verdict(kube, spec, earlier)
        verdict = verdict_of(
            spec, faults, Readings(nodes=sorted(nodes), measured=Measured.of(spec, list(nodes.values())))
        )
        verdict.suspect_details = [item for item in verdict.suspect_details if item.node not in standing.suspects]
        if verdict.suspects and not verdict.suspect_details:
            return None
        verdict.suspects = verdict.quarantined = [item.node for item in verdict.suspect_details]
        if verdict.suspects:
            record = Record(spec, verdict, Measured.of(spec, [nodes[name] for name in verdict.suspects]))
            note_tests(kube, earlier, record, nodes)
            gate.amend(kube, earlier, standing, record)
        for name in verdict.suspects:
            quarantine.quarantine(kube, nodes[name])
    return verdict


def _is_lasting(node: Object, found: GateFinding, spec: GateSpec) -> bool:
    if found.reason.code == "node-not-ready":
        since = condition(node, "Ready").get("lastTransitionTime")
        return bool(since and datetime.now(UTC) - datetime.fromisoformat(since) > _SILENCE)
    # The kubelet taints a node that is short of disk, and removes that taint by itself.
    return found.reason.code != "disk-pressure" and has_settled(node, found, spec)
