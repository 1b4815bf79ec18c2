"""The verdict in words: for Pulumi's error, and the pieces that the other reports share."""

import re
import textwrap
from collections.abc import Iterable

from gpuyard.errors import some
from gpuyard.validation.model.reasons import NODE_REMEDIES
from gpuyard.validation.model.verdict import Rack, Reason, Suspect, Verdict

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_BRIEF_ITEMS, _BRIEF_LENGTH = 2, 160


class Unbroken(str):
    """A line that contains a command. Wrapping it would spoil it for pasting."""


def wrapped(lines: Iterable[str], width: int) -> list[str]:
    """Wrap lines between words, since a terminal would break inside a node's name or a figure."""
    result = []
    for line in lines:
        for part in printable(line).split("\n"):
            indent = " " * (len(part) - len(part.lstrip()) + 2)
            pieces = textwrap.wrap(
                part, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
            )
            result += [part] if isinstance(line, Unbroken) or not pieces else pieces
    return result


def printable(text: str) -> str:
    """Replace control characters. Logs can contain characters that drive a terminal or break XML."""
    return _CONTROL.sub("\ufffd", text)


def headline(verdict: Verdict) -> str:
    subject = f"Pool {verdict.pool}" if verdict.pool else "The run"
    if verdict.is_partial:
        subject = f"{'Node' if len(verdict.nodes) == 1 else 'Nodes'} {some(verdict.nodes)} of pool {verdict.pool}"
    outcome = verdict.status if verdict.status in ("passed", "failed") else f"is not validated ({verdict.status})"
    line = f"{subject} {outcome}"
    if verdict.busbw is not None:
        line += f": {verdict.busbw:g} GB/s"
        if verdict.racks and len(verdict.nodes) > 1:
            line += " over NVLink" + " in its slowest rack" * (len(verdict.racks) > 1)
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


def rack_figures(rack: Rack) -> str:
    if len(rack.nodes) == 1:
        return "1 node"
    runs = {"over NVLink": rack.nvlink_busbw, "over the adapters": rack.fabric_busbw}
    figures = (f"{busbw:g} GB/s {how}" if busbw else f"no figure {how}" for how, busbw in runs.items())
    return ", ".join([f"{len(rack.nodes)} nodes", *figures])


def place_of(node: str, verdict: Verdict) -> str:
    """A node's rack and its place in that rack. Empty in a pool without racks."""
    tray = verdict.node_results[node].tray if node in verdict.node_results else None
    return ", ".join(filter(None, [*(f"rack {rack.name}" for rack in verdict.racks if node in rack.nodes), tray]))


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


def findings(verdict: Verdict) -> list[tuple[str, str]]:
    """Each reason's code and text. A remedy such as "Replace the node" is dropped if a suspect's lines give it."""
    repeated = NODE_REMEDIES if any(map(next_steps, verdict.suspect_details)) else ()
    return [
        (item.code, explain(item.model_copy(update={"remedy": ""}) if item.remedy in repeated else item))
        for item in verdict.reasons
    ]


def repair_lines(verdict: Verdict, repair: str) -> list[str]:
    """`repair` is the pool's `gpuyard repair` command, or empty if its cloud has no node actions."""
    return [Unbroken(f"Next: {repair}")] if repair and any(map(next_steps, verdict.suspect_details)) else []


def details(verdict: Verdict, repair: str = "") -> list[str]:
    """What follows the headline. The suspects come last, next to the command that deals with them."""
    lines = [f"  Rack {rack.name}: {rack_figures(rack)}" for rack in verdict.racks if verdict.rounds]
    lines += [f"  Across the racks: {verdict.across_racks_busbw:g} GB/s"] if verdict.across_racks_busbw else []
    lines += [f"  {code}: {words}" for code, words in findings(verdict)]
    lines += [f"  Warning: {explain(warning)}" for warning in verdict.warnings]
    if verdict.suggested_constraint:
        lines.append(f"  {suggestion(verdict)}")
    if verdict.logs:
        lines.append(f"  Logs: {verdict.logs}")
    for suspect in verdict.suspect_details:
        lines.append(f"  Suspect {suspect.node} ({suspect.instance_id}): {suspect.evidence}")
        lines += [f"    It is in {place}."] if (place := place_of(suspect.node, verdict)) else []
        lines += ["    It is quarantined: it takes no new pod until it passes."] * (suspect.node in verdict.quarantined)
        manner = " (by hand)" if repair else ""
        lines += [Unbroken(f"    {label}{manner}: {command}") for label, command in next_steps(suspect)]
    return lines


def as_text(verdict: Verdict, repair: str = "") -> str:
    return printable("\n".join([headline(verdict), *details(verdict, repair)]))


def brief(verdict: Verdict, repair: str, note: str = "") -> list[str]:
    """The cause, the node and the next command, in few enough lines to end a screen with."""

    def short(words: str) -> str:
        return textwrap.shorten(words, _BRIEF_LENGTH, placeholder=" ...")

    lines, suspects = [headline(verdict)], verdict.suspect_details
    for suspect in suspects[:_BRIEF_ITEMS]:
        lines += [f"Node: {suspect.node} ({suspect.instance_id})", f"Cause: {short(suspect.evidence)}"]
    if suspects[_BRIEF_ITEMS:]:
        lines.append(f"And {len(suspects) - _BRIEF_ITEMS} more, which `gpuyard status` lists.")
    steps = next(filter(None, map(next_steps, suspects)), [])
    if not steps:
        # A reason with no remedy, such as low-bandwidth, is only a symptom of a reason that has a remedy.
        causes = [item for item in verdict.reasons if item.remedy] or verdict.reasons
        for cause in causes[:_BRIEF_ITEMS]:
            lines += [f"Cause: {short(cause.message)}"] * (not suspects)
            lines += [f"Remedy: {cause.remedy}"] * bool(cause.remedy)
    lines += [f"Warning: {short(item.message)}" for item in verdict.warnings if item.code == "repair-stopped"][:1]
    by_hand = [Unbroken(f"{label}: {command}") for label, command in steps[:1]]
    return [*lines, *filter(None, [note]), *(repair_lines(verdict, repair) or by_hand)]
