"""What the program and the commands that run it agree on."""

import os
from dataclasses import dataclass, field

from gpuyard.components.restart_review import DELETION_REFUSED, RESTART_REFUSED

REFUSED = "gpuyard refused this configuration, and declared nothing:"
_NO_CAPACITY = (
    "InsufficientInstanceCapacity",
    "ReservationCapacityExceeded",
    "UnfulfillableCapacity",
    "VcpuLimitExceeded",
    "MaxSpotInstanceCountExceeded",
    "GCE_STOCKOUT",
    "GCE_QUOTA_EXCEEDED",
)
SIMULATED_VARIABLE = "GPUYARD_SIMULATED"
"""When set, verdicts are labelled simulated. It changes nothing else."""


@dataclass
class Diagnostics:
    """Gathers an update's errors, each with what the program had said about the resource that failed."""

    errors: list[str]
    _notes: dict[str, str] = field(default_factory=dict)

    def add(self, urn: str | None, severity: str, message: str) -> None:
        if severity == "error":
            self.errors.append(f"{message.strip()}\n{self._notes.pop(urn or '', '')}".strip())
        elif severity == "info" and urn and "::pulumi:pulumi:Stack::" not in urn:
            self._notes[urn] = message


def is_simulated() -> bool:
    return SIMULATED_VARIABLE in os.environ


def was_refused(pulumi_output: str) -> bool:
    return any(refusal in pulumi_output for refusal in (REFUSED, RESTART_REFUSED, DELETION_REFUSED))


def lacked_capacity(pulumi_output: str) -> bool:
    return any(code in pulumi_output for code in _NO_CAPACITY)
