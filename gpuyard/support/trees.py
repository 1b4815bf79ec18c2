"""Merge and walk free-form values, keeping where each one was set."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpuyard.support.yaml_reader import YamlMap


def merged(lower: Mapping[str, Any], upper: Mapping[str, Any], origin: str = "") -> YamlMap:
    """Maps merge; lists, scalars and null replace. Null stays, since Helm reads it as "drop the default"."""
    result = YamlMap(getattr(upper, "origin", "") or origin)
    result.update(lower)
    result.origins.update(getattr(lower, "origins", {}))
    for key, value in upper.items():
        if isinstance(value, dict):
            below = result.get(key)
            value = merged(below if isinstance(below, dict) else {}, value, origin)
        result[key] = value
        result.origins[key] = upper.where(key) if isinstance(upper, YamlMap) else origin
    return result


def extended(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """A plain copy of both, merged. Unlike in `merged`, lists join."""
    result = plain(dict(lower))
    for key, value in plain(dict(upper)).items():
        below = result.get(key)
        if isinstance(value, dict) and isinstance(below, dict):
            value = extended(below, value)
        result[key] = below + value if isinstance(value, list) and isinstance(below, list) else value
    return result


def nested(path: str, value: Any) -> dict[str, Any]:
    head, _, rest = path.partition(".")
    return {head: nested(rest, value) if rest else value}


def lookup(tree: Any, path: str, default: Any = None) -> Any:
    for key in path.split("."):
        if not isinstance(tree, dict) or key not in tree:
            return default
        tree = tree[key]
    return tree


def leaves(tree: YamlMap, path: Sequence[str] = ()) -> Iterator[tuple[str, Any, str]]:
    """The dotted path, value and origin of each leaf. Lists and empty maps count as leaves."""
    for key, value in tree.items():
        if isinstance(value, YamlMap) and value:
            yield from leaves(value, (*path, key))
        else:
            yield ".".join((*path, key)), value, tree.where(key)


def plain(value: Any) -> Any:
    """A deep copy in built-in types, safe to hand to a caller or a serialiser."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value
