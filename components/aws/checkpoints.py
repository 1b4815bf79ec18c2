"""An S3 bucket for checkpoints, which a workload's service account reaches through Pod Identity."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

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
    teams: NotRequired[Sequence[str]]
    """Namespaces whose default service account may use the prefix of the namespace's name."""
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
        if key:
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
        users = [(f"{name}-checkpoints", name, args["namespace"], args["service_account"], "")]
        users += [
            (f"{name}-checkpoints/{team}", f"{name}-team-{team}", team, "default", f"{team}/")
            for team in args.get("teams", ())
        ]
        for label, role, namespace, account, prefix in users:
            statements = [*self._statements(prefix), *([{"Action": list(KMS_ACTIONS), "Resource": key}] if key else [])]
            aws.eks.PodIdentityAssociation(
                label,
                cluster_name=args["cluster_name"],
                namespace=namespace,
                service_account=account,
                role_arn=role_arn(self, role, "storage", args.get("roles", RoleRules()), args["tags"], statements),
                tags=args["tags"],
                opts=pulumi.ResourceOptions(parent=self),
            )
        self.register_outputs({"bucket": self.bucket.bucket})

    def _statements(self, prefix: str) -> list[dict[str, Any]]:
        listing = {"Action": ["s3:ListBucket", "s3:ListBucketMultipartUploads"], "Resource": self.bucket.arn}
        if prefix:  # S3 cannot limit a list of unfinished uploads to a prefix.
            listing |= {"Action": ["s3:ListBucket"], "Condition": {"StringLike": {"s3:prefix": f"{prefix}*"}}}
        objects = pulumi.Output.concat(self.bucket.arn, f"/{prefix}*")
        return [listing, {"Action": [f"s3:{action}" for action in _OBJECT_ACTIONS], "Resource": objects}]
