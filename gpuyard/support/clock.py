"""The one source of the time for health and repair, so that a test can set the time."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)
