"""The standard rehearsal: preview, up, a second up, destroy."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuyard.rehearsal.bench import Bench, Operation
from gpuyard.stacks.conventions import lacked_capacity
from gpuyard.validation.health import read_health
from gpuyard.validation.model.verdict import Reason, Verdict, across_pools, worst
from gpuyard.validation.records.config_maps import read_records

Watch = Callable[[str], AbstractContextManager[Callable[[str], None]]]
"""Given a step's name, shows its progress from Pulumi's output lines."""


@dataclass
class RehearsalResult:
    steps: dict[str, Operation] = field(default_factory=dict)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    faults: list[dict[str, Any]] = field(default_factory=list)
    left_behind: list[str] = field(default_factory=list)
    retained: list[str] = field(default_factory=list)
    cost_per_hour: float | None = None

    @property
    def exit_code(self) -> int:
        if self.steps["preview"].stop == "refused":
            return 2
        if self.left_behind or not all(step.ok for step in self.steps.values()):
            return 1
        return worst(list(self.verdicts.values())).exit_code

    def as_json(self) -> dict[str, Any]:
        return {
            "simulated": True,
            "steps": [
                {"name": name, "ok": step.ok, "changes": step.changes, "errors": step.errors}
                for name, step in self.steps.items()
            ],
            "validation": across_pools(self.verdicts) if self.verdicts else None,
            "faults": self.faults,
            "left_behind": self.left_behind,
            "retained": self.retained,
            "cost_per_hour": self.cost_per_hour,
        }


def export_state(bench: Bench, file: Path) -> None:
    file.write_text(bench.run("pulumi", "stack", "export", "--show-secrets").stdout, encoding="utf-8")


def rehearse(bench: Bench, watch: Watch, export: Path | None = None) -> RehearsalResult:
    outcome = RehearsalResult()

    def step(name: str, action: str) -> Operation:
        with watch(name) as on_line:
            outcome.steps[name] = bench.pulumi(action, on_line=on_line)
        return outcome.steps[name]

    if step("preview", "preview").ok:
        up = step("up", "up")
        if export:
            export_state(bench, export)
        if up.ok:
            again = step("up-again", "up")
            if again.ok and again.changes:
                again.ok = False
                again.errors = [f"An unchanged config would {op} {urn}" for op, urn in again.steps]
        outcome.verdicts = _verdicts(bench, up)
        outputs = bench.outputs()
        costs = [part.get("cost_per_hour") for part in (outputs.get("cluster", {}), *outputs.get("pools", {}).values())]
        outcome.cost_per_hour = round(sum(costs), 2) if None not in costs else None
        for stand_in in bench.stand_ins.values():
            bench.environment |= stand_in.final_destroy_variables
        step("destroy", "destroy")
    outcome.faults = [{"name": fault.name, "node": fault.node} for fault in bench.faults]
    remains = [stand_in.remains() for stand_in in bench.stand_ins.values()]
    kept = "destroy" in outcome.steps and outcome.steps["destroy"].ok
    outcome.retained = sorted(name for found in remains for name in found.retainable if kept)
    outcome.left_behind = sorted(name for found in remains for name in found.resources if name not in outcome.retained)
    outcome.left_behind += [f"Node {name}" for name in sorted(bench.kubelet.machines.keys() - bench.supplied_nodes)]
    outcome.left_behind += [f"damage to the supplied {id}" for found in remains for id in found.damaged]
    return outcome


def _verdicts(bench: Bench, up: Operation) -> dict[str, Verdict]:
    kube = bench.kubelet.kube
    verdicts = {pool: read_health(kube, record.spec).verdict for pool, record in read_records(kube).items()}
    if verdicts and (up.ok or any(verdict.status != "passed" for verdict in verdicts.values())):
        return verdicts
    code = "no-capacity" if lacked_capacity(up.output) else "not-reached"
    reason = Reason(code=code, message=f"The update ended without a verdict. {next(iter(up.errors), '')}".strip())
    failed = [pool for stand_in in bench.stand_ins.values() for pool in stand_in.remains().failed_pools]
    pool = failed[0] if failed else "unknown"
    return {**verdicts, pool: Verdict(status="failed", simulated=True, pool=pool if failed else None, reasons=[reason])}
