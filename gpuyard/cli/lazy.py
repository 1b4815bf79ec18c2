"""A group of commands that imports a command's module only when that command is needed."""

import importlib
from typing import Any

import click


class LazyGroup(click.Group):
    def __init__(self, *arguments: Any, modules: dict[str, str], **settings: Any) -> None:
        """`modules` gives each command's module in this package, in the order of --help."""
        super().__init__(*arguments, **settings)
        self.modules = modules

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.modules:
            return None
        return getattr(importlib.import_module(f"gpuyard.cli.{self.modules[cmd_name]}"), cmd_name)
