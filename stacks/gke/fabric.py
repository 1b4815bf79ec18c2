"""How a pod reaches RoCE on GKE, through Google's gIB plugin."""

import json

from gpuyard.fabric.profile import FabricProfile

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
