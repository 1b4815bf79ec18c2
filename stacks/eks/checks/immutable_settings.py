"""Refuse the edits that EKS cannot make to a running cluster. No consent would make them work."""

from collections.abc import Iterator

from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.eks.account.live_state import NAME, Running
from gpuyard.stacks.eks.account.supplied import Subnet
from gpuyard.stacks.eks.config.model import eks_config
from gpuyard.support.trees import lookup

_NEW_STACK = "Undo the edit, or build a new stack."


def impossible_edits(stack: Stack, running: Running, subnets: list[Subnet]) -> Iterator[str]:
    config, made = eks_config(stack.config), lookup(running.stored_cluster, "inputs", {})
    if config.cluster.name:
        return
    if running.cluster:
        own_cidr = lookup(stack.deployed.all("aws:ec2/vpc:Vpc"), f"{NAME}-vpc.inputs.cidrBlock")
        vpc = running.cluster.vpc_config.vpc_id
        stays = f"the cluster is in {vpc}, and EKS cannot move it to another VPC. {_NEW_STACK}"
        if bool(own_cidr) == bool(subnets) or (subnets and subnets[0].vpc_id != vpc):
            yield f"network.subnetIds: {stays}"
        elif own_cidr not in (None, config.network.cidr):
            yield f"network.cidr: {config.network.cidr} needs a new VPC in place of {own_cidr}, but {stays}"
        key = lookup(made, "encryptionConfig.provider.keyArn")
        if key and config.kms_key_arn not in (None, key):
            yield f"kmsKeyArn: the cluster's secrets are under {key}, and EKS cannot change that key. {_NEW_STACK}"
    # A VPC of ours can be peered once it exists, and its endpoint then closed.
    has_way_in = made and (config.cluster.api_cidrs or not lookup(made, "vpcConfig.endpointPublicAccess"))
    if not (config.cluster.public_cidrs or subnets or has_way_in):
        yield (
            "cluster.publicCidrs: [] closes the public endpoint, and nothing has a route into the stack's own VPC. "
            "Give your address range, or subnets of a VPC that you can reach in network.subnetIds."
        )
