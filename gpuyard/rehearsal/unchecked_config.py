"""Read a stack's config before anything has checked it."""

from typing import Any

from gpuyard.support.trees import lookup


def given(config: dict[str, Any], path: str, kind: type) -> Any:
    """A value of the wrong type reads as empty. The program later refuses that value, with a better message."""
    value = lookup(config, f"gpuyard:{path}")
    return value if isinstance(value, kind) else kind()


def given_pools(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {name: pool for name, pool in given(config, "pools", dict).items() if isinstance(pool, dict)}
