"""Find settings that were written where nothing would read them, and load a stack from its file."""

import difflib
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from gpuyard.project.files import Project
from gpuyard.stacks.config.loading import NAMESPACE, Problems, RawConfig, Stack, load
from gpuyard.stacks.config.paths import settings
from gpuyard.stacks.config.unquoted_values import retyped

# A project may well have `tags` or a `network` of its own.
_ONLY_OURS = ("pools", "recipe", "validation", "expiry", "allowRestart")


def misplaced(raw: RawConfig, project_name: str) -> Iterator[str]:
    """In a project of another name, `pulumi config set pools...` writes to that name's namespace."""
    for key in raw.values:
        namespace, _, name = key.partition(":")
        is_own = namespace == project_name
        is_similar = namespace != NAMESPACE and difflib.get_close_matches(namespace.lower(), [NAMESPACE], cutoff=0.8)
        looks_ours = is_similar and any(item.path.partition(".")[0] == name for item in settings())
        if namespace != NAMESPACE and (name in _ONLY_OURS if is_own else looks_ours):
            yield f"{key}: gpuyard does not read this. Write {NAMESPACE}:{name}."


def load_file(project: Project, name: str) -> Stack:
    """Load a stack from its file without Pulumi. Secrets cannot be decrypted, so they are masked."""
    raw = RawConfig(_masked(project.stack_config(name)))
    Problems([*misplaced(raw, project.settings.get("name", NAMESPACE)), *retyped(project, name)]).raise_any()
    return load(name, raw, project.root, datetime.now(UTC))


def _masked(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_masked, value))
    if not isinstance(value, dict):
        return value
    return "[secret]" if list(value) == ["secure"] else {key: _masked(item) for key, item in value.items()}
