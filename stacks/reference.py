"""Every config setting, read from the model. The reference page is made from this."""

import json
from collections.abc import Iterator
from typing import NamedTuple, get_args

from pydantic import BaseModel

from gpuyard.stacks.config import StackConfig


class Setting(NamedTuple):
    path: str
    default: str
    effect: str
    description: str


def settings(model: type[BaseModel] = StackConfig, prefix: str = "") -> Iterator[Setting]:
    for info in model.model_fields.values():
        path = f"{prefix}{info.alias}"
        if isinstance(info.json_schema_extra, dict):
            default = "required" if info.is_required() else "" if info.default is None else json.dumps(info.default)
            yield Setting(path, default, str(info.json_schema_extra["effect"]), info.description or "")
        elif isinstance(info.annotation, type) and issubclass(info.annotation, BaseModel):
            yield from settings(info.annotation, f"{path}.")
        else:
            yield from settings(get_args(info.annotation)[-1], f"{path}.<name>.")
