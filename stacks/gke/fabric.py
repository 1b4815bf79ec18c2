"""How a pod reaches RoCE on GKE, through Google's gIB plugin."""

import json

from gpuyard.fabric.profile import FabricProfile


def _gib(adapters: int, image: str) -> FabricProfile:
    networks = [f"rdma-{number}" for number in range(adapters)]
    interfaces = {"eth0": "default", **{f"eth{number}": name for number, name in enumerate(networks, start=2)}}
    return FabricProfile(
        transport="ib",
        image=f"us-docker.pkg.dev/gce-ai-infra/gpudirect-gib/{image}:v1.1.0",
        binary="/third_party/nccl-tests/build/all_reduce_perf",
        mpirun="mpirun",
        node_resources=[f"networking.gke.io.networks/{name}" for name in networks],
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
                [{"interfaceName": interface, "network": name} for interface, name in interfaces.items()]
            ),
        },
        # Its variables change between gIB releases, so they are not written here.
        setup_script="/usr/local/gib/scripts/set_nccl_env.sh",
        proof="NET/gIB : Initializing gIB",
    )


GIB, GIB_A4X = _gib(8, "nccl-plugin-gib-diagnostic"), _gib(4, "nccl-plugin-gib-diagnostic-arm64")
