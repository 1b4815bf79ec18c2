"""An invented cloud. It hands out a cluster that already runs gpu-operator, and pools are NodePool objects in it."""

from pathlib import Path

from gpuyard import CloudDefinition, InstanceType, Interface

B200 = InstanceType(
    "b200-8x",
    service="neocloud",
    accelerator="b200",
    gpus=8,
    gpu_memory_gib=179,
    reports_nvswitch=True,
    gpudirect=True,
    vcpus=160,
    interfaces=tuple(Interface(card, 0, "rdma") for card in range(8)),
    fabric="infiniband",
    dollars_per_hour=40,
    pair_busbw=None,
    ring_busbw=None,
)
NEOCLOUD = CloudDefinition(
    cloud="gpuyard_neocloud.cloud:Neocloud",
    config="gpuyard_neocloud.config:NeocloudConfig",
    overlays=Path(__file__).with_name("overlays"),
    instance_types=[B200],
    preflight="gpuyard_neocloud.preflight:AccountLimit",
    stand_in="gpuyard_neocloud.stand_in:SimulatedNeocloud",
)
