"""Rules that AWS enforces and its API models do not state. Each yields what AWS would refuse."""

import base64
import ipaddress
import json
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

from gpuyard.rehearsal.aws.api_model import service_model
from gpuyard.rehearsal.aws.lustre import link_problems, lustre_problems
from gpuyard.rehearsal.aws.region import ACCOUNT, KUBERNETES_VERSIONS, MANAGED_POLICIES, NO_CONTROL_PLANE
from gpuyard.rehearsal.aws.store import Resource, Store
from gpuyard.rehearsal.provider import Props

DEPLOYER = f"arn:aws:iam::{ACCOUNT}:role/rehearsal"
_GROUP_RULE_KEYS = ("securityGroupId", "referencedSecurityGroupId", "cidrIpv4", "ipProtocol", "fromPort")
_NEVER_IN_TEMPLATE = ("iamInstanceProfile", "hibernationOptions", "instanceInitiatedShutdownBehavior")


def rule_problems(store: Store, resource: Resource) -> list[str]:
    missing = [f"{id} does not exist" for id in sorted(resource.references) if id not in store.resources]
    return missing or list(_RULES[resource.kind](store, resource) if resource.kind in _RULES else ())


def template_of(store: Store, group: Props) -> Props:
    """The launch template's data at the version that the node group names."""
    if "launchTemplate" not in group:
        return {}
    versions = store.get(group["launchTemplate"]["id"]).computed["versions"]
    wanted = group["launchTemplate"]["version"]
    return versions[int(wanted) - 1] if wanted.isdigit() else versions[-1]


def _others(store: Store, resource: Resource, *keys: str) -> list[Resource]:
    same = {key: resource.inputs[key] for key in keys if key in resource.inputs}
    return [other for other in store.find(resource.kind, **same) if other.id != resource.id]


def _unique(*keys: str) -> Callable[[Store, Resource], Iterator[str]]:
    def rule(store: Store, resource: Resource) -> Iterator[str]:
        if _others(store, resource, *keys):
            yield "it exists already"

    return rule


def _trusts(store: Store, role_arn: str, service: str, *actions: str) -> Iterator[str]:
    (statement, *_) = json.loads(store.get(role_arn.rpartition("/")[2]).inputs["assumeRolePolicy"])["Statement"]
    allowed = all(action in statement["Action"] for action in ("sts:AssumeRole", *actions))
    if statement["Principal"].get("Service") != f"{service}.amazonaws.com" or not allowed:
        yield f"{role_arn} cannot be assumed by {service}.amazonaws.com"


def _subnet(store: Store, subnet: Resource) -> Iterator[str]:
    network = ipaddress.IPv4Network(subnet.inputs["cidrBlock"])
    if not network.subnet_of(ipaddress.IPv4Network(store.get(subnet.inputs["vpcId"]).inputs["cidrBlock"])):
        yield f"{network} is outside the VPC"
    if any(
        network.overlaps(ipaddress.IPv4Network(other.inputs["cidrBlock"])) for other in _others(store, subnet, "vpcId")
    ):
        yield f"{network} overlaps another subnet"
    if subnet.inputs.get("availabilityZoneId") not in store.region.zones.values():
        yield f"its zone is not in {store.region.name}"


def _nat(store: Store, nat: Resource) -> Iterator[str]:
    if not store.find("InternetGateway", vpcId=store.get(nat.inputs["subnetId"]).inputs["vpcId"]):
        yield "the VPC has no internet gateway attached"


def _attachment(_: Store, attachment: Resource) -> Iterator[str]:
    owner, _slash, name = attachment.inputs["policyArn"].partition("/")
    if owner == "arn:aws:iam::aws:policy" and name not in MANAGED_POLICIES:
        yield f"the managed policy {name} is not known"


def _cluster(store: Store, cluster: Resource) -> Iterator[str]:
    inputs, vpc = cluster.inputs, cluster.inputs["vpcConfig"]
    subnets = [store.get(id).inputs for id in vpc["subnetIds"]]
    zones = {subnet["availabilityZoneId"] for subnet in subnets}
    if len(zones) < 2 or zones & set(NO_CONTROL_PLANE):
        yield "the control plane needs subnets in two zones that support EKS"
    old = store.resources.get(cluster.id)
    if old and old.computed["vpcConfig"].get("vpcId") not in (None, subnets[0]["vpcId"]):
        yield "a cluster's subnets must stay in its VPC"
    if not store.get(subnets[0]["vpcId"]).inputs.get("enableDnsHostnames"):
        yield "the VPC needs DNS host names"
    if inputs.get("version") not in KUBERNETES_VERSIONS:
        yield f"unsupported Kubernetes version {inputs.get('version')}"
    elif old and int(inputs["version"][2:]) - int(old.inputs["version"][2:]) not in (0, 1):
        yield "the version can rise by one minor at a time"
    if not (vpc.get("endpointPrivateAccess") or "0.0.0.0/0" in vpc.get("publicAccessCidrs", ["0.0.0.0/0"])):
        yield "nodes cannot reach a narrowed public endpoint without private access"
    yield from _trusts(store, inputs["roleArn"], "eks")
    if "AmazonEKSClusterPolicy" not in store.policies(inputs["roleArn"]):
        yield "the cluster's role lacks AmazonEKSClusterPolicy"
    if _others(store, cluster):
        yield "the rehearsal has one control plane, and another cluster is using it"


