"""What the CPU and GPU node groups share."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import pulumi
import pulumi_aws as aws

from gpuyard.labels import EXPIRY_TAG


def launch_template(
    name: str,
    *,
    root_device: pulumi.Input[str],
    disk_gib: int,
    tags: Mapping[str, pulumi.Input[str]],
    instance_tags: Mapping[str, pulumi.Input[str]],
    kms_key_arn: pulumi.Input[str] | None,
    opts: pulumi.ResourceOptions,
    **settings: Any,
) -> aws.ec2.LaunchTemplate:
    return aws.ec2.LaunchTemplate(
        name,
        block_device_mappings=[
            {
                "device_name": root_device,
                # The provider takes these two flags as text.
                "ebs": {
                    "volume_size": disk_gib,
                    "volume_type": "gp3",
                    "encrypted": "true",
                    "kms_key_id": kms_key_arn,
                    "delete_on_termination": "true",
                },
            }
        ],
        # One hop keeps ordinary pods away from the node's credentials.
        metadata_options={"http_endpoint": "enabled", "http_tokens": "required", "http_put_response_hop_limit": 1},
        tag_specifications=[
            {"resource_type": kind, "tags": {"Name": name, **instance_tags}}
            for kind in ("instance", "volume", "network-interface")
        ],
        # Any edit to a template, even to its own tags, makes the next version unknown in a preview, which reads as a
        # restart of every node. So it keeps the tags that it was made with, and gets no deadline that could go stale.
        tags={key: value for key, value in tags.items() if key != EXPIRY_TAG},
        opts=opts.merge(pulumi.ResourceOptions(ignore_changes=["tags", "tagsAll"])),
        **settings,
    )


def pinned_version(template: aws.ec2.LaunchTemplate) -> aws.eks.NodeGroupLaunchTemplateArgsDict:
    return {"id": template.id, "version": template.latest_version.apply(lambda number: str(int(number)))}


def auto_scaling_group_of(group: aws.eks.NodeGroup) -> pulumi.Output[str]:
    return group.resources.apply(lambda made: (made[0].autoscaling_groups or [])[0].name or "")


def tag_auto_scaling_group(
    name: str, group: aws.eks.NodeGroup, tags: Mapping[str, pulumi.Input[str]], parent: pulumi.Resource
) -> None:
    """EKS does not copy a node group's tags. These tags do not reach the instances, so an edit restarts no node."""
    for key, value in tags.items():
        if not key.startswith("gpuyard:"):
            aws.autoscaling.Tag(
                f"{name}-{quote(key)}",
                autoscaling_group_name=auto_scaling_group_of(group),
                tag={"key": key, "value": value, "propagate_at_launch": False},
                opts=pulumi.ResourceOptions(parent=parent, deleted_with=group),
            )
