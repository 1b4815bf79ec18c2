"""How a pod reaches EFA."""

from gpuyard.fabric.profile import FabricProfile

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
EFA_ARM64 = EFA.model_copy(
    update={"test_env": {"LD_LIBRARY_PATH": EFA.test_env["LD_LIBRARY_PATH"].replace("x86_64", "aarch64")}}
)
CUDA_13_IMAGE = "public.ecr.aws/hpc-cloud/nccl-tests:cuda13.0.2-efa1.48.0-ofiv1.19.0-ncclv2.30.4-1-testsv2.18.3"
