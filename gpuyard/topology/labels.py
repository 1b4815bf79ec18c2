"""The node labels through which each cloud, or NVIDIA's topograph, tells where a node sits."""

from collections.abc import Iterable, Mapping
from itertools import count, takewhile

from gpuyard.clouds.hardware import InstanceType
from gpuyard.clouds.registry import definitions, find_definition
from gpuyard.labels import CLIQUE_LABEL
from gpuyard.topology.model import Path

_NO_DATA = ("", "no-imds-data")
_TOPOGRAPH_DOMAINS = ("accelerator.topograph.run/domain", "network.topology.nvidia.com/accelerator")
_OLDER_TOPOGRAPH_TIERS = [f"network.topology.nvidia.com/{tier}" for tier in ("leaf", "spine", "core")]


def value_of(labels: Mapping[str, str], key: str) -> str:
    return "" if labels.get(key, "") in _NO_DATA else labels[key]


def switches_of(labels: Mapping[str, str]) -> Path:
    """The switches above a node, widest first, up to the first missing label. A cloud's labels beat topograph's."""

    def along(keys: Iterable[str]) -> Path:
        return tuple(takewhile(bool, (value_of(labels, key) for key in keys)))

    paths = [along(cloud.switch_labels) for cloud in definitions().values()]
    # Topograph counts up from the leaf.
    tiers = (f"fabric.topograph.run/tier-{tier}" for tier in count())
    paths += [along(keys)[::-1] for keys in (tiers, _OLDER_TOPOGRAPH_TIERS)]
    return next(filter(None, paths), ())


def levels_of(hardware: InstanceType | None) -> list[str]:
    """The switch labels that nodes of this instance type will have, the widest first."""
    cloud = find_definition(hardware.service) if hardware else None
    return list(cloud.switch_labels[: hardware.network_layers]) if hardware and cloud else []


def domain_labels() -> list[str]:
    """The labels that name an NVLink domain. The clique label is the most exact, as a rack can contain several."""
    of_clouds = (label for cloud in definitions().values() for label in cloud.domain_labels)
    return [CLIQUE_LABEL, *of_clouds, *_TOPOGRAPH_DOMAINS]
