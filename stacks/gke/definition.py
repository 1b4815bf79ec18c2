"""Everything that gpuyard knows of GKE, by reference. No SDK is imported until one of these is used."""

from gpuyard.clouds.definition import CloudDefinition
from gpuyard.clouds.hardware import InstanceType, Interface
from gpuyard.stacks.gke.fabric import GIB

A4 = InstanceType(
    "a4-highgpu-8g",
    service="gke",
    accelerator="b200",
    gpus=8,
    vcpus=224,
    gpu_memory_gib=179,
    reports_nvswitch=True,
    gpudirect=True,
    nvlinks=18,
    interfaces=tuple(Interface(card, 0, "interface" if card < 2 else "rdma") for card in range(10)),
    dollars_per_hour=None,
    pair_busbw=684,
    ring_busbw=None,
    network_layers=2,
    fabric="gib",
)
GKE = CloudDefinition(
    cloud="gpuyard.stacks.gke.cloud:Gke",
    extra="gcp",
    instance_types=[A4],
    fabrics={"gib": GIB},
    # The host label is left out: an A4 fills its host, so it groups nothing.
    switch_labels=[f"cloud.google.com/gce-topology-{level}" for level in ("block", "subblock")],
    images_bring={"cos": {"driver": True}},
    capacity_errors=("GCE_STOCKOUT", "GCE_QUOTA_EXCEEDED"),
    stand_in="gpuyard.rehearsal.gcp.stand_in:Google",
)