def _access_entry(store: Store, entry: Resource) -> Iterator[str]:
    access = store.get(entry.inputs["clusterName"]).inputs.get("accessConfig", {})
    if access.get("authenticationMode", "CONFIG_MAP") == "CONFIG_MAP":
        yield "the cluster's authentication mode does not allow access entries"
    if entry.inputs["principalArn"] == DEPLOYER or _others(store, entry, "clusterName", "principalArn"):
        yield "the principal has an access entry already"
    if ":role/AWSReservedSSO_" in entry.inputs["principalArn"]:
        yield "invalid principal: an Identity Center role needs its path"


def _addon(store: Store, addon: Resource) -> Iterator[str]:
    groups = store.find("NodeGroup", clusterName=addon.inputs["clusterName"])
    untainted = any(not group.inputs.get("taints") for group in groups)
    if addon.inputs["addonName"] in ("coredns", "aws-ebs-csi-driver", "aws-fsx-csi-driver") and not untainted:
        yield f"{addon.inputs['addonName']} stays DEGRADED without an untainted node"
    for association in addon.inputs.get("podIdentityAssociations", []):
        yield from _trusts(store, association["roleArn"], "pods.eks", "sts:TagSession")
        if not store.find("Addon", addonName="eks-pod-identity-agent"):
            yield "Pod Identity needs its agent"


def _template(store: Store, template: Resource) -> Iterator[str]:
    inputs = template.inputs
    interfaces = inputs.get("networkInterfaces", [])
    hardware = store.region.gpu_types.get(inputs.get("instanceType", ""))
    slots = [(item.get("networkCardIndex", 0), item.get("deviceIndex")) for item in interfaces]
    if len(set(slots)) < len(slots) or (slots and (0, 0) not in slots):
        yield "interfaces need distinct card and device indexes, and a primary at (0, 0)"
    efa_cards = []
    for (card, device), item in zip(slots, interfaces, strict=True):
        kind = item.get("interfaceType", "interface")
        if kind not in ("interface", "efa", "efa-only") or (kind, card, device) == ("efa-only", 0, 0):
            yield f"interface ({card}, {device}) cannot be of type {kind!r}"
        if hardware and not (card < hardware.cards and device < hardware.interfaces_per_card):
            yield f"{inputs['instanceType']} has no slot ({card}, {device})"
        if kind == "efa-only" and any(re.search("address|prefix|ipv6", key, re.I) for key in item):
            yield f"the efa-only interface ({card}, {device}) cannot have an address"
        efa_cards += [card] if kind.startswith("efa") else []
    if len(set(efa_cards)) < len(efa_cards) or not set(efa_cards) <= set(hardware.efa_cards if hardware else ()):
        yield "each card that supports EFA takes one at most"
    if interfaces and inputs.get("vpcSecurityGroupIds"):
        yield "security groups go on the instance or on its interfaces, not both"
    if len(base64.b64decode(inputs.get("userData", ""), validate=True)) > 16384:
        yield "user data is limited to 16 KB"


