"""The further add-ons of a cluster that the stack makes, with what only the program can give them."""

from collections.abc import Sequence

import pulumi

from gpuyard.components.aws.addons import MOUNTPOINT_DRIVER
from gpuyard.components.aws.cluster import Addon
from gpuyard.components.aws.datasets import DatasetReader
from gpuyard.components.aws.s3_location import S3Location
from gpuyard.stacks.eks.plan import EksPlan
from gpuyard.stacks.eks.state import NAME


def further_addons(plan: EksPlan, after: Sequence[pulumi.Resource]) -> dict[str, Addon]:
    config = plan.config
    addons = {
        name: Addon(
            addon.version,
            addon.configuration or ({} if plan.state.addon_is_configured(name) else None),
            (addon.service_account, addon.role_arn) if addon.service_account and addon.role_arn else None,
        )
        for name, addon in config.addons.items()
    }
    # The Lustre driver needs no role or region: it uses those only to make file systems, and we give it ours.
    if config.storage.datasets:
        reader = DatasetReader(
            NAME,
            {
                "locations": list(map(S3Location.parse, config.storage.datasets.values())),
                "kms_key_arn": config.kms_key_arn,
                "roles": plan.roles,
                "tags": plan.tags,
            },
            pulumi.ResourceOptions(depends_on=list(after)),
        )
        addons[MOUNTPOINT_DRIVER] = addons[MOUNTPOINT_DRIVER]._replace(identity=reader.identity)
    return addons
