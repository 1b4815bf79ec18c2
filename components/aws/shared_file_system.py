"""FSx for Lustre that a cluster's nodes can mount, optionally kept in step with S3."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

import pulumi
import pulumi_aws as aws

from gpuyard.components.arguments import check_arguments
from gpuyard.fabric.mounts import SHARED_PATH, Mount

_LUSTRE_PORTS = ((988, 988), (1018, 1023))
# Without DELETED, so that an `rm` never reaches the bucket.
_EVENTS = ["NEW", "CHANGED"]
# The provider's own limits are 30 minutes, and 10 for a link.
_PATIENT = pulumi.CustomTimeouts(create="1h", update="2h", delete="1h")


class SharedFileSystemArgs(TypedDict):
    vpc_id: pulumi.Input[str]
    subnet_id: pulumi.Input[str]
    client_group_id: pulumi.Input[str]
    """A security group that every node has."""
    size_gib: int
    throughput: int
    """MB/s for each TiB."""
    tags: Mapping[str, pulumi.Input[str]]
    owns_client_group: NotRequired[bool]
    """Whether rules may be added to the security group `client_group_id`."""
    bucket: NotRequired[str | None]
    """An s3:// address."""
    exports: NotRequired[bool]
    """Whether new and changed files are written back to the bucket. By default they are."""
    kms_key_arn: NotRequired[pulumi.Input[str] | None]


def lustre_mount(id: str, dns_name: str, mount_name: str) -> Mount:
    attributes = {"dnsname": dns_name, "mountname": mount_name}
    csi = {"driver": "fsx.csi.aws.com", "volumeHandle": id, "volumeAttributes": attributes}
    return Mount(name="shared", path=SHARED_PATH, csi=csi, options=["flock"])


class SharedFileSystem(pulumi.ComponentResource):
    """Another subnet or key, or a smaller size, replaces the file system and loses its data."""

    id: pulumi.Output[str]
    file_system: aws.fsx.LustreFileSystem
    mount: pulumi.Output[Mount]

    def __init__(self, name: str, args: SharedFileSystemArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check_arguments(self, name, args, SharedFileSystemArgs)
        super().__init__("gpuyard:aws:SharedFileSystem", name, None, opts)
        name, tags, clients = f"{name}-shared", args["tags"], args["client_group_id"]
        child = pulumi.ResourceOptions(parent=self, depends_on=opts.depends_on if opts else None)
        group = aws.ec2.SecurityGroup(name, vpc_id=args["vpc_id"], description="Lustre", tags=tags, opts=child)

        def allow(label: str, on: pulumi.Input[str], peer: pulumi.Input[str], *, out: bool) -> list[pulumi.Resource]:
            kinds = [aws.vpc.SecurityGroupIngressRule, *([aws.vpc.SecurityGroupEgressRule] if out else [])]
            return [
                kind(
                    f"{name}-{label}-{first}",
                    security_group_id=on,
                    referenced_security_group_id=peer,
                    ip_protocol="tcp",
                    from_port=first,
                    to_port=last,
                    tags=tags,
                    opts=child,
                )
                for kind in kinds
                for first, last in _LUSTRE_PORTS
            ]

        # At creation FSx checks only the rules among its servers, so it need not wait for the cluster.
        among_servers = allow("servers", group.id, group.id, out=True)
        allow("clients", group.id, clients, out=True)
        if args.get("owns_client_group"):
            allow("callbacks", clients, group.id, out=False)
        slow = child.merge(pulumi.ResourceOptions(depends_on=among_servers, custom_timeouts=_PATIENT))
        files = aws.fsx.LustreFileSystem(
            name,
            deployment_type="PERSISTENT_2",
            storage_type="SSD",
            # The default is 2.10, which Amazon Linux 2023 cannot mount.
            file_system_type_version="2.15",
            storage_capacity=args["size_gib"],
            per_unit_storage_throughput=args["throughput"],
            metadata_configuration={"mode": "AUTOMATIC"},
            data_compression_type="LZ4",
            subnet_ids=args["subnet_id"],
            security_group_ids=[group.id],
            kms_key_id=args.get("kms_key_arn"),
            tags=tags,
            # The engine then asks the DataGuard before it replaces the file system, and not after.
            opts=slow.merge(pulumi.ResourceOptions(delete_before_replace=True)),
        )
        if bucket := args.get("bucket"):
            export: Any = {"auto_export_policy": {"events": _EVENTS}} if args.get("exports", True) else {}
            aws.fsx.DataRepositoryAssociation(
                name,
                file_system_id=files.id,
                file_system_path="/",
                data_repository_path=bucket,
                batch_import_meta_data_on_create=True,
                s3={"auto_import_policy": {"events": _EVENTS}, **export},
                tags=tags,
                opts=slow,
            )
        self.id, self.file_system = files.id, files
        self.mount = pulumi.Output.all(files.id, files.dns_name, files.mount_name).apply(
            lambda known: lustre_mount(*known)
        )
        self.register_outputs({"id": self.id})
