"""Find settings that YAML turns into something else, such as a tag of 0123, which Pulumi hands over as 83.

The program gets its config already typed, so only the stack file still shows what was meant.
"""

import re
from collections.abc import Iterator
from datetime import date, datetime
from typing import Any, get_args, get_origin

import yaml
from pydantic import BaseModel
from yaml.constructor import SafeConstructor

from gpuyard.project.files import Project
from gpuyard.stacks.config.loading import NAMESPACE, Problems
from gpuyard.stacks.config.paths import bare_type, config_model
from gpuyard.support.files import read_text
from gpuyard.support.trees import lookup
from gpuyard.support.yaml_limits import LOADER
from gpuyard.support.yaml_reader import plain_scalar

# What Go's YAML takes for a time. With a T it needs a zone, and with a space it must have none.
_CLOCK = r"\d\d?:\d\d?:\d\d?(?:\.\d+)?"
_TIMESTAMP = re.compile(rf"(\d{{4}})-(\d\d?)-(\d\d?)(?:[Tt]{_CLOCK}(?P<zone>Z|[-+]\d\d:\d\d)| +{_CLOCK})?")


class _Untyped(LOADER):
    """Leaves a scalar that has no tag of its own without one."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        return "tag:yaml.org,2002:merge" if value == "<<" else ""


def refuse_retyped(project: Project, stack: str) -> None:
    """Call this before any `pulumi config set`, which writes the whole file back with the misread values."""
    Problems(list(retyped(project, stack))).raise_any()


def retyped(project: Project, stack: str) -> Iterator[str]:
    """One problem for each value that YAML misreads. Raises if `Project.stack_config` refuses the file."""
    model = config_model(lookup(project.stack_config(stack), f"{NAMESPACE}:recipe.service"))
    file, own = project.stack_file(stack), project.settings.get("name")
    document = next(yaml.compose_all(read_text(file, file.name), _Untyped), None)
    configs = [value for key, value in _entries(document) if key.value == "config"]
    for key, value in (entry for config in configs for entry in _entries(config)):
        namespace, _, name = key.value.rpartition(":")
        if (namespace or own) == NAMESPACE:
            for path, node, problem in _problems(value, _field(model, name), name):
                yield f"{path}: {problem} ({file.name}:{node.start_mark.line + 1})"


def _problems(node: Any, kind: Any, path: str) -> Iterator[tuple[str, Any, str]]:
    kind = bare_type(kind)
    if isinstance(node, yaml.ScalarNode):
        if not (node.style or node.tag.endswith(":str")) and (problem := _misreading(node.value, kind)):
            yield path, node, problem
    elif get_origin(kind) is list and isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield from _problems(item, get_args(kind)[0], f"{path}[{index}]")
    elif get_origin(kind) is dict:
        for key, value in _entries(node):
            yield from _problems(key, str, f"{path}.{key.value}")
            yield from _problems(value, get_args(kind)[1], f"{path}.{key.value}")
    elif isinstance(kind, type) and issubclass(kind, BaseModel):
        for key, value in _entries(node):
            yield from _problems(value, _field(kind, key.value), f"{path}.{key.value}")


def _field(section: type[BaseModel], name: str) -> Any:
    return next((info.annotation for info in section.model_fields.values() if info.alias == name), None)


def _entries(node: Any) -> Iterator[tuple[Any, Any]]:
    """The key and value nodes of a YAML mapping, including the entries that `<<` merges in."""
    if not isinstance(node, yaml.MappingNode):
        return
    SafeConstructor().flatten_mapping(node)
    yield from {key.value: (key, value) for key, value in node.value}.values()


def _misreading(text: str, kind: Any) -> str | None:
    value, moment = plain_scalar(text), _timestamp(text)
    if kind is str and moment:
        return f'YAML reads {text} as a time, and rewrites it. Write it in quotes: "{text}".'
    if kind is str and isinstance(value, int | float):
        read = str(value).lower().removesuffix(".0")
        return None if read == text else f'YAML reads {text} as {read}. Write it in quotes: "{text}".'
    if kind in (int, float) and re.fullmatch(r"0[0-7]+", text) and value != int(text):
        return f"YAML reads {text} as the octal number {value}. Leave out the leading zero."
    if kind is datetime and moment and not moment["zone"]:
        return f"{text} has no zone. Give a date and time with one, such as 2027-01-31T18:00:00Z."
    return None


def _timestamp(text: str) -> re.Match[str] | None:
    match = _TIMESTAMP.fullmatch(text)
    try:
        return match if match and date(*map(int, match.groups()[:3])) else None
    except ValueError:
        return None
