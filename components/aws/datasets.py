"""Existing buckets that jobs read through Mountpoint, and a role that can read nothing else."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import pulumi

from gpuyard.components.arguments import check_arguments
from gpuyard.components.aws.roles import RoleRules, role_arn
from gpuyard.components.aws.s3_location import S3Location
from gpuyard.fabric.mounts import DATASETS_PATH, Mount


class DatasetReaderArgs(TypedDict):
    locations: Sequence[S3Location]
    tags: Mapping[str, pulumi.Input[str]]
    kms_key_arn: NotRequired[pulumi.Input[str] | None]
    roles: NotRequired[RoleRules]


def dataset_mount(name: str, location: S3Location, region: str) -> Mount:
    # Pods cannot reach instance metadata, where Mountpoint would learn its region and the speed of its network.
    options = ["read-only", "allow-other", f"region {region}", "maximum-throughput-gbps 100"]
    return Mount(
        name=f"dataset-{name}",
        path=f"{DATASETS_PATH}/{name}",
        read_only=True,
        csi={"driver": "s3.csi.aws.com", "volumeAttributes": {"bucketName": location.bucket}},
        options=[*options, *([f"prefix {location.prefix}"] if location.prefix else [])],
    )


class DatasetReader(pulumi.ComponentResource):
    identity: tuple[str, pulumi.Output[str]]
    """For the Mountpoint add-on: its service account, and the role."""

    def __init__(self, name: str, args: DatasetReaderArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check_arguments(self, name, args, DatasetReaderArgs)
        super().__init__("gpuyard:aws:DatasetReader", name, None, opts)
        locations = sorted(set(args["locations"]))
        objects = [f"arn:aws:s3:::{bucket}/{prefix}*" for bucket, prefix in locations]
        statements: list[dict[str, Any]] = [{"Action": ["s3:GetObject"], "Resource": objects}]
        for bucket, prefix in locations:
            within = {"Condition": {"StringLike": {"s3:prefix": f"{prefix}*"}}} if prefix else {}
            statements.append({"Action": ["s3:ListBucket"], "Resource": [f"arn:aws:s3:::{bucket}"], **within})
        if key := args.get("kms_key_arn"):
            through_s3 = {"StringLike": {"kms:ViaService": "s3.*.amazonaws.com"}}
            statements.append({"Action": ["kms:Decrypt"], "Resource": [key], "Condition": through_s3})
        rules, after = args.get("roles", RoleRules()), opts.depends_on if opts else None
        self.identity = "s3-csi-driver-sa", role_arn(self, name, "datasets", rules, args["tags"], statements, after)
        self.register_outputs({})
