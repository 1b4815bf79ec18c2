"""Check Pulumi inputs against botocore's API models, with the enums, limits and patterns that botocore itself skips."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import botocore.loaders
import botocore.model
from pulumi.runtime.rpc import UNKNOWN

from gpuyard.rehearsal.aws.kinds import ResourceKind

_TYPES = {"string": str, "timestamp": str, "integer": int, "long": int, "list": list, "structure": dict, "map": dict}


@cache
def service_model(service: str) -> Any:
    return botocore.model.ServiceModel(botocore.loaders.Loader().load_service_model(service, "service-2"), service)


def model_problems(kind: ResourceKind, inputs: dict[str, Any]) -> list[str]:
    shape = service_model(kind.service).shape_for(kind.shape)
    # EC2 takes tags in another part of the request.
    own = {
        key: value
        for key, value in kind.request(inputs).items()
        if key != "region" and (key, kind.service) != ("tags", "ec2")
    }
    return list(_problems(own, shape, kind, "input"))


def _problems(value: Any, shape: Any, kind: ResourceKind, path: str) -> Iterator[str]:
    if value == UNKNOWN:
        return
    if shape.type_name == "list" and isinstance(value, dict) and path.endswith(".tags"):
        value = [{"key": key, "value": item} for key, item in value.items()]
    elif shape.type_name == "list" and isinstance(value, dict):
        value = [value]  # The provider unwraps a list that can contain only one item.
    if shape.type_name == "boolean":
        if value not in (True, False, "true", "false"):
            yield f"{path} must be a boolean"
    elif not isinstance(value, _TYPES.get(shape.type_name, object)):
        yield f"{path} must be of type {shape.type_name}"
    elif shape.type_name == "structure":
        yield from _members(value, shape, kind, path)
    else:
        yield from _limits(value, shape, path)
        if shape.type_name == "list":
            for index, item in enumerate(value):
                yield from _problems(item, shape.member, kind, f"{path}[{index}]")
        elif shape.type_name == "map":
            for key, item in value.items():
                yield from _problems(key, shape.key, kind, f"a key of {path}")
                yield from _problems(item, shape.value, kind, f"{path}.{key}")


def _members(value: dict[str, Any], shape: Any, kind: ResourceKind, path: str) -> Iterator[str]:
    members = {name.lower(): member for name, member in shape.members.items()}
    given = set()
    for key, item in value.items():
        name = (key if key.lower() in members else kind.renames.get(key, key)).lower()
        given.add(name)
        if name in members:
            yield from _problems(item, members[name], kind, f"{path}.{key}")
        elif name:
            yield f"{path}.{key} is not part of AWS's {shape.name}"
    yield from (f"{path} lacks {name}" for name in shape.required_members if name.lower() not in given)


def _limits(value: Any, shape: Any, path: str) -> Iterator[str]:
    limits = shape.metadata
    if "enum" in limits and value not in limits["enum"]:
        yield f"{path} is {value!r}, and AWS takes {', '.join(limits['enum'][:12])}"
    size = value if isinstance(value, int | float) else len(value)
    if not limits.get("min", size) <= size <= limits.get("max", size):
        yield f"{path} is outside AWS's limits of {limits.get('min', 0)} to {limits.get('max', 'any')}"
    with suppress(re.error):  # A few patterns use syntax that Python lacks.
        if "pattern" in limits and not re.fullmatch(limits["pattern"], str(value)):
            yield f"{path} is {value!r}, which does not match {limits['pattern']}"
