"""GPU clusters on Pulumi that come up only when their fabric measures healthy."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from gpuyard.components.aws.gpu_pool import Capacity, GpuPool
    from gpuyard.components.kubernetes.gate import Gate
    from gpuyard.components.kubernetes.platform import Platform
    from gpuyard.components.remembered import Choice, Remembered
    from gpuyard.errors import InputError
    from gpuyard.hardware import INSTANCE_TYPES
    from gpuyard.recipes.catalog import Catalog
    from gpuyard.recipes.preconditions import Fact
    from gpuyard.recipes.resolver import resolve
    from gpuyard.stacks.cloud import Cloud, ClusterHandle, PoolHandle, PoolPlan
    from gpuyard.stacks.loading import Stack
    from gpuyard.stacks.program import run
    from gpuyard.validation.fabric import PROFILES, FabricProfile
    from gpuyard.validation.kubeconfig import load_kubeconfig
    from gpuyard.validation.spec import GateSpec, Published, Threshold
    from gpuyard.validation.verdict import Verdict

__all__ = [
    "INSTANCE_TYPES", "PROFILES", "Capacity", "Catalog", "Choice", "Cloud", "ClusterHandle", "FabricProfile", "Fact",
    "Gate", "GateSpec", "GpuPool", "InputError", "Platform", "PoolHandle", "PoolPlan", "Published", "Remembered",
    "Stack", "Threshold", "Verdict", "load_kubeconfig", "resolve", "run",
]  # fmt: skip

_HOMES = {
    "components.aws.gpu_pool": "Capacity GpuPool",
    "components.kubernetes.gate": "Gate",
    "components.kubernetes.platform": "Platform",
    "components.remembered": "Choice Remembered",
    "errors": "InputError",
    "hardware": "INSTANCE_TYPES",
    "recipes.catalog": "Catalog",
    "recipes.preconditions": "Fact",
    "recipes.resolver": "resolve",
    "stacks.cloud": "Cloud ClusterHandle PoolHandle PoolPlan",
    "stacks.loading": "Stack",
    "stacks.program": "run",
    "validation.fabric": "PROFILES FabricProfile",
    "validation.kubeconfig": "load_kubeconfig",
    "validation.spec": "GateSpec Published Threshold",
    "validation.verdict": "Verdict",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `gpuyard recipe` never loads Pulumi."""
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"gpuyard.{module}"), name)
    raise AttributeError(f"module 'gpuyard' has no attribute {name!r}")
