"""The AWS API calls that gpuyard's commands make, answered from the simulated account."""

from collections.abc import Iterator

from gpuyard.rehearsal.aws.account import Account
from gpuyard.rehearsal.aws.api_model import service_model
from gpuyard.rehearsal.aws.lookups import CALLER, architecture_of, offers_addon
from gpuyard.rehearsal.aws.permissions import require_permission
from gpuyard.rehearsal.aws.region import ACCOUNT, KUBERNETES_VERSIONS
from gpuyard.rehearsal.aws.rules import template_of
from gpuyard.rehearsal.aws.store import Resource
from gpuyard.rehearsal.provider import Props, Rejected, Unhealthy

# By EC2's noun: the stored kind, the list in the response, and the field that contains the id.
_EC2 = {
    "Vpc": ("Vpc", "Vpcs", "VpcId"),
    "Subnet": ("Subnet", "Subnets", "SubnetId"),
    "RouteTable": ("RouteTable", "RouteTables", "RouteTableId"),
    "InternetGateway": ("InternetGateway", "InternetGateways", "InternetGatewayId"),
    "NatGateway": ("NatGateway", "NatGateways", "NatGatewayId"),
    "VpcEndpoint": ("VpcEndpoint", "VpcEndpoints", "VpcEndpointId"),
    "Address": ("Eip", "Addresses", "AllocationId"),
    "SecurityGroup": ("SecurityGroup", "SecurityGroups", "GroupId"),
    "PlacementGroup": ("PlacementGroup", "PlacementGroups", "GroupName"),
    "LaunchTemplate": ("LaunchTemplate", "LaunchTemplates", "LaunchTemplateId"),
    "Volume": ("Volume", "Volumes", "VolumeId"),
    "NetworkInterface": ("NetworkInterface", "NetworkInterfaces", "NetworkInterfaceId"),
}
_WITH_VPC = ("Subnet", "SecurityGroup", "NetworkInterface", "VpcEndpoint")
_NOTHING_TO_SAY = (
    *("DescribeLoadBalancers", "DescribeTargetGroups"),
    *("DetachInternetGateway", "ListInstanceProfilesForRole"),
)
_QUOTA_VCPUS = 1536.0


def _vcpus(instance_type: str) -> int:
    """An xlarge has four vCPUs. Smaller sizes and metal are all given two."""
    multiple, xlarge, _ = instance_type.partition(".")[2].partition("xlarge")
    return 4 * int(multiple or 1) if xlarge else 2


