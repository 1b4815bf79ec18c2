"""A run of the gate: its verdict, and the nodes and settings that it measured."""

from dataclasses import dataclass, field

from pydantic import BaseModel

from gpuyard.digest import digest
from gpuyard.kube.client import Object, name_of
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Check, Reason, Status, Verdict
from gpuyard.validation.nodes.recipe_checks import names
from gpuyard.validation.nodes.status import identity


class Measured(BaseModel):
    """What a verdict measured: a digest of each input, and the identity of each node."""

    inputs: dict[str, str] = {}
    nodes: dict[str, dict[str, str]] = {}

    @classmethod
    def of(cls, spec: GateSpec, nodes: list[Object]) -> "Measured":
        racks = spec.racks
        known = {name_of(node): identity(node) | ({"rack": racks.of(node)} if racks else {}) for node in nodes}
        return cls(inputs=spec.measured_inputs(), nodes=known)

    @property
    def fingerprint(self) -> str:
        return digest([self.inputs, self.nodes])

    def changes_to(self, now: "Measured") -> list[str]:
        changes = [f"{name} changed" for name, old in self.inputs.items() if now.inputs.get(name, old) != old]
        changes += [f"{name} is gone" for name in sorted(self.nodes.keys() - now.nodes.keys())]
        changes += [f"{name} is new" for name in sorted(now.nodes.keys() - self.nodes.keys())]
        for name in sorted(self.nodes.keys() & now.nodes.keys()):
            changes += [
                f"{name} has another {part}"
                for part, old in self.nodes[name].items()
                if now.nodes[name].get(part) != old
            ]
        return changes


@dataclass(frozen=True)
class Record:
    """One run of the gate. The last run on the whole pool is stored, with the pool's current spec."""

    spec: GateSpec
    verdict: Verdict
    measured: Measured = field(default_factory=Measured)
    logs: dict[str, str] = field(default_factory=dict)


def unmeasured(spec: GateSpec, status: Status, reasons: list[Reason]) -> Verdict:
    return Verdict(
        status=status,
        reasons=reasons,
        simulated=spec.simulated,
        pool=spec.pool,
        threshold=spec.threshold.busbw if spec.threshold else None,
        threshold_source=spec.threshold.source if spec.threshold else None,
        checks=[Check(name=name, status="not-run", detail="the gate did not reach it") for name in names(spec)],
    )
