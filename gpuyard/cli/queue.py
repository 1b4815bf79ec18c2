"""gpuyard queue."""

from dataclasses import asdict
from pathlib import Path

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpuyard.cli.job_flags import connect_as_kubectl, kubeconfig_options
from gpuyard.cli.output import format_option, print_json
from gpuyard.support import clock
from gpuyard.support.timestamps import instant, span
from gpuyard.training.queue import read_queue
from gpuyard.validation.reports.text import printable


@click.command()
@kubeconfig_options
@format_option("table", "json")
def queue(kubeconfig: Path | None, context: str | None, output_format: str) -> None:
    """Show what runs and what waits, each team's use of its share, and the idle GPUs.

    \b
    gpuyard queue --format json
    """
    found = read_queue(connect_as_kubectl(kubeconfig, context))
    if output_format == "json":
        print_json(asdict(found))
        return
    jobs = [
        (f"{job.namespace}/{job.name}", job.state, job.gpus, span(clock.now(), instant(job.since)), job.why)
        for job in found.jobs
    ]
    _show(("Job", "State", "GPUs", "For", "Why"), jobs)
    teams = [(name, *asdict(use).values()) for name, use in sorted(found.teams.items())]
    _show(("Team", "GPUs used", "Guaranteed", "Borrowed", "Jobs waiting"), teams)
    others = "" if found.namespaces is None else " Other teams' jobs show only in their totals."
    click.echo(f"{'' if jobs else 'No job to show. '}Idle GPUs: {found.idle_gpus}.{others}")


def _show(titles: tuple[str, ...], rows: list[tuple]) -> None:
    table = Table(*titles, box=None, pad_edge=False, padding=(0, 2, 0, 0), header_style="dim")
    table.columns[0].overflow = table.columns[-1].overflow = "fold"
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    if rows:
        Console().print(table, "")
