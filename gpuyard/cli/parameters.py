"""Parameters that several commands take."""

import re
from decimal import Decimal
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


class Count(click.ParamType):
    """A whole number such as 8192, 128k or 1.5t, where `step` says whether k is 1000 or 1024."""

    name = "count"

    def __init__(self, step: int, limit: int) -> None:
        self._step, self._limit = step, limit

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        text = re.sub(r"[_,](?=[0-9]{3})", "", str(value).strip().lower())
        if match := re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,9})?(?:e[0-9]{1,2})?) ?([kmbt]?)", text):
            count = Decimal(match[1]) * self._step ** ["", "k", "m", "b", "t"].index(match[2])
            if 1 <= count <= self._limit and count == int(count):
                return int(count)
        self.fail(
            f"{value!r} is refused. Give a whole number from 1 to {self._limit:,}, such as 8192 or 8k.", param, ctx
        )
