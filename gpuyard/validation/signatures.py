"""Known failure texts of nccl-tests, NCCL, libfabric and MPI, each with its cause and remedy."""

import re
from typing import NamedTuple


class Signature(NamedTuple):
    code: str
    texts: tuple[str, ...]
    cause: str
    remedy: str


SIGNATURES = (
    Signature(
        "fabric-manager",
        ("system not yet initialized", "Failed to bind NVLink SHARP"),
        "The NVSwitch fabric is not up",
        "Read fabric manager's log on the node. B200 also needs the mlx5_ib and ib_umad modules loaded.",
    ),
    Signature(
        "no-gpu-code",
        ("no kernel image is available",),
        "The test image was not built for this GPU",
        "Set validation.image to an image built for it (sm_100 on B200).",
    ),
    Signature(
        "driver-too-old",
        ("CUDA driver version is insufficient",),
        "The driver is older than the image's CUDA",
        "Use a newer driver, or an older CUDA in validation.image. CUDA 13 needs R580.",
    ),
    Signature(
        "tcp-fallback",
        (
            "Using network Socket",
            "via NET/Socket",
            "NET/Plugin: Could not find",
            "aws-ofi-nccl initialization failed",
            "No eligible providers were found",
        ),
        "NCCL could not use its network plugin and fell back to TCP",
        "Check that the pod gets its fabric devices, that the image has the plugin, and that nothing mounts "
        "/dev/infiniband from the host.",
    ),
    Signature(
        "provider-not-efa",
        ("Provider is tcp", "provider is tcp", "Provider is sockets", "provider is sockets", "-61 (No data available)"),
        "libfabric found no EFA device",
        "Run `fi_info -p efa` in a pod on the node, and check the efa kernel module and the device plugin.",
    ),
    Signature(
        "gpudirect-off",
        ("GDR disabled on GDR-supported instance type", "dma-buf attach failed"),
        "GPUDirect RDMA is off, so traffic passes through host memory",
        "Use the open kernel modules and a current EFA driver, and look for dma-buf errors in the kernel log.",
    ),
    Signature(
        "memlock",
        ("(-12) Cannot allocate memory", "Failure to post internal receive buffers", "Unable to register memory"),
        "The locked-memory limit is too low",
        "Give containerd LimitMEMLOCK=infinity, and allow the IPC_LOCK capability.",
    ),
    Signature(
        "peer-died",
        ("Invalid receiver queue pair number", "remote process exited or there was a network error"),
        "A peer died or could not be reached",
        "Look for an OOM kill or a crash on the other nodes. Each pod needs 32 GiB or more.",
    ),
    Signature(
        "security-group",
        ("completed with error", "Unable to insert remote address", "Unresponsive receiver"),
        "Fabric traffic is being dropped",
        "The nodes' security group needs all-traffic rules that name the group itself, inbound and outbound. "
        "0.0.0.0/0 does not match EFA.",
    ),
    Signature(
        "gpu-error",
        ("NVRM: Xid", "unhandled cuda error", "launch failure", "ECC error"),
        "A GPU reported an error",
        "Search the node's kernel log for Xid, then reboot or replace the node.",
    ),
    Signature(
        "socket-interface",
        ("no socket interface found",),
        "NCCL found no network interface to start over",
        "Check NCCL_SOCKET_IFNAME in the image against the pod's interfaces.",
    ),
    Signature(
        "shared-memory",
        ("Error while creating shared memory segment",),
        "/dev/shm is too small",
        "Check that no policy removes or caps the pod's memory-backed /dev/shm.",
    ),
    Signature(
        "peer-unreachable",
        (
            "Could not resolve hostname",
            "Connection refused",
            "Permission denied (publickey",
            "unable to reliably start one or more daemons",
            "gpuyard: no answer from",
        ),
        "The launcher could not reach a peer over SSH",
        "Check CoreDNS, and that no network policy blocks traffic between pods in the gpuyard namespace.",
    ),
    Signature(
        "hang",
        ("Test timeout", "gpuyard: the test hung"),
        "The test stopped making progress",
        "Check the security group's rules to itself, then each node's kernel log for Xid.",
    ),
    Signature(
        "test-error",
        ("Test NCCL failure", "Test CUDA failure"),
        "The test stopped on an error",
        "Read the NCCL WARN lines in the saved logs.",
    ),
)

BY_CODE = {signature.code: signature for signature in SIGNATURES}
_CODE_OF_TEXT = {text: signature.code for signature in SIGNATURES for text in signature.texts}
_ANY_TEXT = re.compile("|".join(map(re.escape, _CODE_OF_TEXT)))


def codes_in(line: str) -> list[str]:
    return [_CODE_OF_TEXT[text] for text in _ANY_TEXT.findall(line)]
