"""Which clouds there are. Other packages add theirs through the `gpuyard.clouds` entry point."""

import pkgutil
from pathlib import Path
from typing import Any

from gpuyard.errors import InputError, suggest

GROUP = "gpuyard.clouds"
_BUILT_IN = {
    "eks": "gpuyard.stacks.eks.cloud:Eks",
    "gke": "gpuyard.stacks.gke.cloud:Gke",
    "aks": "gpuyard.stacks.stubs:aks",
    "oke": "gpuyard.stacks.stubs:oke",
}
_EXTRAS = {"pulumi_gcp": "gcp", "pulumi_azure_native": "azure"}


def cloud_for(service: str) -> Any:
    """What makes the Cloud. Only the chosen one is imported, and so only its SDK."""
    if service in _BUILT_IN:
        return with_its_sdk(_BUILT_IN[service])
    added = _added()
    if service not in added.names:
        known = suggest(service, {*_BUILT_IN, *added.names})
        raise InputError(f"recipe.service: {service!r} is not a cloud. {known} For any other cluster, use `attach`.")
    return added[service].load()


def with_its_sdk(target: str) -> Any:
    """Import module:name, which may need one of the package's extras."""
    try:
        return pkgutil.resolve_name(target)
    except ModuleNotFoundError as error:
        if (sdk := str(error.name).partition(".")[0]) not in _EXTRAS:
            raise
        raise InputError(f"recipe.service: it needs {sdk}. Install gpuyard with its `{_EXTRAS[sdk]}` extra.") from None


def overlays_of(service: str | None) -> list[Path]:
    """The folder that an added cloud names in its `overlays` attribute."""
    if not service or service in _BUILT_IN or service not in _added().names:
        return []
    folder = getattr(cloud_for(service), "overlays", None)
    return [Path(folder)] if folder else []


def _added() -> Any:
    from importlib.metadata import entry_points  # Slow to import, and the built-in clouds never need it.

    return entry_points(group=GROUP)
