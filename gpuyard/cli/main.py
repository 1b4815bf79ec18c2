"""The entry point. A command's module is imported only when it is asked for."""

import atexit
import gc
import importlib
import os
import sys
from typing import Any

import click

from gpuyard import __version__
from gpuyard.errors import GpuyardError, InputError

# Python's last search for garbage, as it exits, is a tenth of a short command's time.
atexit.register(gc.freeze)

_RECIPE_COMMANDS = ("recipe", "explain", "bom", "lint")
_BY_READER = {
    "Build a cluster": ("init", "rehearse", "doctor", "testbed"),
    "Run it": ("status", "validate", "repair", "watch", "roll", "calibrate", "compare"),
    "Use it": ("submit", "queue", "plan"),
    "Extend it": (*_RECIPE_COMMANDS, "export"),
    "Read files from any cluster": ("nccl", "gpu", "topology"),
}
_MODULES = {name: "recipes" if name in _RECIPE_COMMANDS else name for names in _BY_READER.values() for name in names}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _MODULES.get(cmd_name)
        return getattr(importlib.import_module(f"gpuyard.cli.{module}"), cmd_name) if module else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for reader, names in _BY_READER.items():
            commands = {name: command for name in names if (command := self.get_command(ctx, name))}
            with formatter.section(reader):
                formatter.write_dl([(name.ljust(width), own.get_short_help_str(200)) for name, own in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        if os.environ.get("NO_COLOR"):
            ctx.color = False
        try:
            return super().invoke(ctx)
        except GpuyardError as error:
            for problem in error.problems if isinstance(error, InputError) else [str(error)]:
                click.echo(f"error: {problem}", err=True)
            ctx.exit(2 if isinstance(error, InputError) else 1)
        except MemoryError:
            click.echo("error: out of memory. Give a smaller input, or run this with more memory.", err=True)
            ctx.exit(1)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(141)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="gpuyard")
def main() -> None:
    """GPU clusters on Pulumi that come up only when their fabric measures healthy.

    Exit codes: 0 good; 1 a failure or finding; 2 bad input; 3 a verdict of pending, busy or skipped.
    """
