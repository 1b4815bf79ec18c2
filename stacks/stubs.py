"""Clouds that have overlays but cannot be built yet. Each fails before anything is declared."""

from collections.abc import Callable
from typing import NoReturn

from gpuyard.errors import InputError
from gpuyard.stacks.loading import Stack


def _stub(service: str, missing: str) -> Callable[[Stack], NoReturn]:
    def refuse(_: Stack) -> NoReturn:
        raise InputError(
            f"recipe.service: {service} is a stub. Missing: {missing}. "
            "Use eks, or give an existing cluster in attach.kubeconfig."
        )

    return refuse


gke = _stub("gke", "the RoCE networks, the cluster, the a4-highgpu-8g pool and the gIB fabric profile")
aks = _stub("aks", "the cluster, the pool and the InfiniBand fabric profile, and Azure lists no 8-GPU B200 size")
oke = _stub("oke", "the network, the compute cluster, the BM.GPU.B200.8 pool and the RoCE fabric profile")
