"""An S3 bucket for checkpoints, which a workload's service account reaches through Pod Identity."""

from collections.abc import Mapping
from typing import NotRequired, TypedDict

import pulumi
import pulumi_aws as aws

from gpuyard.components.arguments import check_arguments
from gpuyard.components.aws.roles import KMS_ACTIONS, RoleRules, role_arn

_OBJECT_ACTIONS = ("GetObject", "PutObject", "DeleteObject", "AbortMultipartUpload", "ListMultipartUploadParts")


class CheckpointsArgs(TypedDict):
    cluster_name: pulumi.Input[str]
    namespace: pulumi.Input[str]
    service_account: pulumi.Input[str]
    tags: Mapping[str, pulumi.Input[str]]
    delete_on_destroy: NotRequired[bool]
    kms_key_arn: NotRequired[pulumi.Input[str] | None]
    roles: NotRequired[RoleRules]


class Checkpoints(pulumi.ComponentResource):
    """The bucket outlives the stack unless `delete_on_destroy` is set. S3 makes it private and encrypted."""

    bucket: "aws.s3.Bucket"  # Quoted, so that only stacks with a bucket pay to import S3's SDK.

    def __init__(self, name: str, args: CheckpointsArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check_arguments(self, name, args, CheckpointsArgs)
        super().__init__("gpuyard:aws:Checkpoints", name, None, opts)
        disposable, key = args.get("delete_on_destroy", False), args.get("kms_key_arn")
        data = pulumi.ResourceOptions(parent=self, retain_on_delete=not disposable)
        self.bucket = aws.s3.Bucket(
            f"{name}-checkpoints",
            bucket_prefix=f"{name}-checkpoints-",
            force_destroy=disposable,
            tags=args["tags"],
            opts=data,
        )
        statements = [
            {"Action": ["s3:ListBucket", "s3:ListBucketMultipartUploads"], "Resource": self.bucket.arn},
            {
                "Action": [f"s3:{action}" for action in _OBJECT_ACTIONS],
                "Resource": pulumi.Output.concat(self.bucket.arn, "/*"),
            },
        ]
        if key:
            statements.append({"Action": list(KMS_ACTIONS), "Resource": key})
            aws.s3.BucketServerSideEncryptionConfiguration(
                f"{name}-checkpoints",
                bucket=self.bucket.bucket,
                rules=[
                    {
                        "apply_server_side_encryption_by_default": {
                            "sse_algorithm": "aws:kms",
                            "kms_master_key_id": key,
                        },
                        "bucket_key_enabled": True,
                    }
                ],
                opts=data,
            )
        aws.eks.PodIdentityAssociation(
            f"{name}-checkpoints",
            cluster_name=args["cluster_name"],
            namespace=args["namespace"],
            service_account=args["service_account"],
            role_arn=role_arn(self, name, "storage", args.get("roles", RoleRules()), args["tags"], statements),
            tags=args["tags"],
            opts=pulumi.ResourceOptions(parent=self),
        )
        self.register_outputs({"bucket": self.bucket.bucket})
