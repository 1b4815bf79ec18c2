"""Everything that gpuyard knows of AKS."""

from dataclasses import replace

from gpuyard.clouds.definition import CloudDefinition, attach_only
from gpuyard.clouds.hardware import GB200
from gpuyard.fabric.profile import INFINIBAND

AKS_FABRIC = INFINIBAND.model_copy(update={"env": {"NCCL_IB_PCI_RELAXED_ORDERING": "1"}})
refuse = attach_only(
    "aks", "the cluster and the pool, since Azure lists no 8-GPU B200 size", "attach.resourceGroup and attach.name"
)
AKS = CloudDefinition(
    cloud=refuse,
    extra="azure",
    instance_types=[replace(GB200, name="Standard_ND128isr_NDR_GB200_v6", service="aks", fabric="aks")],
    not_built={
        "Standard_ND96isr_B200_v6": (
            "Azure lists no such size. Its Blackwell sizes are Standard_ND128isr_NDR_GB200_v6, "
            "Standard_ND128isr_GB300_v6 and the NC RTXPRO6000BSE v6 series, which gpuyard does not build."
        )
    },
    fabrics={"aks": AKS_FABRIC},
    images_bring={system: {"driver": False} for system in (None, "ubuntu")},
    find_kubeconfig="gpuyard.stacks.aks.lookups:aks_kubeconfig",
    stand_in="gpuyard.rehearsal.azure:Azure",
)
