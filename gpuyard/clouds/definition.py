"""What a cloud tells gpuyard about itself. docs/adding-a-cloud.md is the guide."""

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from gpuyard.clouds.hardware import InstanceType
from gpuyard.errors import InputError

if TYPE_CHECKING:
    from gpuyard.fabric.profile import FabricProfile

Part = str | Callable[..., Any]
"""A class or a function, or its `module:name`, which is then imported only on use."""


@dataclass(frozen=True, kw_only=True)
class CloudDefinition:
    """One cloud. Every command imports it, so it holds plain data, and names its heavy parts as text."""

    cloud: Part
    """Makes a `Cloud` from a `Stack`."""
    config: Part | None = None
    """A subclass of `StackConfig`, if the cloud has settings of its own."""
    overlays: Path | None = None
    """A folder to layer over the catalog."""
    extra: str | None = None
    """The extra of gpuyard that installs its SDK."""
    region_key: str | None = None
    """The config key that names the region, such as aws:region."""
    instance_types: Sequence[InstanceType] = ()
    """An accelerator's first type is its default."""
    not_built: Mapping[str, str] = field(default_factory=dict)
    """Instance types that people ask for, each with the reason why it is refused."""
    fabrics: Mapping[str, "FabricProfile"] = field(default_factory=dict)
    """By name. The first is the cloud's default, and without any that is plain InfiniBand."""
    test_images: Mapping[int, str] = field(default_factory=dict)
    """By major CUDA version, the image that its default fabric needs on GPUs too new for the usual one."""
    switch_labels: Sequence[str] = ()
    """The node labels that name the switches above a node, the widest first."""
    domain_labels: Sequence[str] = ()
    """The node labels that name an NVLink domain of several nodes."""
    images_bring: Mapping[str | None, Mapping[str, bool]] = field(default_factory=dict)
    """By recipe.os, whether the node image has the `driver` and the `toolkit`. Each needs exactly one owner."""
    capacity_errors: Sequence[str] = ()
    """Codes in its provider's errors that mean no stock or no quota."""
    tools: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """The commands that its stacks need, each with the flag that prints its version, and how to get it."""
    find_kubeconfig: Part | None = None
    """From attach.resourceGroup and attach.name to a kubeconfig's text."""
    preflight: Part | None = None
    """Makes a `Preflight` from a `Stack`, for `gpuyard doctor`."""
    sweep: Part | None = None
    """Makes a `Sweeper` from a `SweepScope`, for `gpuyard testbed`."""
    shortages: Part | None = None
    """From a `Stack` to a sentence for each reservation that has too few free slots for it."""
    node_actions: str | None = None
    """The `module:name` of its `NodeActions`, for `gpuyard repair`. Stacks store it, so it must never change."""
    node_conditions: Mapping[str, Callable[[str, str], str]] = field(default_factory=dict)
    """For each node condition that reports faults: from its reason and message to reboot, replace or a warning code."""
    expiry_timer: tuple[str, str] | None = None
    """The type of the resource that ends the pools at `expiry.at`, and the name of its input for the time."""
    stand_in: Part | None = None
    """A subclass of `StandIn`, for `gpuyard rehearse`."""

    def load(self, part: Part) -> Any:
        """Import one of its parts."""
        try:
            return pkgutil.resolve_name(part) if isinstance(part, str) else part
        except ModuleNotFoundError as error:
            sdk = str(error.name).partition(".")[0]
            if not self.extra or sdk == "gpuyard":
                raise
            remedy = f"Install gpuyard with its `{self.extra}` extra."
            raise InputError(f"recipe.service: it needs {sdk}. {remedy}") from None


def attach_only(service: str, missing: str, attach: str) -> Callable[[Any], NoReturn]:
    """In place of a `Cloud`, where gpuyard creates no cluster. It fails before anything is declared."""

    def refuse(_: Any) -> NoReturn:
        raise InputError(
            f"recipe.service: {service} is a stub for creating clusters. Missing: {missing}. "
            f"Give an existing cluster in {attach}, as the stack {service}-b200-attach does."
        )

    return refuse
