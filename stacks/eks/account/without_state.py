"""How to stop an EKS stack's GPUs when its state cannot be read, and so no update can run."""

import shlex
from contextlib import suppress

import pulumi_aws as aws

from gpuyard.errors import GpuyardError
from gpuyard.labels import OWNER_TAG, STACK_TAG
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.contract.lookup_errors import asking
from gpuyard.stacks.eks.config.resolved import EksSettings


def commands_that_empty_pools(stack: Stack, settings: EksSettings) -> list[str]:
    account, cluster = shlex.join(settings.account_flags), stack.config.cluster.name or _tagged_cluster(stack)
    empty = f"aws eks update-nodegroup-config {account} --cluster-name {cluster or 'CLUSTER'}"
    groups = list(stack.config.pools)
    with suppress(GpuyardError), asking("the cluster's node groups"):  # A roll gives a pool's groups other names.
        listed = aws.eks.get_node_groups(cluster_name=cluster).names if cluster else None
        groups = sorted(name for name in listed or groups if name.partition("_")[0] in groups)
    return [
        "To stop the GPU nodes meanwhile, which ends their jobs, check that this is your cluster, and run:",
        *(f"  {empty} --nodegroup-name {name} --scaling-config minSize=0,desiredSize=0" for name in groups),
        *([] if cluster else [f"`aws eks list-clusters {account}` shows the name to put for CLUSTER."]),
    ]


def _tagged_cluster(stack: Stack) -> str | None:
    """None unless exactly one has the stack's name and owner. Two projects can each have a stack of one name."""
    own = {STACK_TAG: stack.name, OWNER_TAG: stack.config.testbed.owner}.items()
    with suppress(GpuyardError), asking("the account's clusters"):
        names = aws.eks.get_clusters().names or []
        tagged = [name for name in names if own <= (aws.eks.get_cluster(name=name).tags or {}).items()]
        return tagged[0] if len(tagged) == 1 else None
    return None
