"""The verdict in words: for Pulumi's error, and the pieces that the other reports share."""

import re

from gpuyard.errors import some
from gpuyard.validation.verdict import Reason, Suspect, Verdict

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Logs can hold characters that drive a terminal or break XML."""
    return _CONTROL.sub("\ufffd", text)


def headline(verdict: Verdict) -> str:
    subject = f"Pool {verdict.pool}" if verdict.pool else "The run"
    if verdict.is_partial:
        subject = f"{'Node' if len(verdict.nodes) == 1 else 'Nodes'} {some(verdict.nodes)} of pool {verdict.pool}"
    outcome = verdict.status if verdict.status in ("passed", "failed") else f"is not validated ({verdict.status})"
    line = f"{subject} {outcome}"
    if verdict.busbw is not None:
        line += f": {verdict.busbw:g} GB/s"
        if verdict.threshold is not None:
            line += f" against a threshold of {verdict.threshold:g}"
    if verdict.usable:
        line += f"; {len(verdict.usable)} of {len(verdict.nodes)} usable"
    if verdict.status == "passed" and not verdict.fabric_measured:
        line += "; the fabric between nodes was not shown in use"
    return printable(line + (". SIMULATED: no GPU was measured." if verdict.simulated else "."))


def explain(reason: Reason) -> str:
    ending = "" if reason.message.rstrip('"').endswith((".", "!", "?")) else "."
    return printable(f"{reason.message}{ending} {reason.remedy}".strip())


def suggestion(verdict: Verdict) -> str:
    return (
        f'This one run suggests nccl-all-reduce-bw "{verdict.suggested_constraint}" '
        f"for pools of {len(verdict.nodes)} nodes. `gpuyard calibrate` derives a threshold from several."
    )


def by_switch(verdict: Verdict) -> dict[str, list[str]]:
    """The nodes under each leaf, by its path."""
    groups: dict[str, list[str]] = {}
    for node, path in sorted(verdict.placement.items(), key=lambda item: item[::-1]):
        groups.setdefault(" > ".join(path), []).append(node)
    return groups


def size_label(size: int) -> str:
    unit = min(max(size.bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**unit:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[unit]}"


def next_steps(suspect: Suspect) -> list[tuple[str, str]]:
    """What to do about a suspect, each with its command."""
    if suspect.action == "reboot":
        reboot = suspect.reboot_command or "through your cloud's console"
        return [("Reboot it", reboot), ("If the fault returns, replace it", suspect.replace_command)]
    return [("Replace it", suspect.replace_command)] if suspect.action == "replace" else []


def environment_rows(verdict: Verdict) -> list[tuple[str, str]]:
    return [
        (
            name.replace("_", " "),
            " ".join(f"{key}={item}" for key, item in value.items()) if isinstance(value, dict) else value,
        )
        for name, value in verdict.environment.items()
        if value
    ]


def as_text(verdict: Verdict) -> str:
    lines = [headline(verdict)]
    lines += [f"  {reason.code}: {explain(reason)}" for reason in verdict.reasons]
    for suspect in verdict.suspect_details:
        lines.append(f"  Suspect {suspect.node} ({suspect.instance_id}): {suspect.evidence}")
        lines += ["    It is quarantined: it takes no new pod until it passes."] * (suspect.node in verdict.quarantined)
        lines += [f"    {label}: {command}" for label, command in next_steps(suspect)]
    lines += [f"  Warning: {explain(warning)}" for warning in verdict.warnings]
    if verdict.suggested_constraint:
        lines.append(f"  {suggestion(verdict)}")
    if verdict.logs:
        lines.append(f"  Logs: {verdict.logs}")
    return printable("\n".join(lines))
