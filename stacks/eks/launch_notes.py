"""Say what a node group that fails leaves behind, and how to look at its nodes."""

import shlex

import pulumi
from pulumi.resource import DependencyResource

from gpuyard.stacks.eks.running import NODE_GROUP, Group
from gpuyard.stacks.eks.settings import EksSettings


def node_access(settings: EksSettings) -> str:
    account = shlex.join(["--region", settings.region, *settings.aws_flags])
    return (
        "Inspect a node that has not joined with:\n"
        f"  aws ec2 get-console-output --latest --output text {account} --instance-id INSTANCE_ID\n"
        f"  aws ssm start-session {account} --target INSTANCE_ID"
    )


def note_launch(name: str, parent: pulumi.Resource, group: Group, cost: float | None, settings: EksSettings) -> None:
    """Pulumi stops the program when a provider fails, so this is said beforehand, where the error would appear."""
    if group.stored and not group.hopeless:
        return
    lines = [f"This node group is made again, because {group.hopeless}."] if group.hopeless else []
    if cost != 0 and not pulumi.runtime.is_dry_run():
        price = f", at up to ${cost:,.2f} an hour" if cost else ""
        lines += [
            "If this node group ends in CREATE_FAILED, it stays so, and its Auto Scaling group may still launch "
            f"instances later{price}. `pulumi up` then makes it again, and `pulumi destroy` deletes it.",
            node_access(settings),
        ]
    if lines:
        urn = pulumi.create_urn(name, NODE_GROUP, parent)
        urn.apply(lambda known: pulumi.log.info("\n".join(lines), DependencyResource(known)))
