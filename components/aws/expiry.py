"""Timers inside AWS that delete GPU pools at a deadline, with no help from Pulumi or CI."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import pulumi
import pulumi_aws as aws

from gpuyard.components.arguments import check_arguments
from gpuyard.components.aws.roles import RoleRules, role_arn
from gpuyard.labels import OWNER_TAG, STACK_TAG


class ExpiryArgs(TypedDict):
    at: pulumi.Input[str]
    """A UTC instant in RFC 3339."""
    cluster_name: pulumi.Input[str]
    cluster_arn: pulumi.Input[str]
    node_groups: Sequence[str]
    tags: Mapping[str, pulumi.Input[str]]
    roles: NotRequired[RoleRules]


def _inconsistencies(args: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    if isinstance(at := args.get("at"), str) and not re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[-+]\d\d:\d\d)", at):
        yield "at", f"{at!r} is refused.", "Give a time such as 2027-01-31T18:00:00Z."
    if args.get("node_groups") in ([], ()):
        yield "node_groups", "it is empty, so nothing would expire.", "Name the pools."


class Expiry(pulumi.ComponentResource):
    """Deletes node groups at a deadline. Make the pools depend on it, so that it covers a crash while they start."""

    def __init__(self, name: str, args: ExpiryArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check_arguments(self, name, args, ExpiryArgs, _inconsistencies)
        super().__init__("gpuyard:aws:Expiry", name, None, opts)
        child = pulumi.ResourceOptions(parent=self)
        cluster = pulumi.Output.from_input(args["cluster_arn"]).apply(
            lambda arn: arn.replace(":cluster/", ":nodegroup/")
        )
        own_groups = [pulumi.Output.concat(cluster, f"/{node_group}/*") for node_group in args["node_groups"]]
        # On a shared cluster someone else's node group may have the same name, and the timer must not delete it.
        own_tags = {
            f"aws:ResourceTag/{key}": args["tags"][key] for key in (OWNER_TAG, STACK_TAG) if key in args["tags"]
        }
        only_ours = {"Condition": {"StringEquals": own_tags}} if own_tags else {}
        statement = {"Action": "eks:DeleteNodegroup", "Resource": own_groups, **only_ours}
        role = role_arn(self, name, "expiry", args.get("roles", RoleRules()), args["tags"], [statement])
        # Schedules cannot carry tags. Their group can, which lets a sweep find them.
        group = aws.scheduler.ScheduleGroup(f"{name}-expiry", tags=args["tags"], opts=child)
        for node_group in args["node_groups"]:
            aws.scheduler.Schedule(
                f"{name}-expire-{node_group}",
                group_name=group.name,
                # Delete, not scale: only an ACTIVE group can be scaled. Repeat, since a single shot can miss.
                schedule_expression="rate(10 minutes)",
                start_date=args["at"],
                flexible_time_window={"mode": "OFF"},
                target={
                    "arn": "arn:aws:scheduler:::aws-sdk:eks:deleteNodegroup",
                    "role_arn": role,
                    "input": pulumi.Output.json_dumps(
                        {"ClusterName": args["cluster_name"], "NodegroupName": node_group}
                    ),
                    # The next firing is the retry. A queued one could delete the pool after an extension.
                    "retry_policy": {"maximum_retry_attempts": 0, "maximum_event_age_in_seconds": 60},
                },
                # When the cluster is replaced, the old pool keeps its timer until it is gone.
                opts=child.merge(pulumi.ResourceOptions(replace_on_changes=["target"])),
            )
        self.register_outputs({})
