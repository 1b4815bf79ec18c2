"""How a pod reaches the fabric. This is data, so the gate needs no knowledge of any cloud."""

from gpuyard.support.strict_model import StrictModel


class FabricProfile(StrictModel, frozen=True):
    """The test image, devices, mounts and variables with which a pod uses one kind of network."""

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
