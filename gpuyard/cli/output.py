"""What the commands share: results on stdout, everything else on stderr."""

import json
import re
import signal
from collections.abc import Callable, Iterable
from typing import TypeVar

import click
import yaml

from gpuyard.support.yaml_reader import plain_scalar

Command = TypeVar("Command", bound=Callable[..., object])


def format_option(*formats: str) -> Callable[[Command], Command]:
    """The --format option. The first format is the default."""
    choice = click.Choice(formats, case_sensitive=False)
    return click.option("--format", "output_format", type=choice, default=formats[0], show_default=True)


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


class _Dumper(yaml.SafeDumper):
    """Also quotes text such as 1e3, which PyYAML would leave bare and Go would read as a number."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        misread = plain_scalar(data) != data or data.lower() in ("y", "n")
        return self.represent_scalar("tag:yaml.org,2002:str", data, "'" if misread else None)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**31)


def say(message: str) -> None:
    click.echo(message, err=True)


def warn(*warnings: str) -> None:
    for warning in warnings:
        say(f"warning: {warning}")


def pairs(flag: str, entries: Iterable[str]) -> dict[str, str]:
    result = {}
    for entry in entries:
        key, equals, value = entry.partition("=")
        if not (key.strip() and equals):
            raise click.BadParameter(f"{entry!r} is not KEY=VALUE.", param_hint=flag)
        result[key.strip()] = value
    return result


def config_settings(entries: Iterable[str]) -> dict[str, str]:
    """`--set PATH=VALUE` by full config path. Without a namespace, a path is gpuyard's."""
    settings = pairs("--set", entries)
    for path, value in settings.items():
        if re.fullmatch(r"\+[0-9]{1,18}|-0[0-9]{0,18}", value):
            remedy = "Give that, or write the value in the stack file, in quotes."
            raise click.BadParameter(
                f"{path}: Pulumi would store {value} as {int(value)}. {remedy}", param_hint="--set"
            )
    return {
        path if ":" in re.split(r"[.\[]", path)[0] else f"gpuyard:{path}": value for path, value in settings.items()
    }


def unwind_on_termination() -> None:
    """Make a cancelled CI job or a closed terminal clean up as Ctrl-C does."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
