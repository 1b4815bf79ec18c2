"""The stack outputs that come from the gates' verdicts, shaped for the way in which Pulumi prints them.

Pulumi prints every output after the error, sorted by name, and only a flag turns that off. So the output whose name
sorts last repeats what matters.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from gpuyard.components.kubernetes.gate import fails_update
from gpuyard.support.timestamps import rfc3339
from gpuyard.validation.model.verdict import Verdict, worst
from gpuyard.validation.reports.text import brief, headline, repair_lines, wrapped

WHAT_NEXT = "what_next"
# Pulumi's indent, index and quotes take the rest of 80 columns.
_WIDTH = 60
# An update that fails before its gate cannot change an output, so Pulumi ends it with the stored lines.
_MAY_BE_OLD = "This stays as it is if an update fails before the gate. Any error is above, under Diagnostics."
_SEE_ABOVE = "The whole error is above, under Diagnostics."
# `gpuyard status --format json` has these.
_BULKY: dict[str, Any] = {
    **dict.fromkeys(("curve", "pairs", "placement", "node_results"), True),
    "suspect_details": {"__all__": {"gpu_uuids"}},
}


def validation_output(verdicts: Mapping[str, Verdict]) -> dict[str, Any]:
    """The worst pool's verdict, with all of them under `pools`."""
    briefer = _BULKY | {"environment": True}
    pools = {name: verdict.model_dump(mode="json", exclude=briefer) for name, verdict in verdicts.items()}
    return {**worst(list(verdicts.values())).model_dump(mode="json", exclude=_BULKY), "pools": pools}


def what_next(
    verdicts: Mapping[str, Verdict], repairs: Mapping[str, str], billing: str, stored: object, *, required: bool
) -> dict[str, list[str]]:
    """Lines for a person, under the time since which they hold.

    Pulumi shows a changed list as old and new lines mixed. Under a later key, the new ones come whole, and last.
    """
    name, verdict = next(item for item in verdicts.items() if item[1] is worst(list(verdicts.values())))
    if fails_update(verdict, required):
        others = [other for other in verdicts if other != name and fails_update(verdicts[other], required)]
        notes = [
            f"Also not passed: {', '.join(others)}. See `gpuyard status`. " if others else "",
            "" if verdict.status == "failed" else "validation.required accepts only a pass. ",
            billing,
        ]
        lines = [_SEE_ABOVE, *brief(verdict, repairs.get(name, ""), "".join(notes).strip())]
        lines += [] if repair_lines(verdict, repairs.get(name, "")) else ["Then run `pulumi up`, which measures again."]
    else:
        lines = [*map(headline, verdicts.values()), _MAY_BE_OLD]
    lines = wrapped(lines, _WIDTH)
    if isinstance(stored, dict) and list(stored.values()) == [lines]:
        return stored
    return {rfc3339(datetime.now(UTC)): lines}