def _node_group(store: Store, group: Resource) -> Iterator[str]:
    inputs, template, size = group.inputs, template_of(store, group.inputs), group.inputs["scalingConfig"]
    if not size["minSize"] <= size["desiredSize"] <= size["maxSize"]:
        yield "sizes must satisfy min <= desired <= max"
    if ("instanceType" in template) == ("instanceTypes" in inputs):
        yield "the instance type belongs in the template or in the group; in neither, it is t3.medium"
    forbidden = ["diskSize", "remoteAccess"] if template else []
    forbidden += ["amiType", "version", "releaseVersion"] if "imageId" in template else []
    yield from (f"{key} cannot be combined with this launch template" for key in forbidden if key in inputs)
    yield from (f"a node group's template cannot set {key}" for key in _NEVER_IN_TEMPLATE if key in template)
    if any("subnetId" in item for item in template.get("networkInterfaces", [])):
        yield "a node group's template cannot name a subnet"
    if (
        "imageId" not in template
        and "userData" in template
        and b"multipart/mixed" not in base64.b64decode(template["userData"])
    ):
        yield "user data must be MIME multipart unless the template names an image"
    root = "/dev/sda1" if "imageId" in template else "/dev/xvda"
    if any(item["deviceName"] != root for item in template.get("blockDeviceMappings", [])[:1]):
        yield f"the image's root device is {root}, so this mapping would add a second disk"
    if not inputs.get("releaseVersion", f"{inputs.get('version')}.").startswith(f"{inputs.get('version')}."):
        yield "the release version is for another Kubernetes version"
    own = store.get(inputs["clusterName"]).inputs.get("version")
    if group.id not in store.resources and inputs.get("version", own) != own:
        yield f"a node group can be made only at the cluster's version, {own}"
    yield from _trusts(store, inputs["nodeRoleArn"], "ec2")
    yield from _purchase(store, inputs, template)


def _purchase(store: Store, group: Props, template: Props) -> Iterator[str]:
    zones = {store.get(id).inputs["availabilityZoneId"] for id in group["subnetIds"]}
    if len(zones) > 1 and template.get("instanceType") in store.region.gpu_types:
        yield "EFA, placement groups and reservations all need a single zone"
    market = template.get("instanceMarketOptions", {}).get("marketType")
    target = template.get("capacityReservationSpecification", {}).get("capacityReservationTarget", {})
    reservation = store.region.reservations.get(target.get("capacityReservationId", ""))
    is_block = reservation is not None and reservation.kind == "capacity-block"
    if (market, group.get("capacityType") == "CAPACITY_BLOCK") != (
        ("capacity-block", True) if is_block else (None, False)
    ):
        yield "a Capacity Block, and nothing else, needs its market type, capacity type and id together"
    if target and not (
        reservation and {reservation.zone} == zones and reservation.instance_type == template["instanceType"]
    ):
        yield "the reservation does not match the group's zone and instance type"
    if reservation and template.get("placement", {}).get("groupName"):
        yield "the reservation's capacity is not in this placement group"


def _schedule(store: Store, schedule: Resource) -> Iterator[str]:
    inputs, target = schedule.inputs, schedule.inputs["target"]
    if not re.fullmatch(
        r"rate\(\d+ (minutes?|hours?|days?)\)|at\([\d-]{10}T[\d:]{8}\)|cron\(.+\)", inputs["scheduleExpression"]
    ):
        yield "the schedule expression is not valid"
    if "startDate" in inputs and datetime.fromisoformat(inputs["startDate"]) < datetime.now(UTC) - timedelta(minutes=5):
        yield "the start date is in the past"
    yield from _trusts(store, target["roleArn"], "scheduler")
    if call := re.fullmatch(r"arn:aws:scheduler:::aws-sdk:(\w+):([a-z])(\w+)", target["arn"]):
        model, operation = service_model(call[1]), call[2].upper() + call[3]
        is_action = operation in model.operation_names
        required = model.operation_model(operation).input_shape.required_members if is_action else []
        if not (is_action and {name[0].upper() + name[1:] for name in required} <= json.loads(target["input"]).keys()):
            yield "the target needs an API action, and its required parameters in PascalCase"


def _scheduled_action(_: Store, action: Resource) -> Iterator[str]:
    low, wanted, high = (action.inputs.get(key, 0) for key in ("minSize", "desiredCapacity", "maxSize"))
    if not low <= wanted <= high:
        yield "sizes must satisfy min <= desired <= max"
    if datetime.fromisoformat(action.inputs["startTime"]) < datetime.now(UTC):
        yield "the start time is in the past"


_RULES: dict[str, Callable[[Store, Resource], Iterator[str]]] = {
    "Subnet": _subnet,
    "NatGateway": _nat,
    "Route": _unique("routeTableId", "destinationCidrBlock"),
    "SecurityGroupIngressRule": _unique(*_GROUP_RULE_KEYS),
    "SecurityGroupEgressRule": _unique(*_GROUP_RULE_KEYS),
    "RolePolicyAttachment": _attachment,
    "Cluster": _cluster,
    "AccessEntry": _access_entry,
    "Addon": _addon,
    "PodIdentityAssociation": _unique("clusterName", "namespace", "serviceAccount"),
    "LaunchTemplate": _template,
    "NodeGroup": _node_group,
    "LustreFileSystem": lustre_problems,
    "DataRepositoryAssociation": link_problems,
    "Schedule": _schedule,
    "ScheduledAction": _scheduled_action,
}
