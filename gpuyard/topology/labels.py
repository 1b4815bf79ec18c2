"""The node labels through which each cloud tells where a node sits."""

from collections.abc import Mapping
from itertools import takewhile

from gpuyard.clouds import definitions, find_definition
from gpuyard.hardware import InstanceType
from gpuyard.topology.model import Path

_NO_DATA = ("", "no-imds-data")


def value_of(labels: Mapping[str, str], key: str) -> str:
    return "" if labels.get(key, "") in _NO_DATA else labels[key]


def switches_of(labels: Mapping[str, str]) -> Path:
    """As deep as the labels go without a gap."""
    kinds = (cloud.switch_labels for cloud in definitions().values())
    paths = (tuple(takewhile(bool, (value_of(labels, key) for key in keys))) for keys in kinds)
    return next(filter(None, paths), ())


def levels_of(hardware: InstanceType | None) -> list[str]:
    """The labels that its nodes will carry."""
    cloud = find_definition(hardware.service) if hardware else None
    return list(cloud.switch_labels[: hardware.network_layers]) if hardware and cloud else []


def domain_labels() -> list[str]:
    """Those that name an NVLink domain. A clique is the most exact, since one rack can hold several."""
    return ["nvidia.com/gpu.clique", *(label for cloud in definitions().values() for label in cloud.domain_labels)]
