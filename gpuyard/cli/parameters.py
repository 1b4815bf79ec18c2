"""Parameters that several commands take."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import click

from gpuyard.stacks.config.fields import seconds, short_name

stack_option = click.option(
    "--stack", "-s", envvar="GPUYARD_STACK", metavar="STACK", help="By default, the one that Pulumi has selected."
)


class Checked(click.ParamType):
    """A parameter that is parsed by `rule`. Like a stack file's validators, it raises ValueError with the remedy."""

    def __init__(self, name: str, rule: Callable[[str], object]) -> None:
        self.name, self._rule = name, rule

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._rule(str(value).strip())
        except ValueError as error:
            self.fail(f"{value!r} is refused. {error}", param, ctx)


SECONDS = Checked("duration", lambda text: seconds(text.lower()))
SHORT_NAME = Checked("name", short_name)


def count_type(step: int, limit: int) -> Checked:
    """A whole number such as 8192, 128k or 1.5t, where `step` says whether k is 1000 or 1024."""

    def parse(typed: str) -> int:
        text = re.sub(r"[_,](?=[0-9]{3})", "", typed.lower())
        if match := re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]{1,9})?(?:e[0-9]{1,2})?) ?([kmbt]?)", text):
            count = Decimal(match[1]) * step ** ["", "k", "m", "b", "t"].index(match[2])
            if 1 <= count <= limit and count == int(count):
                return int(count)
        raise ValueError(f"Give a whole number from 1 to {limit:,}, such as 8192 or 8k.")

    return Checked("count", parse)
