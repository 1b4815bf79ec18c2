"""GPU clusters on Pulumi that come up only when their fabric measures healthy."""

import importlib
from typing import TYPE_CHECKING, Any

from gpuyard import moved

__version__ = "0.2.0"
moved.install()

if TYPE_CHECKING:
    from gpuyard.cloud_definition import CloudDefinition
    from gpuyard.clouds import INSTANCE_TYPES, PROFILES
    from gpuyard.components.aws.cluster import Cluster
    from gpuyard.components.aws.cluster import ClusterArgs as ClusterArgs
    from gpuyard.components.aws.gpu_pool import Capacity, GpuPool
    from gpuyard.components.aws.gpu_pool import GpuPoolArgs as GpuPoolArgs
    from gpuyard.components.aws.network import Network
    from gpuyard.components.aws.network import NetworkArgs as NetworkArgs
    from gpuyard.components.aws.remake import Attempt
    from gpuyard.components.aws.roles import RoleRules
    from gpuyard.components.kubernetes.gate import Gate
    from gpuyard.components.kubernetes.gate import GateArgs as GateArgs
    from gpuyard.components.kubernetes.platform import Platform
    from gpuyard.components.kubernetes.platform import PlatformArgs as PlatformArgs
    from gpuyard.components.remembered import Choice, Remembered
    from gpuyard.errors import InputError, Problem
    from gpuyard.fabric.pool_shape import PoolShape
    from gpuyard.fabric.profile import FabricProfile
    from gpuyard.hardware import InstanceType, Interface
    from gpuyard.kube.kubeconfig import load_kubeconfig
    from gpuyard.recipes.catalog import Catalog
    from gpuyard.recipes.installation import Step
    from gpuyard.recipes.preconditions import Fact
    from gpuyard.recipes.resolver import resolve
    from gpuyard.stacks.cloud import Cloud, ClusterHandle, PoolHandle, PoolPlan
    from gpuyard.stacks.config import PoolConfig, StackConfig, setting
    from gpuyard.stacks.instance_types import choose_instance_type
    from gpuyard.stacks.loading import Stack
    from gpuyard.stacks.preflight import Finding, Preflight
    from gpuyard.stacks.program import Built, run
    from gpuyard.stacks.sweeping import Sweeper, SweepReport, SweepScope
    from gpuyard.validation.spec import GateSpec, Hardware, Published, Threshold
    from gpuyard.validation.verdict import Verdict

__all__ = [
    "INSTANCE_TYPES", "PROFILES", "Attempt", "Built", "Capacity", "Catalog", "Choice", "Cloud", "CloudDefinition",
    "Cluster", "ClusterHandle", "FabricProfile", "Fact", "Finding", "Gate", "GateSpec", "GpuPool", "Hardware",
    "InputError", "InstanceType", "Interface", "Network", "Platform", "PoolConfig", "PoolHandle", "PoolPlan",
    "PoolShape", "Preflight", "Problem", "Published", "Remembered", "RoleRules", "Stack", "StackConfig", "Step",
    "SweepReport", "SweepScope", "Sweeper", "Threshold", "Verdict", "choose_instance_type", "load_kubeconfig",
    "resolve", "run", "setting",
]  # fmt: skip

_HOMES = {
    "cloud_definition": "CloudDefinition",
    "clouds": "INSTANCE_TYPES PROFILES",
    "components.aws.cluster": "Cluster ClusterArgs",
    "components.aws.gpu_pool": "Capacity GpuPool GpuPoolArgs",
    "components.aws.network": "Network NetworkArgs",
    "components.aws.remake": "Attempt",
    "components.aws.roles": "RoleRules",
    "components.kubernetes.gate": "Gate GateArgs",
    "components.kubernetes.platform": "Platform PlatformArgs",
    "components.remembered": "Choice Remembered",
    "errors": "InputError Problem",
    "fabric.pool_shape": "PoolShape",
    "fabric.profile": "FabricProfile",
    "hardware": "InstanceType Interface",
    "kube.kubeconfig": "load_kubeconfig",
    "recipes.catalog": "Catalog",
    "recipes.installation": "Step",
    "recipes.preconditions": "Fact",
    "recipes.resolver": "resolve",
    "stacks.cloud": "Cloud ClusterHandle PoolHandle PoolPlan",
    "stacks.config": "PoolConfig StackConfig setting",
    "stacks.instance_types": "choose_instance_type",
    "stacks.loading": "Stack",
    "stacks.preflight": "Finding Preflight",
    "stacks.program": "Built run",
    "stacks.sweeping": "SweepReport SweepScope Sweeper",
    "validation.spec": "GateSpec Hardware Published Threshold",
    "validation.verdict": "Verdict",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `gpuyard recipe` never loads Pulumi."""
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"gpuyard.{module}"), name)
    raise AttributeError(f"module 'gpuyard' has no attribute {name!r}")
