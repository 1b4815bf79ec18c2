"""Print verdicts in the format that was asked for, and write report files."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import click
from rich.console import Console

from gpuyard.cli.output import format_option, options, print_json
from gpuyard.errors import InputError
from gpuyard.validation.model.verdict import Verdict, worst
from gpuyard.validation.reports import terminal
from gpuyard.validation.reports.junit import as_junit
from gpuyard.validation.reports.page import as_html

Repairs = Mapping[str, str] | None
"""The `gpuyard repair` command of each pool that has one."""


class ResultConsole(Console):
    def __init__(self) -> None:
        super().__init__(highlight=False, width=None if sys.stdout.isatty() else 200)

    def on_broken_pipe(self) -> None:
        """By default rich exits with status 1, which here would mean that the pool failed."""
        self.quiet = True
        raise BrokenPipeError


class OutputFile(click.Path):
    """An output path that is checked before the work starts, so that a typing slip cannot cost a measurement."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, writable=True, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            if not Path(value).exists() and not Path(value).parent.is_dir():
                self.fail(f"the folder {Path(value).parent} does not exist.", param, ctx)
        except OSError as error:
            self.fail(f"{value} cannot be written: {error.strerror}.", param, ctx)
        return super().convert(value, param, ctx)


file_options = options(
    click.option("--junit", type=OutputFile(), help="Also write JUnit XML to this file."),
    click.option("--html", type=OutputFile(), help="Also write an HTML page to this file."),
)
report_options = options(format_option("table", "json", "junit", "html"), file_options)


def _render(kind: str, verdicts: list[Verdict], repairs: Repairs) -> str:
    return as_html(verdicts, repairs) if kind == "html" else as_junit(verdicts)


def write_files(verdicts: list[Verdict], repairs: Repairs = None, /, **files: Path | None) -> None:
    for kind, path in files.items():
        if path:
            try:
                path.write_text(_render(kind, verdicts, repairs), encoding="utf-8")
            except OSError as error:
                raise InputError(f"--{kind}: {path} cannot be written: {error.strerror}.") from None


def report(
    verdicts: list[Verdict], document: object, repairs: Repairs = None, /, *, output_format: str, **files: Path | None
) -> NoReturn:
    """Print the verdicts and write the report files, then exit with the worst verdict's code."""
    if output_format == "json":
        print_json(document)
    elif output_format in ("junit", "html"):
        click.echo(_render(output_format, verdicts, repairs), nl=False)
    else:
        for verdict in verdicts:
            terminal.show(verdict, ResultConsole(), (repairs or {}).get(verdict.pool or "", ""))
    write_files(verdicts, repairs, **files)
    sys.exit(worst(verdicts).exit_code)
