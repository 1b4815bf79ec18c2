"""The known clouds, with their instance types and fabrics. A package adds a cloud through an entry point."""

import pkgutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpuyard.errors import InputError, suggest

if TYPE_CHECKING:
    from gpuyard.clouds.definition import CloudDefinition
    from gpuyard.clouds.hardware import InstanceType
    from gpuyard.fabric.profile import FabricProfile

    INSTANCE_TYPES: dict[str, InstanceType]
    """The instance types of the built-in clouds, by name. A program may add its own types."""
    PROFILES: dict[str, FabricProfile]
    """The built-in fabric profiles, by name. A program may add its own."""

GROUP = "gpuyard.clouds"
BUILT_IN = ("eks", "gke", "aks", "oke")
DEFAULT_CLOUD = BUILT_IN[0]
"""The cloud whose hardware and prices the planner assumes when it has no stack."""


def find_definition(service: str | None) -> "CloudDefinition | None":
    if service in BUILT_IN:
        return pkgutil.resolve_name(f"gpuyard.stacks.{service}.definition:{service.upper()}")
    if not service or service not in _entry_points().names:
        return None
    from gpuyard.clouds.definition import CloudDefinition  # `gpuyard recipe` on a built-in cloud never needs it.

    found = _entry_points()[service].load()
    if isinstance(found, CloudDefinition):
        return found
    folder = getattr(found, "overlays", None)
    return CloudDefinition(cloud=found, overlays=Path(folder) if folder else None)


def definition_of(service: str) -> "CloudDefinition":
    if definition := find_definition(service):
        return definition
    known = suggest(service, {*BUILT_IN, *_entry_points().names})
    raise InputError(f"recipe.service: {service!r} is not a cloud. {known} For any other cluster, use `attach`.")


@cache
def definitions() -> dict[str, "CloudDefinition"]:
    """Every cloud's definition, by service. A plugin that cannot be imported fails only the stacks that choose it."""
    found = {}
    for service in [*BUILT_IN, *sorted(_entry_points().names)]:
        with suppress(ImportError):
            found[service] = definition_of(service)
    return found


def cloud_for(service: str) -> Any:
    """The class or function that makes the service's `Cloud`. No other cloud's SDK is imported."""
    definition = definition_of(service)
    return definition.load(definition.cloud)


def overlays_of(service: str | None) -> list[Path]:
    """A plugin's folder of overlays. The built-in clouds' overlays are already in the catalog."""
    definition = None if service in BUILT_IN else find_definition(service)
    return [definition.overlays] if definition and definition.overlays else []


def instance_types() -> dict[str, "InstanceType"]:
    added = {item.name: item for cloud in definitions().values() for item in cloud.instance_types}
    return added | _built_in_types()


def default_instance_type(service: str, accelerator: str) -> "InstanceType | None":
    known = [item for item in instance_types().values() if item.accelerator == accelerator]
    return next((item for seller in (service, "any") for item in known if item.service == seller), None)


def unknown_type_remedy(name: str, accepted: Iterable[str] | None = None) -> str:
    why = next((cloud.not_built[name] for cloud in definitions().values() if name in cloud.not_built), "")
    return f"{why} {suggest(name, instance_types() if accepted is None else accepted)}".strip()


def node_conditions() -> dict[str, Callable[[str, str], str]]:
    return {kind: judge for cloud in definitions().values() for kind, judge in cloud.node_conditions.items()}


def fabric_profiles() -> dict[str, "FabricProfile"]:
    added = {name: item for cloud in definitions().values() for name, item in cloud.fabrics.items()}
    return added | _built_in_profiles()


def profile_for(hardware: "InstanceType | None", service: str = "", name: str | None = None) -> "FabricProfile":
    """The profile called `name`, or else the instance type's profile, or else the service's default profile."""
    cloud = find_definition(hardware.service if hardware else service)
    usual = next(iter(cloud.fabrics if cloud else ()), "infiniband")
    chosen = name or (hardware.fabric if hardware else usual)
    profile = fabric_profiles()[chosen]
    image = cloud.test_images.get(hardware.cuda) if cloud and hardware and chosen == usual else None
    return profile.model_copy(update={"image": image}) if image else profile


def __getattr__(name: str) -> Any:
    """Build INSTANCE_TYPES and PROFILES on first use. They omit plugins, so a plugin can import them while it loads."""
    tables = {"INSTANCE_TYPES": _built_in_types, "PROFILES": _built_in_profiles}
    if name not in tables:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return tables[name]()


@cache
def _built_in_types() -> dict[str, "InstanceType"]:
    from gpuyard.clouds.hardware import GB200

    sold = [item for service in BUILT_IN for item in definition_of(service).instance_types]
    return {item.name: item for item in (*sold, GB200)}


@cache
def _built_in_profiles() -> dict[str, "FabricProfile"]:
    verbs = pkgutil.resolve_name("gpuyard.fabric.profile:INFINIBAND")  # `gpuyard recipe` needs no pydantic.
    own = {name: item for service in BUILT_IN for name, item in definition_of(service).fabrics.items()}
    return {"infiniband": verbs, "roce": verbs, **own}


@cache
def _entry_points() -> Any:
    from importlib.metadata import entry_points  # Slow to import, and a built-in recipe never needs it.

    return entry_points(group=GROUP)
