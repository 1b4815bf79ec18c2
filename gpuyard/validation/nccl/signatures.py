"""Known failure texts of nccl-tests, NCCL, libfabric and MPI. reasons.py has each code's cause and remedy."""

import re
from typing import NamedTuple


class Signature(NamedTuple):
    code: str
    texts: tuple[str, ...]
    only_with: str = ""
    """A pattern that the line must also match."""
    explains: tuple[str, ...] = ()
    """Vaguer codes that are not reported when this signature matches."""


_TRANSFER = ("completed with error",)
# The most telling first. A code may have several rows.
SIGNATURES = (
    Signature("nvls-broken", ("Proceeding without NVLS support",), explains=("fabric-manager",)),
    Signature("fabric-manager", ("system not yet initialized", "Failed to bind NVLink SHARP"), explains=("gpu-error",)),
    Signature("fabric-manager", ("nvls.cc",), r"WARN Cuda failure (?!2 |'out of memory)", ("gpu-error",)),
    Signature("no-channel", ("Check the IMEX channel configuration",), explains=("gpu-error",)),
    Signature("imex-down", ("nvidia-imex-ctl",), "available but not working", ("gpu-error",)),
    Signature("no-gpu-code", ("no kernel image is available",), explains=("gpu-error",)),
    Signature("driver-too-old", ("CUDA driver version is insufficient",), explains=("gpu-error",)),
    Signature(
        "tcp-fallback",
        (
            *("Using network Socket", "via NET/Socket", "NET/Plugin: Could not find"),
            *("aws-ofi-nccl initialization failed", "No eligible providers were found"),
        ),
    ),
    Signature(
        "provider-not-efa",
        ("Provider is tcp", "provider is tcp", "Provider is sockets", "provider is sockets", "-61 (No data available)"),
    ),
    Signature("gpudirect-off", ("GDR disabled on GDR-supported instance type", "dma-buf attach failed")),
    Signature(
        "memlock",
        ("(-12) Cannot allocate memory", "Failure to post internal receive buffers"),
        explains=("memory-registration",),
    ),
    Signature(
        "memlock",
        ("Unable to register memory", "ibv_reg_mr"),
        r"RC: -12\b|Cannot allocate memory",
        ("memory-registration",),
    ),
    Signature("memory-registration", ("Unable to register memory", "ibv_reg_mr"), r"Unable|failed"),
    Signature("rdma-link", ("Got completion from peer", "Got completion with error"), explains=("peer-died",)),
    Signature(
        "peer-died",
        ("Invalid receiver queue pair number", "Bad queue pair"),
        explains=("security-group", "fabric-error"),
    ),
    Signature("peer-died", _TRANSFER, r"Error: (9|4124)\b|previously established", ("security-group", "fabric-error")),
    Signature(
        "security-group", ("Unable to insert remote address", "Unresponsive receiver"), explains=("fabric-error",)
    ),
    Signature("security-group", _TRANSFER, r"Error: (15|4126)\b|security group", ("fabric-error",)),
    Signature("fabric-error", _TRANSFER),
    Signature("peer-died", ("remote process exited or there was a network error", "Connection closed by remote peer")),
    Signature("gpu-error", ("NVRM: Xid", "unhandled cuda error", "launch failure", "ECC error")),
    Signature("socket-interface", ("no socket interface found",)),
    Signature("shared-memory", ("Error while creating shared memory segment",)),
    Signature(
        "peer-unreachable",
        (
            *("Could not resolve hostname", "Permission denied (publickey", "ssh: connect to host"),
            *("unable to reliably start one or more daemons", "gpuyard: no answer from"),
        ),
    ),
    Signature("rank-connection", ("Connection refused", "No route to host"), r"^(?!.*\bssh\b)"),
    Signature("hang", ("Test timeout", "gpuyard: the test hung")),
    Signature(
        "test-error", ("Test NCCL failure", "Test CUDA failure", "exited on signal", "An error occurred in MPI_")
    ),
)
_ANY_TEXT = re.compile("|".join(re.escape(text) for signature in SIGNATURES for text in signature.texts))


def signatures_in(line: str) -> list[Signature]:
    candidates = SIGNATURES if _ANY_TEXT.search(line) else ()
    return [item for item in candidates if any(text in line for text in item.texts) and re.search(item.only_with, line)]
