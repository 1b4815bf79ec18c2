"""What the program and the commands that run it agree on."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from gpuyard.clouds.registry import definitions

Stop = Literal["refused", "gate"]
"""Why the program itself failed an update: over the config or a missing consent, or over a verdict."""
STOP_VARIABLE = "GPUYARD_STOP_FILE"
"""Names a file in which the program notes its Stop, for the command that runs it."""
SIMULATED_VARIABLE = "GPUYARD_SIMULATED"
"""When set, verdicts are labelled simulated. It changes nothing else."""


@dataclass
class Diagnostics:
    """Gathers an update's errors, each with what the program had said about the resource that failed."""

    errors: list[str]
    program_errors: list[str] = field(default_factory=list)
    """The errors that the program raised, as opposed to a provider."""
    _notes: dict[str, str] = field(default_factory=dict)

    def add(self, urn: str | None, severity: str, message: str) -> None:
        if severity == "error":
            self.errors.append(f"{message.strip()}\n{self._notes.pop(urn or '', '')}".strip())
            self.program_errors += self.errors[-1:] if not urn or "::pulumi:pulumi:Stack::" in urn else []
        elif severity == "info" and urn and "::pulumi:pulumi:Stack::" not in urn:
            self._notes[urn] = message


def is_simulated() -> bool:
    return SIMULATED_VARIABLE in os.environ


def note_stop(stop: Stop) -> None:
    if file := os.environ.get(STOP_VARIABLE):
        Path(file).write_text(stop)


def take_stop(file: Path) -> Stop | None:
    """Read why the program's last run stopped, and delete the file so that the next run does not inherit it."""
    noted = file.read_text() if file.exists() else None
    file.unlink(missing_ok=True)
    return next((stop for stop in get_args(Stop) if stop == noted), None)


def lacked_capacity(pulumi_output: str) -> bool:
    """Providers give their clouds' error codes only inside their messages."""
    return any(code in pulumi_output for cloud in definitions().values() for code in cloud.capacity_errors)
