"""The node labels through which each cloud tells where a node sits."""

from collections.abc import Mapping
from itertools import takewhile

from gpuyard.hardware import InstanceType
from gpuyard.topology.model import Path

# The widest first. GKE's host label is left out: an A4 fills its host, so it groups nothing.
SWITCH_LABELS = {
    "eks": [f"topology.k8s.aws/network-node-layer-{number}" for number in range(1, 9)],
    "gke": [f"cloud.google.com/gce-topology-{level}" for level in ("block", "subblock")],
    "oke": [f"oci.oraclecloud.com/rdma.{level}_id" for level in ("hpc_island", "network_block", "local_block")],
}
# A clique is the most exact, since one rack can hold several.
DOMAIN_LABELS = (
    "nvidia.com/gpu.clique",
    "topology.k8s.aws/ultraserver-id",
    "oci.oraclecloud.com/host.gpu_memory_fabric_id",
)
_NO_DATA = ("", "no-imds-data")


def value_of(labels: Mapping[str, str], key: str) -> str:
    return "" if labels.get(key, "") in _NO_DATA else labels[key]


def switches_of(labels: Mapping[str, str]) -> Path:
    """As deep as the labels go without a gap."""
    paths = (tuple(takewhile(bool, (value_of(labels, key) for key in keys))) for keys in SWITCH_LABELS.values())
    return next(filter(None, paths), ())


def levels_of(hardware: InstanceType | None) -> list[str]:
    """The labels that its nodes will carry."""
    return SWITCH_LABELS[hardware.service][: hardware.network_layers] if hardware else []
