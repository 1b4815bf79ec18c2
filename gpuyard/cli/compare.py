"""gpuyard compare."""

import json
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from gpuyard.cli.output import format_option, print_json
from gpuyard.errors import InputError, suggest
from gpuyard.support.files import read_text
from gpuyard.validation.calibration.threshold import MIN_RUNS, Calibration, calibration_of, comparison
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.reports.text import printable

_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command()
@click.argument("first", metavar="A.json", type=_FILE)
@click.argument("second", metavar="B.json", type=_FILE)
@click.option("--pool", help="The pool to compare, if a file has several. By default, the worst.")
@format_option("table", "json")
def compare(first: Path, second: Path, pool: str | None, output_format: str) -> None:
    """Say how two calibrations or verdicts differ in their setup, and whether their bandwidth really differs.

    \b
    gpuyard compare with.json without.json
    """
    result = comparison(_read(first, pool), _read(second, pool))
    if output_format == "json":
        print_json(result)
        return
    lines = [
        f"{key.replace('_', ' ')}: {_text(one)} -> {_text(other)}" for key, (one, other) in result["setup"].items()
    ]
    lines = lines or ["The setup is the same."]
    lines.append(f"Bandwidth: {' -> '.join(map(_text, result['busbw']))} GB/s")
    if result["differs"] is None:
        lines.append(f"Too few runs to tell a difference from noise. Calibrate each side, with {MIN_RUNS} or more.")
    else:
        lines.append(
            f"That is {'more than' if result['differs'] else 'within'} the runs' own spread of {result['spread']:g}."
        )
    click.echo(printable("\n".join(lines + ["SIMULATED: no GPU was measured."] * result["simulated"])))


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key}={_text(item)}" for key, item in value.items())
    return "none" if value is None else str(value)


def _read(file: Path, pool: str | None) -> Calibration:
    try:
        document = json.loads(read_text(file, str(file)))
        # The JSON of `testbed up`, `repair` and `rehearse` stores its verdict under this key.
        document = document.get("validation") or document
        if pool and "pools" in document:
            if pool not in document["pools"]:
                raise InputError(f"--pool: {file} has no pool {pool!r}. {suggest(pool, document['pools'])}")
            document = document["pools"][pool]
        if "runs" in document:
            return Calibration.model_validate(document)
        return calibration_of([Verdict.model_validate(document)])
    except (ValidationError, ValueError, AttributeError, TypeError, RecursionError):
        raise InputError(f"{file}: it is not the --format json of `calibrate`, `validate` or `status`.") from None
