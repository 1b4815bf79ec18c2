"""Read and write timestamps in the format of Kubernetes, AWS and gpuyard's own records."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any


def rfc3339(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def instant(value: Any) -> datetime:
    # Pulumi hands over an unquoted time as Go prints it: 2027-01-31 18:00:00 +0000 UTC.
    text = re.sub(r" ([-+][0-9]{4}) \S+$", r"\1", str(value).strip().upper())
    with suppress(ValueError, OverflowError):
        parsed = datetime.fromisoformat(re.sub(r"\s*(UTC|Z)$", "+00:00", text))
        if parsed.tzinfo is not None:
            return parsed.astimezone(UTC).replace(microsecond=0)
    raise ValueError("Give a date and time with its zone, such as 2027-01-31T18:00:00Z.")


def span(later: datetime, earlier: datetime) -> str:
    minutes = max(0, (later - earlier).total_seconds() / 60)
    if minutes >= 4 * 24 * 60:
        return f"{minutes / 60 / 24:.1f} days"
    return f"{minutes:.0f} min" if minutes < 120 else f"{minutes / 60:.1f} hours"
