"""Each Pulumi resource type that the rehearsal knows, and the AWS request that it turns into."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pulumi.runtime.rpc import UNKNOWN


@dataclass(frozen=True)
class ResourceKind:
    service: str
    shape: str
    """botocore's name for the request."""
    id_prefix: str = ""
    renames: Mapping[str, str] = field(default_factory=dict)
    """From Pulumi's name to the API's. An empty name means that the provider sends the input in another request."""
    mutable: str = ""
    """Inputs that change in place, besides tags. The list comes from our reading of the provider."""
    auto_name: str = ""
    is_part: bool = False
    """Whether the resource is deleted along with any resource that it refers to, and so never blocks a deletion."""
    request: Callable[[dict[str, Any]], dict[str, Any]] = dict
    """Builds the API request from the inputs, for types whose request has a different shape."""


def _lustre_request(inputs: dict[str, Any]) -> dict[str, Any]:
    inner = ("deploymentType", "perUnitStorageThroughput", "dataCompressionType", "metadataConfiguration")
    return {
        **{key: value for key, value in inputs.items() if key not in inner},
        "fileSystemType": "LUSTRE",
        "subnetIds": [inputs.get("subnetIds")],
        "lustreConfiguration": {key: inputs[key] for key in inner if key in inputs},
    }


def _cluster_request(inputs: dict[str, Any]) -> dict[str, Any]:
    request = dict(inputs)
    types = request.pop("enabledClusterLogTypes", [])
    return request | {"logging": {"clusterLogging": [{"types": types, "enabled": True}]}}


_RULE = ResourceKind(
    "ec2",
    "SecurityGroupRuleRequest",
    "sgr",
    {"securityGroupId": "", "referencedSecurityGroupId": "ReferencedGroupId"},
    "description",
    is_part=True,
)
_TEMPLATE_DATA = "blockDeviceMappings capacityReservationSpecification imageId instanceMarketOptions instanceType"
_TEMPLATE_DATA += " metadataOptions networkInterfaces placement tagSpecifications userData"

