"""Everything that gpuyard knows of OKE."""

from dataclasses import replace

from gpuyard.clouds.definition import CloudDefinition, attach_only
from gpuyard.clouds.hardware import GB200, InstanceType, Interface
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


def _on_racks(adapters: tuple[int, ...], *, is_roce: bool, **env: str) -> FabricProfile:
    # The B200's NCCL_CUMEM_ENABLE=0 would turn multi-node NVLink off without a word.
    dropped = ("NCCL_CUMEM_ENABLE", *(() if is_roce else ("NCCL_IB_",)))
    kept = {name: value for name, value in OKE_FABRIC.env.items() if not name.startswith(dropped)}
    names = "=" + ",".join(f"mlx5_{number}" for number in adapters)
    return OKE_FABRIC.model_copy(update={"env": kept | {"NCCL_IB_HCA": names, **env}})


_RACK_FABRICS = {
    "oke-gb200": _on_racks((0, 1, 3, 4), is_roce=False, NCCL_NET_PLUGIN="sys"),
    "oke-gb200-v3": _on_racks((0, 1, 2, 3, 5, 6, 7, 8), is_roce=True, NCCL_NET_PLUGIN="none", NCCL_NET_GDR_C2C="1"),
}
_RACKS = [
    *(replace(GB200, name=f"BM.GPU.{name}.4", service="oke", fabric="oke-gb200") for name in ("GB200", "GB200-v2")),
    replace(
        GB200,
        name="BM.GPU.GB200-v3.4",
        service="oke",
        fabric="oke-gb200-v3",
        interfaces=tuple(Interface(card, 0, "rdma") for card in range(8)),
    ),
]
refuse = attach_only("oke", "the network, the compute cluster and the BM.GPU.B200.8 pool", "attach.kubeconfig")
OKE = CloudDefinition(
    cloud=refuse,
    instance_types=[_B200, *_RACKS],
    fabrics={"oke": OKE_FABRIC, **_RACK_FABRICS},
    switch_labels=[f"oci.oraclecloud.com/rdma.{level}_id" for level in ("hpc_island", "network_block", "local_block")],
    domain_labels=["oci.oraclecloud.com/host.gpu_memory_fabric_id"],
    images_bring={system: {"driver": True} for system in (None, "ubuntu")},
)
