"""gpuyard rehearse."""

import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
from rich.console import Console
from rich.text import Text

from gpuyard.cli.output import config_settings, format_option, print_json, say, unwind_on_termination
from gpuyard.cli.verdicts import OutputFile, ResultConsole, file_options, write_files
from gpuyard.errors import InputError
from gpuyard.project.files import Project
from gpuyard.project.scaffold import scaffold
from gpuyard.rehearsal.faults import NAMES, Fault
from gpuyard.stacks.config.unquoted_values import refuse_retyped
from gpuyard.support.processes import shell_status
from gpuyard.validation.reports import terminal
from gpuyard.validation.reports.text import printable

if TYPE_CHECKING:
    from gpuyard.rehearsal.bench import Bench
    from gpuyard.rehearsal.scenario import RehearsalResult

_SAYS_NO_CAUSE = re.compile(r"(update|preview) failed|an unhandled error occurred: program exited with [^\n]*", re.I)


@click.command()
@click.argument("stack")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@click.option("--set", "settings", multiple=True, metavar="PATH=VALUE", help="As `pulumi config set --path`.")
@click.option("--fault", "faults", multiple=True, metavar="NAME[=NODE_INDEX]", help=f"One of: {', '.join(NAMES)}.")
@click.option("--export", type=OutputFile(), help="Save the stack's state, secrets shown, after the first up.")
@format_option("table", "json")
@file_options
def rehearse(
    stack: str,
    command: tuple[str, ...],
    settings: tuple[str, ...],
    faults: tuple[str, ...],
    export: Path | None,
    output_format: str,
    **files: Path | None,
) -> None:
    """Run a stack with no cloud account: preview, up, a second up, destroy.

    Pulumi and Kubernetes are real; the cloud, the nodes and every bandwidth figure are simulated. After `--`,
    COMMAND runs in the scratch project in place of those steps.

    \b
    gpuyard rehearse eks-b200-training --set pools.gpu.nodes=4 --fault slow-node=2
    gpuyard rehearse eks-b200-training -- pulumi up -s eks-b200-training
    """
    planted, assigned = [Fault.parse(text) for text in faults], config_settings(settings)
    if command and (output_format == "json" or any(files.values())):
        raise InputError("With a COMMAND, the output is that command's own. Leave out --format, --junit and --html.")
    # gRPC's fork handlers are for children that use gRPC. Our child processes all exec at once.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    try:
        from gpuyard.rehearsal import scenario
        from gpuyard.rehearsal.bench import bench as start_bench
    except ModuleNotFoundError as error:
        raise InputError(f"The rehearsal needs {error.name}. Install gpuyard with its `rehearse` extra.") from None

    unwind_on_termination()
    with (
        _project_of(stack) as project,
        start_bench(project, stack, planted, [f"{path}={value}" for path, value in assigned.items()], say) as bench,
    ):
        if command:
            status = _run(bench, command)
            if export:
                scenario.export_state(bench, export)
            sys.exit(status)
        outcome = scenario.rehearse(bench, _watch, export)
    # The log files were deleted with the scratch project.
    outcome.verdicts = {pool: verdict.replacing(logs=None) for pool, verdict in outcome.verdicts.items()}
    _show(outcome, output_format)
    if outcome.verdicts:
        write_files(list(outcome.verdicts.values()), **files)
    sys.exit(outcome.exit_code)


@contextmanager
def _project_of(stack: str) -> Iterator[Project]:
    """Outside a Pulumi project, a shipped stack is rehearsed."""
    with tempfile.TemporaryDirectory(prefix="gpuyard-") as folder:
        project = Project.find(Path()) or scaffold(Path(folder), stack)
        refuse_retyped(project, stack)
        yield project


def _run(bench: "Bench", command: tuple[str, ...]) -> int:
    say("Rehearsal: the cloud, the nodes and every bandwidth figure are simulated.")
    if sys.stdin.isatty():
        # Ctrl-C reaches the command from the terminal, and it may need the servers in order to stop cleanly.
        signal.signal(signal.SIGINT, lambda *_: None)
    try:
        with bench.start(command) as process:
            status = process.wait()
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{command[0]} cannot be run: {error.strerror}.") from None
    return shell_status(status)


@contextmanager
def _watch(name: str) -> Iterator[Callable[[str], None]]:
    console, started = Console(stderr=True), time.monotonic()
    if not console.is_terminal:
        say(f"{name} ...")
    with console.status(name) as status:

        def on_line(line: str) -> None:
            if event := re.match(r"[-+~]+\s+\S+:(\w+) (\S+) (\w+)", line):
                status.update(Text(f"{name}: {event[3]} {event[1]} {event[2]}"))

        yield on_line
    say(f"{name} took {time.monotonic() - started:.0f} s")


def _show(outcome: "RehearsalResult", output_format: str) -> None:
    explained = output_format == "table" and any(item.measured_at for item in outcome.verdicts.values())
    for name, step in outcome.steps.items():
        errors = [error for error in step.errors if not _SAYS_NO_CAUSE.fullmatch(error)]
        for error in [] if step.ok else errors or [step.output[-3000:]]:
            if not (explained and step.stop == "gate" and error in step.program_errors):
                say(printable(f"error: {name}: {error}"))
    if output_format == "json":
        print_json(outcome.as_json())
        return
    console = ResultConsole()
    console.print()
    for name, step in outcome.steps.items():
        state = Text("ok    ", "green") if step.ok else Text("failed", "red")
        console.print(Text(f"{name:<9}"), state, f"{step.changes} changes")
    if "destroy" in outcome.steps:
        console.print(Text(f"Left behind: {', '.join(outcome.left_behind) or 'nothing'}"), "", sep="\n")
    for kept in outcome.retained:
        console.print(Text(f"Kept on purpose: {kept}"))
    for verdict in outcome.verdicts.values():
        terminal.show(verdict, console)
    if outcome.cost_per_hour is not None:
        console.print(
            f"For real, this stack costs about ${outcome.cost_per_hour:,.2f} an hour at on-demand list prices."
        )
