"""How a pod reaches the fabric. This is data, so the gate needs no knowledge of any cloud."""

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
    env: dict[str, str] = {}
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
    env={"OMPI_MCA_coll_hcoll_enable": "0", "OMPI_MCA_coll_ucc_enable": "0"},
)
PROFILES = {"efa": EFA, "infiniband": INFINIBAND, "roce": INFINIBAND}


def efa_profile(hardware: InstanceType) -> FabricProfile:
    return EFA.model_copy(update={"image": _EFA_CUDA_13}) if hardware.cuda >= 13 else EFA
