"""The vCPU quotas for P instances."""

from collections.abc import Iterator

from gpuyard.aws_clients import Clients
from gpuyard.doctor.findings import Result

_CODES = {"on-demand": "L-417A185B", "spot": "L-7212CCBC"}


def check_quota(aws: Clients, market: str, needed: int) -> Iterator[Result]:
    quota = {"ServiceCode": "ec2", "QuotaCode": _CODES[market]}
    # An account that never had the quota changed may have no value of its own.
    found = aws.find("NoSuchResource", "service-quotas", "get_service_quota", **quota)
    limit = int((found or aws("service-quotas").get_aws_default_service_quota(**quota))["Quota"]["Value"])
    request = (
        f"aws service-quotas request-service-quota-increase --region {aws.region} --service-code ec2 "
        f"--quota-code {_CODES[market]} --desired-value"
    )
    if limit < needed:
        yield "problem", f"{needed} {market} P vCPUs are needed, and the quota is {limit}.", f"{request} {needed}"
    elif (used := _running_vcpus(aws, market)) + needed > limit:
        remedy = f"Unless those are this stack's own: {request} {used + needed}"
        yield "warning", f"{needed} vCPUs are needed, and {used} of {limit} are in use.", remedy
    else:
        yield "ok", f"{needed} vCPUs are needed, and {limit - used} of {limit} are free.", ""


def _running_vcpus(aws: Clients, market: str) -> int:
    """Capacity Blocks are a third market, with a quota of their own."""
    filters = [
        {"Name": "instance-type", "Values": ["p*"]},
        {"Name": "instance-state-name", "Values": ["pending", "running"]},
    ]
    return sum(
        instance["CpuOptions"]["CoreCount"] * instance["CpuOptions"]["ThreadsPerCore"]
        for instance in aws.every("ec2", "describe_instances", "Reservations[].Instances[]", Filters=filters)
        if instance.get("InstanceLifecycle", "on-demand") == market
    )
