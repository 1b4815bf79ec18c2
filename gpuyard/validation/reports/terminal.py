"""The verdict for a terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpuyard.errors import some
from gpuyard.topology.reading import short_name
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.reports.text import by_switch, details, headline, printable, repair_lines, wrapped

_COLOURS = {"passed": "green", "failed": "red"}
_MAX_LEAVES = 8


def show(verdict: Verdict, console: Console, repair: str = "") -> None:
    table = Table(box=None, show_header=False, padding=(0, 2, 0, 0))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")

    def row(label: str, value: str, style: str = "") -> None:
        # Text objects, since rich would read [brackets] in a plain string as markup.
        table.add_row(Text(printable(label), "dim"), Text(printable(value), style))

    if verdict.nodes:
        row("Nodes", f"{len(verdict.nodes)}: {some(verdict.nodes, 2)}")
    leaves = list(by_switch(verdict).items())
    for path, nodes in leaves[:_MAX_LEAVES]:
        row(f"Under {path.rpartition(' ')[2]}", some([short_name(node) for node in nodes], 4))
    if leaves[_MAX_LEAVES:]:
        row("", f"and {len(leaves) - _MAX_LEAVES} more switches, in the JSON and HTML reports")
    if verdict.threshold is not None:
        row("Threshold", f"{verdict.threshold:g} GB/s, from {verdict.threshold_source}")
    if verdict.published_busbw:
        row("Published", f"{verdict.published_busbw:g} GB/s")
    if setup := [
        verdict.environment[key] for key in ("instance_type", "image", "driver") if verdict.environment.get(key)
    ]:
        row("Setup", ", ".join(setup))
    if verdict.measured_at:
        row("Rounds", f"{verdict.rounds}, ended {verdict.measured_at}")
    for check in verdict.checks if verdict.measured_at else []:
        detail = f": {check.detail}" if check.detail else ""
        row(check.name, check.status + detail, _COLOURS.get(check.status, "yellow"))
    for pair in verdict.pairs:
        if not pair.healthy:
            reading = "failed" if pair.busbw is None else f"{pair.busbw:g} GB/s"
            row(f"Round {pair.round}", f"{reading}: {' and '.join(pair.nodes)}", "red")
    if table.row_count:
        console.print(table, "")
    show_conclusion(verdict, console, repair)


def show_conclusion(verdict: Verdict, console: Console, repair: str = "") -> None:
    show_headline(verdict, console)
    show_lines([*details(verdict, repair), *repair_lines(verdict, repair)], console)


def show_headline(verdict: Verdict, console: Console) -> None:
    show_lines([headline(verdict)], console, f"bold {_COLOURS.get(verdict.status, 'yellow')}")


def show_lines(lines: list[str], console: Console, style: str = "") -> None:
    """Wrapped only for a terminal, so that a log keeps each sentence on one line."""
    for line in wrapped(lines, console.width) if console.is_terminal else map(printable, lines):
        console.print(Text(line, style), soft_wrap=True)
