"""Refuse the edits that EKS cannot make to a running cluster. No consent would make them work."""

from collections.abc import Iterator

from gpuyard.stacks.checks.supplied_but_ours import SUPPLIED_BUT_OURS
from gpuyard.stacks.eks.account.live_state import LiveState
from gpuyard.stacks.eks.account.supplied import Subnet
from gpuyard.stacks.eks.config.model import EksConfig
from gpuyard.stacks.eks.state import EksState

_NEW_STACK = "Undo the edit, or build a new stack."


def impossible_edits(config: EksConfig, state: EksState, live: LiveState, subnets: list[Subnet]) -> Iterator[str]:
    made = state.cluster
    if config.cluster.name:
        return
    if made and live.cluster:
        own_cidr, vpc = state.own_vpc[1], live.cluster.vpc_config.vpc_id
        stays = f"the cluster is in {vpc}, and EKS cannot move it to another VPC. {_NEW_STACK}"
        if bool(own_cidr) == bool(subnets) or (subnets and subnets[0].vpc_id != vpc):
            yield f"network.subnetIds: {stays}"
        elif own_cidr not in (None, config.network.cidr):
            yield f"network.cidr: {config.network.cidr} needs a new VPC in place of {own_cidr}, but {stays}"
        if (key := made.kms_key) and config.kms_key_arn not in (None, key):
            yield f"kmsKeyArn: the cluster's secrets are under {key}, and EKS cannot change that key. {_NEW_STACK}"
    # A VPC of ours can be peered once it exists, and its endpoint then closed.
    has_way_in = made and (config.cluster.api_cidrs or not made.was_declared_public)
    if not (config.cluster.public_cidrs or subnets or has_way_in):
        yield (
            "cluster.publicCidrs: [] closes the public endpoint, and nothing has a route into the stack's own VPC. "
            "Give your address range, or subnets of a VPC that you can reach in network.subnetIds."
        )


def own_parts_supplied(config: EksConfig, state: EksState) -> Iterator[str]:
    """A part that the stack made, and that the config now supplies, would leave the program and be deleted."""
    supplied = {"cluster.name": [config.cluster.name], "network.subnetIds": config.network.subnet_ids}
    supplied |= {f"iam.roles.{purpose}": [arn] for purpose, arn in config.iam.roles.model_dump().items()}
    supplied["storage.shared.id"] = [config.storage.shared.id]
    for name, pool in config.pools.items():
        supplied[f"pools.{name}.securityGroupId"] = [pool.security_group_id]
        supplied[f"pools.{name}.extraSecurityGroupIds"] = pool.extra_security_group_ids
    for path, value in ((path, value) for path, values in supplied.items() for value in filter(None, values)):
        # A role's id is its name, which IAM takes in any case and under any path.
        if value.rpartition("/")[2].lower() in state.suppliable_ids:
            yield f"{path}: {value} {SUPPLIED_BUT_OURS}"
