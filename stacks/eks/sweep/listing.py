"""List everything in a region that a testbed could have left, each with the call that deletes it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from botocore.exceptions import ClientError

from gpuyard.labels import OWNER_TAG, REGION_TAG, TESTBED_TAG
from gpuyard.stacks.eks.clients import Clients, error_code

_GONE_STATES = ("deleted", "terminated")


@dataclass(frozen=True)
class AwsResource:
    kind: str
    id: str
    tags: dict[str, str] = field(compare=False)
    delete: Callable[[], object] = field(compare=False)
    vpc: str | None = field(default=None, compare=False)
    busy: tuple[str, ...] = field(default=(), compare=False)
    """Error codes that, for this kind alone, mean "ask again later"."""


Lister = Callable[[Clients], Iterable[AwsResource]]
_Deletion = str | Callable[[Any, dict], object]


def is_gone(error: Exception) -> bool:
    return any(text in error_code(error) for text in ("NotFound", "NoSuchEntity", "InvalidPlacementGroup.Unknown"))


def _tags(entries: list[dict[str, str]] | None) -> dict[str, str]:
    return {entry["Key"]: entry.get("Value", "") for entry in entries or []}


def _unless_gone(call: Callable[..., Any], **parameters: Any) -> Any:
    """Something may be deleted between its listing and a question about it."""
    try:
        return call(**parameters)
    except ClientError as error:
        if not is_gone(error):
            raise
        return None


def _ec2(kind: str, listing: str, expression: str, id_field: str, delete: _Deletion) -> Lister:
    def lister(aws: Clients) -> Iterator[AwsResource]:
        ec2 = aws("ec2")
        for entry in aws.every("ec2", listing, expression):
            state = entry.get("State", "")
            if str(state["Name"] if isinstance(state, dict) else state).lower() in _GONE_STATES:
                continue
            if isinstance(delete, str):
                many = delete.endswith("s") and not delete.endswith("ss")
                call = partial(
                    getattr(ec2, delete),
                    **({f"{id_field}s": [entry[id_field]]} if many else {id_field: entry[id_field]}),
                )
            else:
                call = partial(delete, ec2, entry)
            yield AwsResource(
                kind, entry[id_field], _tags(entry.get("Tags") or entry.get("TagSet")), call, entry.get("VpcId")
            )

    return lister


def _delete_gateway(ec2: Any, gateway: dict) -> None:
    for attachment in gateway.get("Attachments", []):
        ec2.detach_internet_gateway(InternetGatewayId=gateway["InternetGatewayId"], VpcId=attachment["VpcId"])
    ec2.delete_internet_gateway(InternetGatewayId=gateway["InternetGatewayId"])


def _delete_security_group(ec2: Any, group: dict) -> None:
    # Two groups that name each other can be deleted only once their rules are gone.
    for rules, revoke in (("IpPermissions", "ingress"), ("IpPermissionsEgress", "egress")):
        if group.get(rules):
            with suppress(ClientError):
                getattr(ec2, f"revoke_security_group_{revoke}")(GroupId=group["GroupId"], IpPermissions=group[rules])
    ec2.delete_security_group(GroupId=group["GroupId"])


def _clusters(aws: Clients) -> Iterator[AwsResource]:
    eks = aws("eks")
    for name in aws.every("eks", "list_clusters", "clusters"):
        if found := _unless_gone(eks.describe_cluster, name=name):
            yield AwsResource("cluster", name, found["cluster"].get("tags", {}), partial(eks.delete_cluster, name=name))


def _node_groups(aws: Clients) -> Iterator[AwsResource]:
    for cluster in _clusters(aws):
        names = _unless_gone(
            lambda name=cluster.id: list(aws.every("eks", "list_nodegroups", "nodegroups", clusterName=name))
        )
        for name in names or []:
            delete = partial(aws("eks").delete_nodegroup, clusterName=cluster.id, nodegroupName=name)
            # A testbed may have added it to a cluster that is not its own.
            found = _unless_gone(aws("eks").describe_nodegroup, clusterName=cluster.id, nodegroupName=name)
            if found:
                own = found["nodegroup"].get("tags", {})
                yield AwsResource(
                    "node group", f"{cluster.id}/{name}", own if OWNER_TAG in own else cluster.tags, delete
                )


def _pod_identities(aws: Clients) -> Iterator[AwsResource]:
    """An association left on a supplied cluster would keep the next testbed from using its service account."""
    eks = aws("eks")
    for cluster in (item.id for item in _clusters(aws) if TESTBED_TAG not in item.tags):
        try:
            entries = list(aws.every("eks", "list_pod_identity_associations", "associations", clusterName=cluster))
        except ClientError as error:
            # A cluster that is being made, or is only registered with EKS, can have none.
            if is_gone(error) or error_code(error) == "InvalidRequestException":
                continue
            raise
        for id in (entry["associationId"] for entry in entries):
            which = {"clusterName": cluster, "associationId": id}
            if found := _unless_gone(eks.describe_pod_identity_association, **which):
                tags, delete = found["association"].get("tags", {}), eks.delete_pod_identity_association
                yield AwsResource("pod identity association", f"{cluster}/{id}", tags, partial(delete, **which))


def _classic_balancers(aws: Clients) -> Iterator[AwsResource]:
    elb = aws("elb")
    for entry in aws.every("elb", "describe_load_balancers", "LoadBalancerDescriptions"):
        name = entry["LoadBalancerName"]
        if found := _unless_gone(elb.describe_tags, LoadBalancerNames=[name]):
            tags = _tags(found["TagDescriptions"][0].get("Tags"))
            yield AwsResource(
                "classic load balancer",
                name,
                tags,
                partial(elb.delete_load_balancer, LoadBalancerName=name),
                entry.get("VPCId"),
            )


def _elbv2(kind: str, noun: str) -> Lister:
    def lister(aws: Clients) -> Iterator[AwsResource]:
        elb, call = aws("elbv2"), kind.replace(" ", "_")
        for entry in aws.every("elbv2", f"describe_{call}s", f"{noun}s"):
            arn = entry[f"{noun}Arn"]
            if found := _unless_gone(elb.describe_tags, ResourceArns=[arn]):
                delete = partial(getattr(elb, f"delete_{call}"), **{f"{noun}Arn": arn})
                yield AwsResource(kind, arn, _tags(found["TagDescriptions"][0].get("Tags")), delete, entry.get("VpcId"))

    return lister


def _schedule_groups(aws: Clients) -> Iterator[AwsResource]:
    scheduler = aws("scheduler")
    for group in aws.every("scheduler", "list_schedule_groups", "ScheduleGroups"):
        if group["Name"] != "default" and (
            found := _unless_gone(scheduler.list_tags_for_resource, ResourceArn=group["Arn"])
        ):
            delete = partial(scheduler.delete_schedule_group, Name=group["Name"])
            yield AwsResource("schedule group", group["Name"], _tags(found.get("Tags")), delete)


def _file_systems(aws: Clients) -> Iterator[AwsResource]:
    for entry in aws.every("fsx", "describe_file_systems", "FileSystems"):
        tags, delete = _tags(entry.get("Tags")), partial(_delete_file_system, aws("fsx"), entry)
        # FSx answers BadRequest while an import from S3, or an export, is under way.
        yield AwsResource("file system", entry["FileSystemId"], tags, delete, busy=("BadRequest",))


def _delete_file_system(fsx: Any, entry: dict) -> None:
    """Its link to S3 and its network interfaces go with it. The bucket stays as it is."""
    if entry.get("Lifecycle") != "DELETING":
        fsx.delete_file_system(FileSystemId=entry["FileSystemId"])


def _log_groups(aws: Clients) -> Iterator[AwsResource]:
    logs = aws("logs")
    for group in aws.every("logs", "describe_log_groups", "logGroups", logGroupNamePrefix="/aws/eks/gpuyard-"):
        if found := _unless_gone(logs.list_tags_for_resource, resourceArn=group["arn"].removesuffix(":*")):
            delete = partial(logs.delete_log_group, logGroupName=group["logGroupName"])
            yield AwsResource("log group", group["logGroupName"], found.get("tags", {}), delete)


def _roles(aws: Clients) -> Iterator[AwsResource]:
    for role in aws.every("iam", "list_roles", "Roles"):
        name = role["RoleName"]
        # Tags take a call for each role, and the policy allows it only for names like ours.
        found = "gpuyard-" in name and _unless_gone(aws("iam").list_role_tags, RoleName=name)
        if found and (tags := _tags(found["Tags"])).get(REGION_TAG) == aws.region:
            yield AwsResource("role", name, tags, partial(_delete_role, aws, name))


def _delete_role(aws: Clients, name: str) -> None:
    iam = aws("iam")
    for policy in list(aws.every("iam", "list_attached_role_policies", "AttachedPolicies", RoleName=name)):
        iam.detach_role_policy(RoleName=name, PolicyArn=policy["PolicyArn"])
    for policy in list(aws.every("iam", "list_role_policies", "PolicyNames", RoleName=name)):
        iam.delete_role_policy(RoleName=name, PolicyName=policy)
    for profile in list(aws.every("iam", "list_instance_profiles_for_role", "InstanceProfiles", RoleName=name)):
        iam.remove_role_from_instance_profile(InstanceProfileName=profile["InstanceProfileName"], RoleName=name)
    iam.delete_role(RoleName=name)


def _plain(kind: str, noun: str, id_field: str = "", delete: _Deletion = "") -> dict[str, Lister]:
    call = kind.replace(" ", "_")
    return {kind: _ec2(kind, f"describe_{call}s", f"{noun}s", id_field or f"{noun}Id", delete or f"delete_{call}")}


# Each stage must be gone before the next can go. GPUs are first. The VPC is last, since its tags identify the rest.
STAGES: list[dict[str, Lister]] = [
    {"node group": _node_groups},
    {
        "cluster": _clusters,
        "instance": _ec2(
            "instance", "describe_instances", "Reservations[].Instances[]", "InstanceId", "terminate_instances"
        ),
        "classic load balancer": _classic_balancers,
        "load balancer": _elbv2("load balancer", "LoadBalancer"),
    },
    {
        "target group": _elbv2("target group", "TargetGroup"),
        "schedule group": _schedule_groups,
        "pod identity association": _pod_identities,
        # After the instances that mount it, and before its subnet and security group.
        "file system": _file_systems,
        **_plain("vpc endpoint", "VpcEndpoint", delete="delete_vpc_endpoints"),
        **_plain("nat gateway", "NatGateway"),
        **_plain("launch template", "LaunchTemplate"),
        **_plain("volume", "Volume"),
    },
    {
        **_plain("placement group", "PlacementGroup", "GroupName"),
        **_plain("network interface", "NetworkInterface"),
        "address": _ec2("address", "describe_addresses", "Addresses", "AllocationId", "release_address"),
        "role": _roles,
        "log group": _log_groups,
    },
    {
        **_plain("security group", "SecurityGroup", "GroupId", _delete_security_group),
        **_plain("subnet", "Subnet"),
        **_plain("internet gateway", "InternetGateway", delete=_delete_gateway),
    },
    _plain("route table", "RouteTable"),
    _plain("vpc", "Vpc"),
]
