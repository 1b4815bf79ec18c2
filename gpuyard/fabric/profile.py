"""How a pod reaches the fabric. This is data, so the gate needs no knowledge of any cloud."""

from gpuyard.support.strict_model import StrictModel


class FabricProfile(StrictModel, frozen=True):
    """The test image, devices, mounts and variables with which a pod uses one kind of network."""

    transport: str
    """The transport that NCCL's log must show: efa or ib."""
    image: str
    """The test image. It needs bash, sshd, ssh, Open MPI and nccl-tests built with MPI."""
    binary: str
    mpirun: str
    device_resource: str | None = None
    """The resource name under which a device plugin offers the fabric devices, such as `rdma/ib`."""
    node_resources: list[str] = []
    """Resources that a healthy node advertises once each. Pods get these devices by annotation, not by request."""
    env: dict[str, str] = {}
    test_env: dict[str, str] = {}
    """Variables that suit only the test image, or only MPI. Workloads do not get them."""
    host_paths: dict[str, str] = {}
    """Host folders to mount, as a map from the path in the pod to the path on the node."""
    annotations: dict[str, str] = {}
    host_network: bool = False
    privileged: bool = False
    setup_script: str = ""
    """A file in the pod that is sourced before mpirun."""
    proof: str = ""
    """Text that each node's NCCL log must contain, for a network plugin that `transport` cannot recognise."""


# NCCL's own verbs transport serves both InfiniBand and RoCE.
INFINIBAND = FabricProfile(
    transport="ib",
    image="ghcr.io/coreweave/nccl-tests:12.9.1-devel-ubuntu22.04-nccl2.30.4-1-2eedd7c",
    binary="/opt/nccl-tests/build/all_reduce_perf",
    mpirun="/opt/hpcx/ompi/bin/mpirun",
    device_resource="rdma/ib",
    # Otherwise MPI's HCOLL and UCC collectives would open the fabric as well as NCCL.
    test_env={"OMPI_MCA_coll_hcoll_enable": "0", "OMPI_MCA_coll_ucc_enable": "0"},
)
