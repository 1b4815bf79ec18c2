"""What the CPU and GPU launch templates share."""

from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_aws as aws

from gpuyard.labels import EXPIRY_TAG


def launch_template(
    name: str,
    *,
    root_device: pulumi.Input[str],
    disk_gib: int,
    tags: Mapping[str, str],
    instance_tags: Mapping[str, str],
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
