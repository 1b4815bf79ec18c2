"""What came of a testbed's update, and of its teardown."""

from dataclasses import dataclass, field
from typing import Literal

from gpuyard.project.state import Deployment
from gpuyard.validation.model.verdict import Verdict

UpdateOutcome = Literal["ready", "not-validated", "gate-failed", "no-capacity", "bad-config", "locked", "error"]


@dataclass
class Update:
    outcome: UpdateOutcome
    deployment: Deployment
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """Empty unless this update reached the gate."""
    errors: list[str] = field(default_factory=list)
    reached_pulumi: bool = False
    """Whether `pulumi up` ran, in which case its errors have been shown already."""

    @property
    def made_nothing(self) -> bool:
        return is_empty(self.deployment)

    @property
    def exit_code(self) -> int:
        return {"ready": 0, "bad-config": 2, "not-validated": 3}.get(self.outcome, 1)


@dataclass
class Teardown:
    logs: str | None = None
    swept: list[str] = field(default_factory=list)
    """Resources that the sweep deleted, because Pulumi did not know of them or could not delete them."""
    left_behind: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not (self.left_behind or self.errors)


def is_empty(deployment: Deployment) -> bool:
    """State has at most the stack's own entry."""
    return len(deployment.resources) <= 1 and not deployment.was_interrupted