# Keyed by `kind_of(token)`.
KINDS = {
    "Vpc": ResourceKind("ec2", "CreateVpcRequest", "vpc", {"enableDnsHostnames": "", "enableDnsSupport": ""}),
    "Subnet": ResourceKind("ec2", "CreateSubnetRequest", "subnet", {"mapPublicIpOnLaunch": ""}),
    "RouteTable": ResourceKind("ec2", "CreateRouteTableRequest", "rtb"),
    "RouteTableAssociation": ResourceKind("ec2", "AssociateRouteTableRequest", "rtbassoc", is_part=True),
    "Route": ResourceKind("ec2", "CreateRouteRequest", "r", mutable="natGatewayId gatewayId", is_part=True),
    "InternetGateway": ResourceKind("ec2", "CreateInternetGatewayRequest", "igw", {"vpcId": ""}, "vpcId"),
    "Eip": ResourceKind("ec2", "AllocateAddressRequest", "eipalloc"),
    "NatGateway": ResourceKind("ec2", "CreateNatGatewayRequest", "nat"),
    "VpcEndpoint": ResourceKind("ec2", "CreateVpcEndpointRequest", "vpce", mutable="routeTableIds"),
    "SecurityGroup": ResourceKind("ec2", "CreateSecurityGroupRequest", "sg", {"name": "GroupName"}, auto_name="name"),
    "SecurityGroupIngressRule": _RULE,
    "SecurityGroupEgressRule": _RULE,
    "PlacementGroup": ResourceKind("ec2", "CreatePlacementGroupRequest", "", {"name": "GroupName"}, auto_name="name"),
    "LaunchTemplate": ResourceKind(
        "ec2", "RequestLaunchTemplateData", "lt", {"name": "", "securityGroups": "Groups"}, _TEMPLATE_DATA, "name"
    ),
    "Role": ResourceKind(
        "iam",
        "CreateRoleRequest",
        renames={"name": "RoleName", "assumeRolePolicy": "AssumeRolePolicyDocument", "namePrefix": ""},
        mutable="assumeRolePolicy permissionsBoundary",
        auto_name="name",
    ),
    "RolePolicyAttachment": ResourceKind("iam", "AttachRolePolicyRequest", "attachment", {"role": "RoleName"}),
    "RolePolicy": ResourceKind(
        "iam",
        "PutRolePolicyRequest",
        renames={"name": "PolicyName", "role": "RoleName", "policy": "PolicyDocument"},
        mutable="policy",
        auto_name="name",
    ),
    "Cluster": ResourceKind(
        "eks",
        "CreateClusterRequest",
        "",
        {"vpcConfig": "resourcesVpcConfig"},
        "version vpcConfig encryptionConfig enabledClusterLogTypes",
        "name",
        request=_cluster_request,
    ),
    "NodeGroup": ResourceKind(
        "eks",
        "CreateNodegroupRequest",
        renames={"nodeRoleArn": "nodeRole", "subnetIds": "subnets"},
        mutable="labels launchTemplate nodeRepairConfig releaseVersion scalingConfig taints updateConfig version",
        auto_name="nodeGroupName",
    ),
    "Addon": ResourceKind(
        "eks",
        "CreateAddonRequest",
        "addon",
        {"resolveConflictsOnCreate": "resolveConflicts", "resolveConflictsOnUpdate": "resolveConflicts"},
        "addonVersion configurationValues podIdentityAssociations",
        is_part=True,
    ),
    "AccessEntry": ResourceKind("eks", "CreateAccessEntryRequest", "entry", mutable="kubernetesGroups", is_part=True),
    "AccessPolicyAssociation": ResourceKind("eks", "AssociateAccessPolicyRequest", "association", is_part=True),
    "PodIdentityAssociation": ResourceKind(
        "eks", "CreatePodIdentityAssociationRequest", "identity", mutable="roleArn", is_part=True
    ),
    "Tag": ResourceKind(
        "autoscaling", "CreateOrUpdateTagsType", "tag", {"autoscalingGroupName": "", "tag": "Tags"}, "tag", is_part=True
    ),
    "ScheduledAction": ResourceKind(
        "autoscaling",
        "PutScheduledUpdateGroupActionType",
        "action",
        mutable="startTime minSize maxSize desiredCapacity",
        is_part=True,
    ),
    "Bucket": ResourceKind(
        "s3", "CreateBucketRequest", "", {"bucketPrefix": "", "forceDestroy": "", "tags": ""}, "forceDestroy", "bucket"
    ),
    "BucketServerSideEncryptionConfiguration": ResourceKind(
        "s3", "ServerSideEncryptionConfiguration", "encryption", {"bucket": ""}, "rules", is_part=True
    ),
    "LustreFileSystem": ResourceKind(
        "fsx",
        "CreateFileSystemRequest",
        "fs",
        mutable="storageCapacity perUnitStorageThroughput dataCompressionType",
        request=_lustre_request,
    ),
    "DataRepositoryAssociation": ResourceKind("fsx", "CreateDataRepositoryAssociationRequest", "dra", mutable="s3"),
    "LogGroup": ResourceKind(
        "logs", "CreateLogGroupRequest", "", {"name": "logGroupName", "retentionInDays": ""}, "retentionInDays", "name"
    ),
    "ScheduleGroup": ResourceKind("scheduler", "CreateScheduleGroupInput", auto_name="name"),
    "Schedule": ResourceKind(
        "scheduler",
        "CreateScheduleInput",
        mutable="startDate scheduleExpression target",
        auto_name="name",
        is_part=True,
    ),
}


def kind_of(token: str) -> str:
    return "ScheduledAction" if token == "aws:autoscaling/schedule:Schedule" else token.rpartition(":")[2]


def replacing_inputs(kind: str, olds: dict[str, Any], news: dict[str, Any]) -> list[str]:
    changed = [key for key in olds | news if olds.get(key) != news.get(key)]
    fixed = [key for key in changed if kind in KINDS and key not in ("tags", *KINDS[kind].mutable.split())]
    # A node group keeps its template for life, and a cluster cannot give up its key.
    old, new = olds.get("launchTemplate", {}), news.get("launchTemplate", {})
    if new == UNKNOWN or old.get("id") != new.get("id"):
        fixed.append("launchTemplate")
    if "encryptionConfig" in olds.keys() - news.keys():
        fixed.append("encryptionConfig")
    sizes = olds.get("storageCapacity", 0), news.get("storageCapacity", 0)
    if UNKNOWN not in sizes and sizes[1] < sizes[0]:
        fixed.append("storageCapacity")
    return fixed