class Api:
    def __init__(self, account: Account) -> None:
        self._account, self._store = account, account.store
        self.denied: set[str] = set()
        """Operations that the caller may not use."""
        self.maintenance: dict[str, Props] = {}
        """By instance, a scheduled event."""

    def answer(self, region: str, service: str, operation: str, given: Props, key: str = "") -> Props:
        """A pod's access key is its role's name."""
        if self._store.find("Role", name=key):
            require_permission(self._account, key, f"{service}:{operation}", given)
        if operation in self.denied:
            raise Rejected("AccessDenied", f"not authorized to perform {service}:{operation}")
        if service not in ("iam", "sts"):
            self._account.use_region(region)
        sources = (self._facts, self._ec2, self._eks, self._fsx, self._other_services)
        for source in (*sources, self._account.auto_scaling.answer):
            if (result := source(operation, given)) is not None:
                return result
        if operation in _NOTHING_TO_SAY:
            return {}
        raise Rejected("NotSimulated", f"the rehearsal cannot answer {service}:{operation}")

    def _delete(self, id: str) -> Props:
        self._account.delete("", self._store.get(id).id, {})
        return {}

    def _tag_list(self, resource: Resource) -> list[Props]:
        return [{"Key": key, "Value": value} for key, value in resource.inputs.get("tags", {}).items()]

    def _facts(self, operation: str, given: Props) -> Props | None:
        region = self._store.region
        match operation:
            case "GetCallerIdentity":
                return {"Account": ACCOUNT, "Arn": CALLER}
            case "GetServiceQuota" | "GetAWSDefaultServiceQuota":
                return {"Quota": {"Value": _QUOTA_VCPUS}}
            case "DescribeInstanceTypes":
                name = given["InstanceType.1"]
                if name not in service_model("ec2").shape_for("InstanceType").enum:
                    raise Rejected("InvalidInstanceType", name)
                processor = {"ProcessorInfo": {"SupportedArchitectures": [architecture_of(name)]}}
                return {
                    "InstanceTypes": [{"InstanceType": name, "VCpuInfo": {"DefaultVCpus": _vcpus(name)}, **processor}]
                }
            case "DescribeAvailabilityZones":
                return {"AvailabilityZones": [{"ZoneName": name, "ZoneId": id} for name, id in region.zones.items()]}
            case "DescribeAddonVersions":
                is_offered = offers_addon(given["addonName"], given["kubernetesVersion"])
                versions = [{"addonVersion": item} for item in region.addon_versions(given["kubernetesVersion"])]
                return {"addons": [{"addonName": given["addonName"], "addonVersions": versions}] if is_offered else []}
            case "DescribeInstanceTypeOfferings":
                return {
                    "InstanceTypeOfferings": [
                        {"Location": id} for id in region.zones_offering(given["Filter.1.Value.1"])
                    ]
                }
            case "DescribeClusterVersions":
                versions = KUBERNETES_VERSIONS.items()
                return {
                    "clusterVersions": [
                        {"clusterVersion": key, "versionStatus": f"{kind}_SUPPORT"} for key, kind in versions
                    ]
                }
            case "GetParameter":
                if value := region.parameter(given["Name"]):
                    return {"Parameter": {"Value": value}}
                raise Rejected("ParameterNotFound", given["Name"])
            case "DescribeImages":
                image = given["ImageId.1"]
                return {"Images": [{"ImageId": image}] if image.startswith("ami-000000") else []}
            case "DescribeCapacityReservations":
                found = region.reservations.get(given["CapacityReservationId.1"])
                if found is None:
                    raise Rejected("InvalidCapacityReservationId.NotFound", given["CapacityReservationId.1"])
                available = found.reported_count - self._account.fleet.in_reservation(found.id)
                entry = {"CapacityReservationId": found.id, "State": found.state, "ReservationType": found.kind}
                entry |= {"InstanceType": found.instance_type, "AvailabilityZoneId": found.zone, "Tenancy": "default"}
                counts = {"TotalInstanceCount": found.reported_count, "AvailableInstanceCount": available}
                bought = {"Key": "aws:ec2capacityreservation:incrementalRequestedQuantity", "Value": str(found.count)}
                dates = {"StartDate": found.start, "EndDate": found.end}
                return {
                    "CapacityReservations": [
                        {**entry, **counts, **dates, "Tags": [bought], "InstancePlatform": "Linux/UNIX"}
                    ]
                }
        return None

    def _instances(self, given: Props) -> Iterator[Props]:
        """The instances that match the request's filters, with the tags from their launch templates."""
        filters = {
            name: [value for key, value in given.items() if key.startswith(f"{prefix.removesuffix('Name')}Value.")]
            for prefix, name in given.items()
            if prefix.startswith("Filter.") and prefix.endswith(".Name")
        }
        for group in self._store.find("NodeGroup"):
            template = template_of(self._store, group.inputs)
            specifications = template.get("tagSpecifications", [])
            tags = next((item["tags"] for item in specifications if item["resourceType"] == "instance"), {})
            target = template.get("capacityReservationSpecification", {}).get("capacityReservationTarget", {})
            facts = {"instance-state-name": "running", **{f"tag:{key}": value for key, value in tags.items()}}
            kind = template.get("instanceType") or group.inputs["instanceTypes"][0]
            market = {"SPOT": "spot", "CAPACITY_BLOCK": "capacity-block"}.get(group.inputs.get("capacityType", ""))
            if all(facts.get(name) in values for name, values in filters.items()):
                for machine in self._account.fleet.machines.get(group.id, []):
                    yield {
                        "InstanceId": machine.provider_id.rpartition("/")[2],
                        "State": {"Name": "running"},
                        "InstanceType": kind,
                        "InstanceLifecycle": market,
                        "CpuOptions": {"CoreCount": _vcpus(kind) // 2, "ThreadsPerCore": 2},
                        "CapacityReservationId": target.get("capacityReservationId"),
                        "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
                    }

    def _ec2(self, operation: str, given: Props) -> Props | None:
        if operation == "DescribeInstanceStatus":
            return {"InstanceStatuses": [{"InstanceId": id, "Events": [item]} for id, item in self.maintenance.items()]}
        if operation == "DescribeInstances":
            return {"Reservations": [{"Instances": list(self._instances(given))}]}
        for noun, (kind, listed, id_field) in _EC2.items():
            if operation == f"Describe{listed}":
                tags = "TagSet" if noun == "NetworkInterface" else "Tags"
                return {
                    listed: [
                        {id_field: item.id, tags: self._tag_list(item)}
                        | ({"VpcId": item.inputs["vpcId"]} if noun in _WITH_VPC else {})
                        for item in self._store.find(kind)
                        if given.get(f"{id_field}.1", item.id) == item.id
                    ]
                }
            if operation in (f"Delete{noun}", f"Delete{listed}", f"Release{noun}"):
                return self._delete(given.get(id_field) or given[f"{id_field}.1"])
        return None

    def _eks(self, operation: str, given: Props) -> Props | None:
        cluster, group = given.get("name", ""), f"{given.get('name')}:{given.get('nodegroupName')}"
        match operation:
            case "ListClusters":
                return {"clusters": [item.id for item in self._store.find("Cluster")]}
            case "DescribeCluster":
                known = self._store.get(cluster).outputs
                described = {key: known.get(key) for key in ("name", "version", "tags", "endpoint")}
                return {"cluster": described | {"resourcesVpcConfig": {"vpcId": known["vpcConfig"].get("vpcId")}}}
            case "DescribeNodegroup":
                known = {"tags": {}, "status": "ACTIVE", "health": {"issues": []}} | self._store.get(group).outputs
                described = {key: known[key] for key in ("tags", "status", "health")}
                return {"nodegroup": described | {"resources": {"autoScalingGroups": [{"name": group}]}}}
            case "UpdateNodegroupConfig":
                inputs = self._store.get(group).inputs
                sizes = inputs["scalingConfig"] | given["scalingConfig"]
                try:
                    self._account.update("", group, inputs | {"scalingConfig": sizes})
                except Unhealthy as error:
                    raise Rejected("InvalidParameterException", error.reason) from None
                return {"update": {"id": "update", "status": "Successful", "type": "ConfigUpdate"}}
            case "UpdateNodegroupVersion":
                inputs = self._store.get(group).inputs
                newest = f"{inputs['version']}.1-{self._store.region.image_release}"
                self._account.update("", group, inputs | {"releaseVersion": given.get("releaseVersion", newest)})
                return {"update": {"id": "update", "status": "Successful", "type": "VersionUpdate"}}
            case "ListNodegroups":
                return {
                    "nodegroups": [
                        item.inputs["nodeGroupName"] for item in self._store.find("NodeGroup", clusterName=cluster)
                    ]
                }
            case "ListPodIdentityAssociations":
                found = self._store.find("PodIdentityAssociation", clusterName=cluster)
                return {"associations": [{"associationId": item.id} for item in found]}
            case "DescribePodIdentityAssociation":
                return {"association": {"tags": self._store.get(given["associationId"]).inputs.get("tags", {})}}
            case "DeletePodIdentityAssociation":
                return self._delete(given["associationId"])
            case "DeleteCluster" | "DeleteNodegroup":
                return self._delete(group if operation == "DeleteNodegroup" else cluster)
        return None

    def _fsx(self, operation: str, given: Props) -> Props | None:
        if operation not in ("DescribeFileSystems", "DeleteFileSystem"):
            return None
        known = {item.id: item for item in self._store.find("LustreFileSystem")}
        ids = [given["FileSystemId"]] if "FileSystemId" in given else given.get("FileSystemIds", known)
        if absent := [id for id in ids if id not in known]:
            raise Rejected("FileSystemNotFound", absent[0])
        if operation == "DescribeFileSystems":
            return {"FileSystems": [self._file_system(known[id]) for id in ids]}
        for link in self._store.find("DataRepositoryAssociation", fileSystemId=ids[0]):
            self._delete(link.id)
        return self._delete(ids[0])

    def _file_system(self, resource: Resource) -> Props:
        known = resource.outputs
        return {
            "FileSystemId": resource.id,
            "FileSystemType": "LUSTRE",
            "FileSystemTypeVersion": known.get("fileSystemTypeVersion", "2.10"),
            "Lifecycle": "AVAILABLE",
            "VpcId": known["vpcId"],
            "DNSName": known["dnsName"],
            "StorageCapacity": known.get("storageCapacity"),
            "LustreConfiguration": {
                "MountName": known["mountName"],
                "PerUnitStorageThroughput": known.get("perUnitStorageThroughput"),
            },
            "Tags": self._tag_list(resource),
        }

    def _other_services(self, operation: str, given: Props) -> Props | None:
        store, role = self._store, given.get("RoleName", "")
        match operation:
            case "ListRoles":
                return {"Roles": [{"RoleName": item.id} for item in store.find("Role")]}
            case "ListRoleTags":
                return {"Tags": self._tag_list(store.get(role))}
            case "ListAttachedRolePolicies":
                attached = store.find("RolePolicyAttachment", role=role)
                return {"AttachedPolicies": [{"PolicyArn": item.inputs["policyArn"]} for item in attached]}
            case "ListRolePolicies":
                return {"PolicyNames": [item.id for item in store.find("RolePolicy", role=role)]}
            case "DetachRolePolicy":
                return self._delete(store.find("RolePolicyAttachment", role=role, policyArn=given["PolicyArn"])[0].id)
            case "DeleteRolePolicy" | "DeleteRole" | "DeleteScheduleGroup":
                return self._delete(given.get("PolicyName") or role or given["Name"])
            case "ListScheduleGroups":
                return {"ScheduleGroups": [{"Name": item.id, "Arn": item.id} for item in store.find("ScheduleGroup")]}
            case "DescribeLogGroups":
                return {
                    "logGroups": [{"logGroupName": item.id, "arn": f"{item.id}:*"} for item in store.find("LogGroup")]
                }
            case "DeleteLogGroup":
                return self._delete(given["logGroupName"])
            case "ListTagsForResource" if "resourceArn" in given:
                return {"tags": store.get(given["resourceArn"]).inputs.get("tags", {})}
            case "ListTagsForResource":
                return {"Tags": self._tag_list(store.get(given["ResourceArn"]))}
        return None
