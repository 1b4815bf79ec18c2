"""Check the file system and the buckets that the user supplies. They are only ever read."""

import pulumi
import pulumi_aws as aws

from gpuyard.components.aws.s3_location import S3Location
from gpuyard.components.aws.shared_file_system import lustre_mount
from gpuyard.errors import GpuyardError, InputError
from gpuyard.fabric.mounts import Mount
from gpuyard.stacks.contract.lookup_errors import asking
from gpuyard.stacks.eks.config.resolved import EksSettings


def supplied_file_system(id: str, vpc_id: str, settings: EksSettings) -> Mount:
    """Through boto3, since the provider has no lookup for Lustre."""
    path = "storage.shared.id"
    with asking(id, f"{path}: {id} is not in {settings.region} for this account. Check the id and aws:region."):
        (found,) = settings.clients(attempts=3)("fsx").describe_file_systems(FileSystemIds=[id])["FileSystems"]
    if found["FileSystemType"] != "LUSTRE":
        raise InputError(f"{path}: {id} is FSx for {found['FileSystemType']}. Give one for Lustre.")
    if found["Lifecycle"] not in ("AVAILABLE", "UPDATING", "MISCONFIGURED"):
        raise InputError(f"{path}: {id} is {found['Lifecycle']}. Give one that is AVAILABLE.")
    if found["VpcId"] != vpc_id:
        raise InputError(f"{path}: {id} is in {found['VpcId']}, and the nodes are in {vpc_id}. Give one in their VPC.")
    if found.get("FileSystemTypeVersion") == "2.10":
        raise InputError(f"{path}: {id} runs Lustre 2.10, which Amazon Linux 2023 cannot mount. Upgrade it.")
    return lustre_mount(id, found["DNSName"], found["LustreConfiguration"]["MountName"])


def require_bucket(path: str, url: str, region: str) -> None:
    bucket = S3Location.parse(url).bucket
    try:
        with asking(bucket, f"{path}: there is no bucket {bucket} in {region}. Check its name and its region."):
            home = aws.s3.get_bucket(bucket=bucket).bucket_region
    except InputError:
        raise
    except GpuyardError as error:
        # The deployer may lack the access to the bucket that the jobs have.
        pulumi.log.warn(f"{path}: not checked. The bucket must exist, in {region}. {error}")
        return
    if home != region:
        raise InputError(f"{path}: {bucket} is in {home}. Give a bucket in {region}.")
