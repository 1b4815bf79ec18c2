"""Find an existing AKS cluster."""

import base64

from pulumi_azure_native.containerservice import list_managed_cluster_user_credentials

from gpuyard.stacks.contract.lookup_errors import asking


def aks_kubeconfig(resource_group: str, name: str) -> str:
    absent = (
        f"attach.name: the resource group {resource_group} has no AKS cluster {name}. Check both, and the subscription."
    )
    with asking(f"the AKS cluster {name}", absent):
        found = list_managed_cluster_user_credentials(
            format="exec", resource_group_name=resource_group, resource_name=name
        )
    return base64.b64decode(found.kubeconfigs[0].value).decode()
