"""gpuyard calibrate."""

import sys
from functools import partial
from pathlib import Path

import click

from gpuyard.cli.output import as_yaml, format_option, print_json, say, unwind_on_termination
from gpuyard.cli.pools import ClusterFlags, cluster_options, connect, progress
from gpuyard.errors import InputError
from gpuyard.validation.calibration.overlay import overlay_of
from gpuyard.validation.calibration.threshold import Calibration, calibration_of, repeated_runs
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.reports.text import headline, printable


@click.command()
@cluster_options
@click.option("--runs", type=click.IntRange(1, 100), default=5, show_default=True, help="A threshold needs three.")
@click.option(
    "--write", "folder", type=click.Path(file_okay=False, path_type=Path), help="Save an overlay for recipe.data there."
)
@format_option("table", "json")
def calibrate(cluster: ClusterFlags, pool: str | None, runs: int, folder: Path | None, output_format: str) -> None:
    """Measure a pool several times, and derive a threshold from the spread.

    \b
    gpuyard calibrate --stack eks-b200-training --runs 5 --write my-overlays
    """
    target = connect(*cluster)
    (spec, *others), recipe = target.pools(pool), target.deployment.outputs.get("recipe")
    if others:
        raise InputError(f"--pool: missing. Give one of {', '.join(sorted(target.known))}.")
    if folder and not recipe:
        raise InputError("--write: an overlay needs the stack's recipe. Give --stack, and no --kubeconfig.")
    if folder:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"--write: {folder} cannot be made: {error.strerror}.") from None
    unwind_on_termination()
    verdicts: list[Verdict] = []
    for verdict in repeated_runs(target.kube, spec, runs, partial(progress, spec.pool)):
        verdicts.append(verdict)
        say(f"run {len(verdicts)} of {runs}: {headline(verdict)}")
    result = calibration_of(verdicts)
    if output_format == "json":
        print_json(result.model_dump(mode="json"))
    else:
        _show(result)
    if result.refusal:
        say(printable(f"error: no threshold was derived. {result.refusal}"))
        sys.exit(verdicts[-1].exit_code or 1)
    if folder and recipe:
        overlay = overlay_of(result, recipe["criteria"], recipe["applied_overlays"])
        file = folder / f"{overlay['metadata']['name']}.yaml"
        try:
            file.write_text(as_yaml(overlay), encoding="utf-8")
        except OSError as error:
            raise InputError(f"--write: {file} cannot be written: {error.strerror}.") from None
        say(f"Wrote {file}. To use it, set recipe.data to {folder}.")


def _show(result: Calibration) -> None:
    if result.runs:
        click.echo(f"Runs on {result.nodes} nodes: {', '.join(f'{run:g}' for run in result.runs)} GB/s")
        click.echo(f"Min {result.min:g}, median {result.median:g}, max {result.max:g}")
    if result.constraint:
        margin = f"{result.margin:.0%} below the slowest run, for pools of up to {result.nodes} nodes"
        click.echo(f'nccl-all-reduce-bw "{result.constraint}": {margin}')
    if result.simulated:
        click.echo("SIMULATED: no GPU was measured.")
