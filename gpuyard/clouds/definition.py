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
    """Describes one cloud. Every command imports the definition, so name slow-to-import parts as `module:name`."""

    cloud: Part
    """Makes a `Cloud` from a `Stack`."""
    config: Part | None = None
    """A subclass of `StackConfig`, if the cloud has settings of its own."""
    overlays: Path | None = None
    """A folder to layer over the catalog."""
    extra: str | None = None
    """The pip extra of gpuyard that installs the cloud's SDK."""
    region_key: str | None = None
    """The config key that names the region, such as aws:region."""
    instance_types: Sequence[InstanceType] = ()
    """The cloud's GPU instance types. The first type listed for an accelerator is that accelerator's default."""
    not_built: Mapping[str, str] = field(default_factory=dict)
    """Instance types that people ask for, each with the reason why it is refused."""
    fabrics: Mapping[str, "FabricProfile"] = field(default_factory=dict)
    """Fabric profiles by name. The first is the cloud's default. With no profiles, the default is plain InfiniBand."""
    test_images: Mapping[int, str] = field(default_factory=dict)
    """Test images by major CUDA version. They replace the default fabric's image on GPUs that need that version."""
    switch_labels: Sequence[str] = ()
    """The node labels that name the switches above a node, the widest first."""
    domain_labels: Sequence[str] = ()
    """The node labels that name an NVLink domain of several nodes."""
    images_bring: Mapping[str | None, Mapping[str, bool]] = field(default_factory=dict)
    """By recipe.os, whether the node image has the `driver` and the `toolkit`. Each needs exactly one owner."""
    capacity_errors: Sequence[str] = ()
    """The error codes with which the cloud's Pulumi provider reports a lack of capacity or quota."""
    tools: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """The commands that the cloud's stacks need, each with its version flag and advice on installing it."""
    find_kubeconfig: Part | None = None
    """A function that takes attach.resourceGroup and attach.name, and returns the text of a kubeconfig."""
    preflight: Part | None = None
    """Makes a `Preflight` from a `Stack`, for `gpuyard doctor`."""
    sweep: Part | None = None
    """Makes a `Sweeper` from a `SweepScope`, for `gpuyard testbed`."""
    shortages: Part | None = None
    """A function that takes a `Stack`, and returns a sentence for each reservation with too few free slots."""
    node_actions: str | None = None
    """The `module:name` of the cloud's `NodeActions`, for `gpuyard repair`. Stacks store this text: never change it."""
    node_conditions: Mapping[str, Callable[[str, str], str]] = field(default_factory=dict)
    """By node condition, a function from the condition's reason and message to reboot, replace or a warning code."""
    expiry_timer: tuple[str, str] | None = None
    """The type of the resource that ends the pools at `expiry.at`, and the name of the input that takes the time."""
    stand_in: Part | None = None
    """A subclass of `StandIn`, for `gpuyard rehearse`."""

    def load(self, part: Part) -> Any:
        """Return the class or function that `part` stands for, importing it if it is a `module:name`."""
        try:
            return pkgutil.resolve_name(part) if isinstance(part, str) else part
        except ModuleNotFoundError as error:
            sdk = str(error.name).partition(".")[0]
            if not self.extra or sdk == "gpuyard":
                raise
            remedy = f"Install gpuyard with its `{self.extra}` extra."
            raise InputError(f"recipe.service: it needs {sdk}. {remedy}") from None


def attach_only(service: str, missing: str, attach: str) -> Callable[[Any], NoReturn]:
    """A stub for a cloud on which gpuyard cannot create clusters. The stub fails before anything is declared."""

    def refuse(_: Any) -> NoReturn:
        raise InputError(
            f"recipe.service: {service} is a stub for creating clusters. Missing: {missing}. "
            f"Give an existing cluster in {attach}, as the stack {service}-b200-attach does."
        )

    return refuse
