"""What an update says about its node groups: the cost of a failure, how to look at a node, and drift."""

import shlex

import pulumi
from pulumi.resource import DependencyResource

from gpuyard.stacks.eks.account.live_state import Group
from gpuyard.stacks.eks.config.resolved import EksSettings
from gpuyard.stacks.eks.state import NODE_GROUP


def node_access(settings: EksSettings) -> str:
    account = shlex.join(settings.account_flags)
    return (
        "Inspect a node that has not joined with:\n"
        f"  aws ec2 get-console-output --latest --output text {account} --instance-id INSTANCE_ID\n"
        f"  aws ssm start-session {account} --target INSTANCE_ID"
    )


def note_launch(name: str, parent: pulumi.Resource, group: Group, cost: float | None, settings: EksSettings) -> None:
    """Log what a failed node group would cost before it starts, since a provider's failure stops the program."""
    if group.stored and not group.hopeless:
        return
    lines = [f"This node group is made again, because {group.hopeless}."] if group.hopeless else []
    if cost != 0 and not pulumi.runtime.is_dry_run():
        price = f", at up to ${cost:,.2f} an hour" if cost else ""
        lines += [
            "This is only advice. If this node group ends in CREATE_FAILED, it stays so, and its Auto Scaling group "
            f"may still launch instances later{price}. `pulumi up` then makes it again, and `pulumi destroy` "
            "deletes it.",
            node_access(settings),
        ]
    if lines:
        urn = pulumi.create_urn(name, NODE_GROUP, parent)
        urn.apply(lambda known: pulumi.log.info("\n".join(lines), DependencyResource(known)))


def warn_of_drift(pool: str, group: Group, image: pulumi.Output[str] | None, template: pulumi.Output[str]) -> None:
    """The nodes are being left as they are, so say where they differ from what the stack declares."""

    def compare(release: str | None, version: str) -> None:
        assert group.live
        if release not in (None, group.live.release_version):
            pulumi.log.warn(
                f"Pool {pool} runs the image {group.live.release_version}, not the stack's {release}, and was left "
                f"so. To keep that image, give it in pools.{pool}.image."
            )
        if (used := group.live.launch_templates[0].version) != version:
            pulumi.log.warn(
                f"Pool {pool} runs version {used} of its launch template, not {version}, and was left so. "
                "It gets the stack's version when it is next restarted, or scaled to 0 and back."
            )

    pulumi.Output.all(image, template).apply(lambda known: compare(*known))
