"""Derive something from a pool and its mounts, which are not known until the storage exists."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import pulumi

from gpuyard.fabric.mounts import Mount
from gpuyard.fabric.pool_shape import PoolShape

Shape = TypeVar("Shape", bound=PoolShape)
Result = TypeVar("Result")
Mounts = Sequence[pulumi.Input[Mount]]


def with_mounts(spec: Shape, mounts: Mounts | None, derive: Callable[[Shape], Result]) -> pulumi.Input[Result]:
    if not mounts:
        return derive(spec)
    return pulumi.Output.all(*mounts).apply(
        lambda known: derive(spec.model_copy(update={"mounts": [*spec.mounts, *known]}))
    )
