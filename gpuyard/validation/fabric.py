"""How a pod reaches the fabric. This is data, so the gate needs no knowledge of any cloud."""

import json

from pydantic import BaseModel

from gpuyard.hardware import InstanceType


class FabricProfile(BaseModel, frozen=True):
    transport: str
    """What NCCL's log must show: efa or ib."""
    image: str
    """Needs bash, sshd, ssh, Open MPI and nccl-tests built with MPI."""
    binary: str
    mpirun: str
    device_resource: str | None = None
    """What a pod requests its fabric devices by, where a device plugin hands them out."""
    node_resources: list[str] = []
    """What a node has one of each when its fabric is up, where pods get the devices through annotations."""
    env: dict[str, str] = {}
    test_env: dict[str, str] = {}
    """Variables that suit only the test image, or only MPI. Workloads do not get them."""
    host_paths: dict[str, str] = {}
    """Folders of the node, by where the pod mounts them."""
    annotations: dict[str, str] = {}
    host_network: bool = False
    privileged: bool = False
    setup_script: str = ""
    """A file in the pod that is sourced before mpirun."""
    proof: str = ""
    """Text that each node's NCCL log must hold, for a plugin whose lines `transport` does not cover."""


EFA = FabricProfile(
    transport="efa",
    image="public.ecr.aws/hpc-cloud/nccl-tests:cuda12.8.1-efa1.43.2-ofiv1.16.3-ncclv2.27.7-1-testsv2.16.9",
    binary="/opt/nccl-tests/build/all_reduce_perf",
    mpirun="/opt/amazon/openmpi/bin/mpirun",
    device_resource="vpc.amazonaws.com/efa",
    env={
        "FI_PROVIDER": "efa",
        # The pod asks for no huge pages, since a node without them would leave it Pending.
        "FI_EFA_USE_HUGE_PAGE": "0",
    },
    test_env={
        # The image's own list names a plugin folder that no longer exists.
        "LD_LIBRARY_PATH": ":".join(
            (
                "/opt/amazon/ofi-nccl/lib/x86_64-linux-gnu",
                "/opt/amazon/ofi-nccl/lib",
                "/opt/amazon/efa/lib",
                "/opt/amazon/openmpi/lib",
                "/opt/nccl/build/lib",
                "/usr/local/cuda/lib64",
                "/usr/local/nvidia/lib",
                "/usr/local/nvidia/lib64",
            )
        ),
    },
)
_EFA_CUDA_13 = "public.ecr.aws/hpc-cloud/nccl-tests:cuda13.0.2-efa1.48.0-ofiv1.19.0-ncclv2.30.4-1-testsv2.18.3"

# NCCL's own verbs transport serves both InfiniBand and RoCE.
INFINIBAND = FabricProfile(
    transport="ib",
    image="ghcr.io/coreweave/nccl-tests:12.9.1-devel-ubuntu22.04-nccl2.30.4-1-2eedd7c",
    binary="/opt/nccl-tests/build/all_reduce_perf",
    mpirun="/opt/hpcx/ompi/bin/mpirun",
    device_resource="rdma/ib",
    # These two would have MPI open the fabric as well.
    test_env={"OMPI_MCA_coll_hcoll_enable": "0", "OMPI_MCA_coll_ucc_enable": "0"},
)
AKS = INFINIBAND.model_copy(update={"env": {"NCCL_IB_PCI_RELAXED_ORDERING": "1"}})

_RDMA_NETWORKS = [f"rdma-{number}" for number in range(8)]
_INTERFACES = {"eth0": "default", **{f"eth{number}": name for number, name in enumerate(_RDMA_NETWORKS, start=2)}}
GIB = FabricProfile(
    transport="ib",
    image="us-docker.pkg.dev/gce-ai-infra/gpudirect-gib/nccl-plugin-gib-diagnostic:v1.1.0",
    binary="/third_party/nccl-tests/build/all_reduce_perf",
    mpirun="mpirun",
    node_resources=[f"networking.gke.io.networks/{name}" for name in _RDMA_NETWORKS],
    env={
        # NCCL then fails where it would have fallen back to TCP.
        "NCCL_NET": "gIB",
        "LD_LIBRARY_PATH": "/usr/local/nvidia/lib64",
    },
    # The RoCE interfaces have addresses too, and carry no TCP.
    test_env={"OMPI_MCA_btl_tcp_if_include": "eth0", "OMPI_MCA_oob_tcp_if_include": "eth0"},
    host_paths={"/usr/local/nvidia": "/home/kubernetes/bin/nvidia", "/usr/local/gib": "/home/kubernetes/bin/gib"},
    annotations={
        "networking.gke.io/default-interface": "eth0",
        "networking.gke.io/interfaces": json.dumps(
            [{"interfaceName": interface, "network": name} for interface, name in _INTERFACES.items()]
        ),
    },
    # Its variables change between gIB releases, so they are not written here.
    setup_script="/usr/local/gib/scripts/set_nccl_env.sh",
    proof="NET/gIB : Initializing gIB",
)

OKE = FabricProfile(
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
PROFILES = {"efa": EFA, "infiniband": INFINIBAND, "roce": INFINIBAND, "gib": GIB, "aks": AKS, "oke": OKE}


def profile_for(hardware: InstanceType | None, service: str = "", name: str | None = None) -> FabricProfile:
    """The one that is named, or else the hardware's, or else the service's."""
    by_service = {"eks": "efa", "gke": "gib", "aks": "aks", "oke": "oke"}.get(service, "infiniband")
    profile = PROFILES[name or (hardware.fabric if hardware else by_service)]
    needs_cuda_13 = profile is EFA and hardware and hardware.cuda >= 13
    return profile.model_copy(update={"image": _EFA_CUDA_13}) if needs_cuda_13 else profile
