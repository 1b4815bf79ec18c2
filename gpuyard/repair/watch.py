"""Keep watch over pools: quarantine the nodes that turn bad, test the new ones, and repair if that was asked for."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import NoReturn

from gpuyard.errors import GpuyardError, InputError
from gpuyard.kube.client import Kube
from gpuyard.repair.notices import Notice, NoticeKind
from gpuyard.repair.observing import observe
from gpuyard.repair.planning import Limits
from gpuyard.repair.repairer import Repairer, turn_to_repair, with_quarantine
from gpuyard.repair.retesting import retest
from gpuyard.validation.gate import IN_USE
from gpuyard.validation.health import PoolHealth, read_health
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.nodes.status import pool_nodes
from gpuyard.validation.reconcile import reconcile
from gpuyard.validation.records.config_maps import read_records, record_key
from gpuyard.validation.reports.text import explain
from gpuyard.validation.stages.context import Progress
from gpuyard.validation.test_pods.log_files import LOG_FOLDER

BUDGET_PERIOD = timedelta(days=1)
_KINDS: dict[str, NoticeKind] = {"reboot": "NodeRebooted", "replace": "NodeReplaced", "quarantine": "RepairStopped"}


@dataclass(frozen=True)
class Watch:
    specs: list[GateSpec]
    """The pools that were known when the watch began."""
    also_covers: Callable[[GateSpec], bool]
    """Whether a pool that is recorded later belongs to this watch."""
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
        specs = self._pools(kube) or self.specs
        for spec in specs:
            self._look_at(kube, spec)
        return {spec.pool: read_health(kube, spec).verdict for spec in specs}

    def forever(self, connect: Callable[[], Kube], interval: int, warn: Callable[[str], None]) -> NoReturn:
        @contextmanager
        def outlasting(subject: str) -> Iterator[None]:
            try:
                yield
            except Exception as error:  # Whatever went wrong, a watch that has died protects nothing.
                said = str(error) if isinstance(error, GpuyardError) else f"{type(error).__name__}: {error}."
                warn(f"warning: {subject}: {said} Looking again in {interval} s.")

        while True:
            with outlasting("the cluster"):
                # Connecting afresh renews a token that the server has stopped accepting.
                for spec in self._pools(connect()):
                    with outlasting(spec.pool):
                        self._look_at(connect(), spec)
            time.sleep(interval)

    def _pools(self, kube: Kube) -> list[GateSpec]:
        """As the cluster has them now, since an update may have added, resized or removed a pool."""
        records = read_records(kube)
        known = {record_key(records, spec): spec for spec in self.specs}
        unrecorded = [spec for key, spec in known.items() if key not in records and self._is_alive(kube, spec)]
        return [
            *unrecorded,
            *(record.spec for key, record in records.items() if key in known or self.also_covers(record.spec)),
        ]

    @staticmethod
    def _is_alive(kube: Kube, spec: GateSpec) -> bool:
        """Attached nodes outlive a destroy, which deletes their record, and must then be left alone."""
        return spec.quarantines and bool(pool_nodes(kube, spec))

    def _look_at(self, kube: Kube, spec: GateSpec) -> None:
        for notice in look(kube, spec, self.limits, partial(self.progress, spec.pool)) if spec.nodes else ():
            self.tell(kube, notice)


def look(
    kube: Kube, spec: GateSpec, limits: Limits | None, say: Progress, log_folder: Path = LOG_FOLDER
) -> Iterator[Notice]:
    """Without `limits`, nothing is rebooted or replaced. Each notice is yielded as soon as it is known."""

    def notice(kind: NoticeKind, node: str | None, message: str) -> Notice:
        return Notice(kind, spec.pool, node, message, spec.simulated)

    def pool_failure(verdict: Verdict) -> Iterator[Notice]:
        reasons = [item for item in verdict.reasons if item.code not in IN_USE]
        if verdict.status == "failed" and reasons and not verdict.suspects:
            yield notice("PoolFailed", None, " ".join(map(explain, reasons)))

    def news(health: PoolHealth, before: PoolHealth) -> Iterator[Notice]:
        for name, own in health.nodes.items():
            if own.suspect:
                yield notice("NodeQuarantined", name, f"{own.suspect.instance_id}: {own.suspect.evidence}")
            elif own.test and own.has_passed and not (name in before.nodes and before.nodes[name].has_passed):
                yield notice("NodePassed", name, f"It passed its test at {own.test.at}.")
        verdict = health.verdict
        if verdict.suspects and health.is_overdue:
            verdict = verdict.replacing(
                suspects=[], reasons=[item for item in verdict.reasons if item.code == "missing-node"]
            )
        yield from pool_failure(verdict)

    with turn_to_repair(kube, spec, say) as turn:
        if "common-fault" in (seen := observe(kube, spec, say)).codes:
            yield from pool_failure(seen)
        before = reconcile(kube, with_quarantine(spec))
        yield from news(before, before)
        if before.is_test_due and (run := retest(kube, spec, say, log_folder)):
            yield from news(reconcile(kube, with_quarantine(spec)), before)
            yield from pool_failure(run) if run.is_partial and not run.found_a_fault else ()
        if limits and not spec.repairs_itself:
            repairer = Repairer(kube, spec, limits, say, log_folder)
            repairer.counts_since -= BUDGET_PERIOD
            if repairer.preview().steps:
                result = repairer.run(turn, is_unattended=True)
                for step in (step for step in result.steps if step.done):
                    yield notice(_KINDS[step.action], step.suspect.node, f"{step.suspect.instance_id}: {step.why}")
                if result.error:
                    yield notice("RepairStopped", None, result.error)
