"""The vCPU quotas: those of P and G instances for the GPU pools, and the Standard one for the CPU pool."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.stacks.contract.doctor import Result
from gpuyard.stacks.eks.clients import Clients


@dataclass(frozen=True)
class _Quota:
    name: str
    code: str
    market: str
    types: str
    """Matches the start of each instance type that it counts."""


_STANDARD = _Quota("on-demand Standard", "L-1216C47A", "on-demand", "(?!dl|hpc|inf|mac|trn)[acdhimrtz]")
_ON_DEMAND_P = _Quota("on-demand P", "L-417A185B", "on-demand", "p")
_ON_DEMAND_G = _Quota("on-demand G and VT", "L-DB2E81BA", "on-demand", "g|vt")
_SPOT_G = _Quota("spot G and VT", "L-3819A6DF", "spot", "g|vt")
_SPOT_P = _Quota("spot P", "L-7212CCBC", "spot", "p")
_SPOT_P5 = _Quota("spot P5", "L-C4BD4855", "spot", "p[5-9]")


def check_quota(aws: Clients, market: str, needed: int, instance_type: str) -> Iterator[Result]:
    """Check the vCPU quota that the GPU pools count against."""
    if instance_type.startswith("g"):
        yield _judge(aws, _SPOT_G if market == "spot" else _ON_DEMAND_G, needed)
    elif market == "on-demand":
        yield _judge(aws, _ON_DEMAND_P, needed)
    elif instance_type.startswith("p4") or not _is_listed(aws, _SPOT_P5):
        yield _judge(aws, _SPOT_P, needed)
    elif instance_type.startswith("p5"):
        yield _judge(aws, _SPOT_P5, needed)
    else:
        # AWS does not say which of the two counts P6, so it is a problem only if both are too low.
        results = [_judge(aws, quota, needed) for quota in (_SPOT_P5, _SPOT_P)]
        statuses, messages, remedies = zip(*results, strict=True)
        yield (
            statuses[0] if len(set(statuses)) == 1 else "warning",
            f"Either of two quotas may count {instance_type}. {' '.join(messages)}",
            "; ".join(filter(None, remedies)),
        )


def check_cpu_quota(aws: Clients, instance_type: str, needed: int) -> Iterator[Result]:
    if re.match(_STANDARD.types, instance_type):
        yield _judge(aws, _STANDARD, needed)
    else:
        yield "warning", f"{instance_type} is not a Standard type.", "Check its family's quota by hand."


def _is_listed(aws: Clients, quota: _Quota) -> bool:
    """AWS has published the spot P quota both as one and with P5 apart."""
    query = {"ServiceCode": "ec2", "QuotaCode": quota.code}
    return bool(aws.find("NoSuchResource", "service-quotas", "get_aws_default_service_quota", **query))


def _judge(aws: Clients, quota: _Quota, needed: int) -> Result:
    query = {"ServiceCode": "ec2", "QuotaCode": quota.code}
    # An account that never had the quota changed may have no value of its own.
    found = aws.find("NoSuchResource", "service-quotas", "get_service_quota", **query)
    limit = int((found or aws("service-quotas").get_aws_default_service_quota(**query))["Quota"]["Value"])
    request = (
        f"aws service-quotas request-service-quota-increase --region {aws.region} --service-code ec2 "
        f"--quota-code {quota.code} --desired-value"
    )
    need = f"{needed} {quota.name} vCPUs are needed"
    if limit < needed:
        return "problem", f"{need}, and the quota is {limit}.", f"{request} {needed}"
    if (used := _running_vcpus(aws, quota)) + needed > limit:
        remedy = f"Unless those are this stack's own: {request} {used + needed}"
        return "warning", f"{need}, and {used} of {limit} are in use.", remedy
    return "ok", f"{need}, and {limit - used} of {limit} are free.", ""


def _running_vcpus(aws: Clients, quota: _Quota) -> int:
    """Capacity Blocks are a third market, with a quota of their own."""
    filters = [{"Name": "instance-state-name", "Values": ["pending", "running"]}]
    return sum(
        instance["CpuOptions"]["CoreCount"] * instance["CpuOptions"]["ThreadsPerCore"]
        for instance in aws.every("ec2", "describe_instances", "Reservations[].Instances[]", Filters=filters)
        if instance.get("InstanceLifecycle", "on-demand") == quota.market
        and re.match(quota.types, instance["InstanceType"])
    )
