"""A Pulumi project on disk, and its stack files."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuyard.errors import InputError, suggest
from gpuyard.support.trees import plain
from gpuyard.support.yaml_reader import read_mapping


class UnreadSettings(InputError):
    """A stack file has settings outside `config:`, which Pulumi would silently ignore."""


@dataclass(frozen=True)
class Project:
    root: Path

    @classmethod
    def find(cls, start: Path) -> "Project | None":
        """The project that `pulumi` would use from this folder."""
        folders = [start.resolve(), *start.resolve().parents]
        return next((cls(folder) for folder in folders if (folder / "Pulumi.yaml").is_file()), None)

    @classmethod
    def require(cls, start: Path) -> "Project":
        project = cls.find(start)
        if project is None:
            raise InputError(f"There is no Pulumi.yaml in {start.resolve()} or above. Run this inside the project.")
        return project

    @property
    def settings(self) -> dict[str, Any]:
        return plain(read_mapping(self.root / "Pulumi.yaml", "Pulumi.yaml"))

    @property
    def stack_folder(self) -> Path:
        return self.root / str(self.settings.get("stackConfigDir") or ".")

    def stack_file(self, stack: str) -> Path:
        """`stack` may be qualified, as in org/project/stack."""
        found = self.stack_folder.glob("Pulumi.*.yaml") if os.path.isdir(self.stack_folder) else ()
        files = {path.name[len("Pulumi.") : -len(".yaml")]: path for path in found}
        name = stack.rpartition("/")[2]
        if name not in files:
            raise InputError(f"There is no stack file for {name!r}. {suggest(name, files)}")
        return files[name]

    def stack_config(self, stack: str) -> dict[str, Any]:
        """The stack's settings, by `namespace:key`. Secrets stay encrypted."""
        path = self.stack_file(stack)
        document = read_mapping(path, path.name)
        if stray := [key for key in document if ":" in key]:
            remedy = "is outside `config:`, where Pulumi ignores it. Indent it under that key."
            raise UnreadSettings(*(f"{document.where(key)}: {key} {remedy}" for key in stray))
        config = document.get("config") or {}
        if not isinstance(config, dict):
            raise InputError(f"{document.where('config')}: config must be a mapping.")
        namespace = self.settings.get("name")
        return {key if ":" in key else f"{namespace}:{key}": plain(value) for key, value in config.items()}
