"""The settings that only the neocloud has."""

from typing import Literal

from gpuyard import PoolConfig, StackConfig, setting


class NeocloudPool(PoolConfig):
    tier: Literal["standard", "priority"] = setting("harmless", "How soon a failed node is replaced.", "standard")


class NeocloudConfig(StackConfig):
    pools: dict[str, NeocloudPool]
