"""Everything that gpuyard knows of GKE, by reference. No SDK is imported until one of these is used."""

from dataclasses import replace

from gpuyard.clouds.definition import CloudDefinition
from gpuyard.clouds.hardware import GB200, InstanceType, Interface
from gpuyard.stacks.gke.fabric import GIB, GIB_A4X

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
_A4X = replace(
    GB200,
    name="a4x-highgpu-4g",
    service="gke",
    fabric="gib-a4x",
    network_layers=2,
    # GKE sets this label itself, where the clique's label needs GPU Feature Discovery.
    rack_label="cloud.google.com/gce-topology-subblock",
    taints=("kubernetes.io/arch",),
)
GKE = CloudDefinition(
    cloud="gpuyard.stacks.gke.cloud:Gke",
    extra="gcp",
    instance_types=[A4, _A4X],
    fabrics={"gib": GIB, "gib-a4x": GIB_A4X},
    # The host label is left out: an A4 fills its host, so it groups nothing.
    switch_labels=[f"cloud.google.com/gce-topology-{level}" for level in ("block", "subblock")],
    images_bring={"cos": {"driver": True}},
    capacity_errors=("GCE_STOCKOUT", "GCE_QUOTA_EXCEEDED"),
    stand_in="gpuyard.rehearsal.gcp.stand_in:Google",
)
