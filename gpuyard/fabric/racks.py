"""Racks such as GB200 NVL72, whose nodes share NVLink: how a pod gets to use it, and how a job divides among racks.

NVLink between nodes needs an IMEX channel in each pod. Either NVIDIA's DRA driver hands the channel out, to pods that
claim it through a ComputeDomain, or the host runs IMEX and gives every pod the same channel.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

from gpuyard.clouds.hardware import GPUS, InstanceType
from gpuyard.kube.client import Object, labels_of, name_of
from gpuyard.labels import CLIQUE_LABEL
from gpuyard.support.strict_model import StrictModel

DRA_DRIVER = "compute-domain.nvidia.com"
CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
"""The DeviceClass by which any version of the DRA driver is recognised."""
DOMAIN_GROUP = "resource.nvidia.com"
_NVLINK = {"NCCL_MNNVL_ENABLE": "1", "NCCL_CUMEM_ENABLE": "1", "NCCL_NVLS_ENABLE": "1"}


class Racks(StrictModel, frozen=True):
    """It is stored, so a new field needs a default."""

    label: str = CLIQUE_LABEL
    """The node label that names a node's rack."""
    full_size: int = 18
    claims_channel: bool = True
    """False where the host supplies the channel."""
    slurm_blocks: list[str] = []
    """The blocks that Slurm's topology has for these racks."""
    slurm_block_size: int = 18

    @property
    def env(self) -> dict[str, str]:
        return _NVLINK if self.claims_channel else _NVLINK | {"NVIDIA_IMEX_CHANNELS": "0"}

    def of(self, node: Object) -> str:
        return labels_of(node).get(self.label, "")

    def members(self, nodes: Iterable[Object]) -> dict[str, list[str]]:
        """The nodes' names by rack. A node without the label is left out."""
        found = defaultdict(list)
        for node in filter(self.of, nodes):
            found[self.of(node)].append(name_of(node))
        return {rack: sorted(found[rack]) for rack in sorted(found)}


def racks_of(hardware: InstanceType, *, claims_channel: bool = True) -> Racks:
    full_size = GPUS[hardware.accelerator].rack_nodes
    return Racks(label=hardware.rack_label, full_size=full_size, claims_channel=claims_channel)


def domains_path(namespace: str) -> str:
    return f"/apis/{DOMAIN_GROUP}/v1beta1/namespaces/{namespace}/computedomains"


def compute_domain(metadata: Object, *, all_channels: bool = False) -> Object:
    """The driver answers it with a ResourceClaimTemplate of the same name. Its spec cannot be edited."""
    channel = {
        "resourceClaimTemplate": {"name": metadata["name"]},
        **({"allocationMode": "All"} if all_channels else {}),
    }
    # Older drivers demand numNodes. At 0, a pod waits only for its own node's IMEX daemon.
    spec = {"numNodes": 0, "channel": channel}
    return {"apiVersion": f"{DOMAIN_GROUP}/v1beta1", "kind": "ComputeDomain", "metadata": metadata, "spec": spec}


def segment_size(nodes: int, rack_sizes: Collection[int], step: int = 1) -> int | None:
    """The largest equal segments into which a job divides, so that each fits in a rack. A multiple of `step`."""
    sizes = (size for size in range(min(nodes, max(rack_sizes, default=0)), 0, -1) if nodes % size == size % step == 0)
    return next((size for size in sizes if sum(rack // size for rack in rack_sizes) * size >= nodes), None)
