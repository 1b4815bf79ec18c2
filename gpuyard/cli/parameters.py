"""Parameters that several commands take."""

from typing import Any

import click

from gpuyard.stacks.fields import seconds

stack_option = click.option(
    "--stack", "-s", envvar="GPUYARD_STACK", metavar="STACK", help="By default, the one that Pulumi has selected."
)


class Duration(click.ParamType):
    """To seconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return seconds(str(value).strip().lower())
        except ValueError as error:
            self.fail(f"{value!r} is refused. {error}", param, ctx)
