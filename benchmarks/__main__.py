import os
from pathlib import Path

import click

from benchmarks import first_run, gate, logs, placement, program, recipes, repair, roll, status, verdicts, watch
from tests.topology.slurm import UNPACKED

_NAMES = (
    "recipe",
    "resolver",
    "preview",
    "path",
    "waiting",
    "roll",
    "watch",
    "gate",
    "status",
    "parse",
    "fresh",
    "placement",
)
_NOT_RUN = {
    "resolver": "A query of AICR's catalog | Set AICR_CATALOG",
    "placement": "Racks that a job spans | Set GPUYARD_SLURM, as root",
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(_NAMES))
@click.option(
    "--aicr", envvar="AICR_CATALOG", type=click.Path(exists=True, path_type=Path), help="AICR's recipes folder."
)
def main(names: tuple[str, ...], aicr: Path | None) -> None:
    """Run the benchmarks, by default all, and print a Markdown table."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    benchmarks = {
        "recipe": recipes.command(),
        "resolver": aicr and recipes.every_query(aicr),
        "preview": program.previews(),
        "path": program.critical_path(),
        "waiting": verdicts.verdicts(meanwhile=repair.waiting()),
        "roll": roll.rolling(),
        "watch": watch.watching(),
        "gate": gate.scaling(),
        "status": status.against_kubectl(),
        "parse": logs.parsing(),
        "fresh": first_run.fresh_against_warm(),
        "placement": UNPACKED and placement.racks_spanned(),
    }
    click.echo("| What | Readings | Result | Target | |\n|---|---|---|---|---|")
    for name in names or _NAMES:
        if not benchmarks[name]:
            click.echo(f"| {_NOT_RUN[name]} | | | not run |")
        for what, readings, value, limit, unit in benchmarks[name] or ():
            shown = round(value, 3 if limit < 1 else 2)
            outcome = "met" if shown <= limit else "**missed**"
            click.echo(f"| {what} | {readings} | {shown:g}{unit} | {limit:g}{unit} | {outcome} |")


main()
