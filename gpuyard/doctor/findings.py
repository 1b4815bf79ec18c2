"""What a check yields, and how it is run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from gpuyard.aws_clients import AWS_ERRORS

Status = Literal["ok", "warning", "problem", "unknown"]
Result = tuple[Status, str, str]
"""With a message and a remedy."""
Check = Callable[[], Iterator[Result]]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    message: str
    remedy: str = ""


def run_check(name: str, check: Check) -> list[Finding]:
    try:
        return [Finding(name, *result) for result in check()]
    except AWS_ERRORS as error:
        return [Finding(name, "unknown", str(error), "Allow that call, or check this by hand.")]
