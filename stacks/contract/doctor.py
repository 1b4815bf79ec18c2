"""What a cloud gives `gpuyard doctor`: read-only checks of an account, before any `pulumi up`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

from gpuyard.errors import Problem

Status = Literal["ok", "warning", "problem", "unknown"]
Result = tuple[Status, str, str]
"""A status, a message and a remedy."""
DoctorCheck = Callable[[], Iterator[Result]]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    message: str
    remedy: str = ""


class Preflight(Protocol):
    """A cloud's checks for `gpuyard doctor`, constructed from a Stack that has passed every offline rule."""

    def examine(self) -> list[Finding]: ...

    def cost_per_hour(self) -> float | None:
        """The stack's hourly cost in dollars, or None if it is unknown. Called after `examine`."""
        ...


def results(problems: Iterable[Problem], otherwise: str | None = None) -> Iterator[Result]:
    """What the preview would refuse, as doctor shows it. `otherwise` is the message when there is nothing."""
    found: list[Result] = [("problem", item.message, item.remedy) for item in problems]
    yield from found
    if otherwise and not found:
        yield "ok", otherwise, ""
