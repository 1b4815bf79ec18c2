"""The config model as a list of paths: every setting there is, and those that a stack gives."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel

from gpuyard.clouds.registry import BUILT_IN, find_definition
from gpuyard.stacks.config.model import StackConfig


class Setting(NamedTuple):
    path: str
    default: str
    effect: str
    description: str


def given_paths(section: BaseModel, prefix: str = "") -> Iterator[str]:
    """The settings that a config states, in the spelling of its stack file."""
    for name in sorted(section.model_fields_set):
        path, value = f"{prefix}{type(section).model_fields[name].alias}", getattr(section, name)
        if isinstance(value, BaseModel):
            yield from given_paths(value, f"{path}.")
        elif path in ("pools", "teams"):
            yield from (inner for key, own in value.items() for inner in given_paths(own, f"{path}.{key}."))
        elif value is not None:
            yield path


def is_under(path: str, patterns: Iterable[str]) -> bool:
    """Patterns are paths or their beginnings, with `<name>` for any pool or team."""
    pattern = "|".join(re.escape(item).replace("<name>", "[^.]+") for item in patterns)
    return bool(re.match(rf"({pattern})(\.|$)", path))


def given_under(config: StackConfig, patterns: Sequence[str]) -> list[str]:
    return [path for path in given_paths(config) if is_under(path, patterns)]


def config_model(service: object) -> type[StackConfig]:
    """The cloud's own config model if it has one, and otherwise StackConfig."""
    cloud = find_definition(service.strip().lower()) if isinstance(service, str) else None
    return cloud.load(cloud.config) if cloud and cloud.config else StackConfig


def bare_type(kind: Any) -> Any:
    """The type without its validators, and without `| None`."""
    while get_origin(kind) in (Annotated, Union, UnionType):
        kind = get_args(kind)[0]
    return kind


def settings(model: type[BaseModel] | None = None, prefix: str = "") -> Iterator[Setting]:
    """Every setting of a config model. By default, the settings of every built-in cloud."""
    if model is None:
        models = [config_model(service) for service in BUILT_IN]
        yield from {item.path: item for own in models for item in settings(own)}.values()
        return
    for info in model.model_fields.values():
        path = f"{prefix}{info.alias}"
        if isinstance(info.json_schema_extra, dict) and "effect" in info.json_schema_extra:
            default = "required" if info.is_required() else "" if info.default is None else json.dumps(info.default)
            yield Setting(path, default, str(info.json_schema_extra["effect"]), info.description or "")
        elif isinstance(info.annotation, type) and issubclass(info.annotation, BaseModel):
            yield from settings(info.annotation, f"{path}.")
        else:
            yield from settings(bare_type(get_args(info.annotation)[-1]), f"{path}.<name>.")
