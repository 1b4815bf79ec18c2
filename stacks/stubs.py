"""Clouds on which gpuyard attaches to a cluster, but creates none. Each fails before anything is declared."""

from collections.abc import Callable
from typing import NoReturn

from gpuyard.errors import InputError
from gpuyard.stacks.loading import Stack


def _stub(service: str, missing: str, attach: str) -> Callable[[Stack], NoReturn]:
    def refuse(_: Stack) -> NoReturn:
        raise InputError(
            f"recipe.service: {service} is a stub for creating clusters. Missing: {missing}. "
            f"Give an existing cluster in {attach}, as the stack {service}-b200-attach does."
        )

    return refuse


aks = _stub(
    "aks", "the cluster and the pool, since Azure lists no 8-GPU B200 size", "attach.resourceGroup and attach.name"
)
oke = _stub("oke", "the network, the compute cluster and the BM.GPU.B200.8 pool", "attach.kubeconfig")
