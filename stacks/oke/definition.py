"""Everything that gpuyard knows of OKE."""

from gpuyard.clouds.definition import CloudDefinition, attach_only
from gpuyard.clouds.hardware import InstanceType, Interface
from gpuyard.fabric.profile import INFINIBAND, FabricProfile

OKE_FABRIC = FabricProfile(
    transport="ib",
    image="iad.ocir.io/idxzjcdglx2s/nccl-tests:cuda-13.3.0-ubuntu-24.04-nccl-2.30.4-071626.0",
    binary="/workspace/nccl-tests/build/all_reduce_perf",
    mpirun="mpirun",
    env={
        # The leading = asks for exact names. Without it, NCCL matches by prefix.
        "NCCL_IB_HCA": "=" + ",".join(f"mlx5_{number}" for number in (0, 3, 4, 5, 6, 9, 10, 11)),
        "NCCL_IB_GID_INDEX": "3",
        "NCCL_IB_TC": "41",
        "NCCL_IB_SL": "0",
        "NCCL_IB_TIMEOUT": "22",
        "NCCL_IB_SPLIT_DATA_ON_QPS": "0",
        "NCCL_CUMEM_ENABLE": "0",
        "NCCL_IGNORE_CPU_AFFINITY": "1",
        "NCCL_SOCKET_IFNAME": "eth0",
        "UCX_TLS": "tcp",
        "UCX_NET_DEVICES": "eth0",
    },
    test_env={**INFINIBAND.test_env, "OMPI_MCA_btl_tcp_if_include": "eth0"},
    host_paths={"/dev/infiniband": "/dev/infiniband"},
    host_network=True,
    privileged=True,
)
_B200 = InstanceType(
    "BM.GPU.B200.8",
    service="oke",
    accelerator="b200",
    gpus=8,
    vcpus=256,
    gpu_memory_gib=179,
    reports_nvswitch=True,
    gpudirect=True,
    nvlinks=18,
    interfaces=tuple(Interface(card, 0, "interface" if card < 2 else "rdma") for card in range(10)),
    dollars_per_hour=None,
    pair_busbw=None,
    ring_busbw=None,
    fabric="oke",
)
refuse = attach_only("oke", "the network, the compute cluster and the BM.GPU.B200.8 pool", "attach.kubeconfig")
OKE = CloudDefinition(
    cloud=refuse,
    instance_types=[_B200],
    fabrics={"oke": OKE_FABRIC},
    switch_labels=[f"oci.oraclecloud.com/rdma.{level}_id" for level in ("hpc_island", "network_block", "local_block")],
    domain_labels=["oci.oraclecloud.com/host.gpu_memory_fabric_id"],
    images_bring={system: {"driver": True} for system in (None, "ubuntu")},
)
