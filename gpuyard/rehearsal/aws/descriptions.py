"""Answers to the pulumi-aws data sources that read existing resources."""

import ipaddress
import re

from gpuyard.rehearsal.aws.fleet import Fleet, instance_of
from gpuyard.rehearsal.aws.region import ACCOUNT
from gpuyard.rehearsal.aws.rules import DEPLOYER
from gpuyard.rehearsal.aws.store import Store
from gpuyard.rehearsal.provider import Props, Rejected

_RESERVED_BY_AWS, _USED_BY_A_NODE = 5, 100
_IDENTITY_CENTER_ROLES = [f"AWSReservedSSO_{name}_0123456789abcdef" for name in ("Vision", "Vision_Leads", "Language")]


def describe(store: Store, fleet: Fleet, function: str, args: Props) -> Props | None:
    filters = {item["name"]: item["values"][0] for item in args.get("filters", [])}
    match function:
        case "getSubnet":
            subnet = store.get(args["id"])
            groups = [group for group in store.find("NodeGroup") if group.inputs["subnetIds"][0] == subnet.id]
            used = _USED_BY_A_NODE * sum(len(fleet.machines.get(group.id, [])) for group in groups)
            size = ipaddress.ip_network(subnet.inputs["cidrBlock"]).num_addresses
            return {"availableIpAddressCount": max(0, size - _RESERVED_BY_AWS - used), **subnet.inputs}
        case "getSecurityGroup":
            return store.get(args["id"]).inputs
        case "getVpc":
            return {
                "cidrBlockAssociations": [
                    {"cidrBlock": store.get(args["id"]).inputs["cidrBlock"], "state": "associated"}
                ]
            }
        case "getNodeGroups":
            groups = store.find("NodeGroup", clusterName=store.get(args["clusterName"]).id)
            return {"names": [group.inputs["nodeGroupName"] for group in groups]}
        case "getNodeGroup":
            group = store.get(f"{args['clusterName']}:{args['nodeGroupName']}").outputs
            templates = [group["launchTemplate"]] if "launchTemplate" in group else []
            return {**group, "scalingConfigs": [group["scalingConfig"]], "launchTemplates": templates}
        case "getGroup":
            id = store.get(args["name"]).id
            suspended = ["Launch"] if id in fleet.suspended else []
            return {"suspendedProcesses": suspended, "desiredCapacity": fleet.desired.get(id, 0)}
        case "getClusters":
            return {"names": [cluster.id for cluster in store.find("Cluster")]}
        case "getLogGroups":
            return {"logGroupNames": [group.id for group in store.find("LogGroup")]}
        case "getAccessEntry":
            if args["principalArn"] == DEPLOYER or store.find("AccessEntry", **args):
                return args
            raise Rejected("ResourceNotFoundException", args["principalArn"])
        case "getRoles":
            path = f"arn:aws:iam::{ACCOUNT}:role{args['pathPrefix']}{store.region.name}"
            return {"arns": [f"{path}/{name}" for name in _IDENTITY_CENTER_ROLES if re.search(args["nameRegex"], name)]}
        case "getInstances":
            machines = fleet.machines.get(filters["tag:aws:autoscaling:groupName"], [])
            return {"ids": list(map(instance_of, machines))}
        case "getRole":
            return store.get(args["name"]).inputs
        case "getRouteTables":
            associations = store.find("RouteTableAssociation", subnetId=filters.get("association.subnet-id"))
            return {"ids": [item.inputs["routeTableId"] for item in associations]}
        case "getRouteTable":
            routes = [item.inputs for item in store.find("Route", routeTableId=args["routeTableId"])]
            ways = ("natGatewayId", "gatewayId")
            return {
                "routes": [
                    {"cidrBlock": item["destinationCidrBlock"], **{way: item.get(way, "") for way in ways}}
                    for item in routes
                ]
            }
        case "getSecurityGroupRules":
            kinds = ("SecurityGroupIngressRule", "SecurityGroupEgressRule")
            return {
                "ids": [item.id for kind in kinds for item in store.find(kind, securityGroupId=filters["group-id"])]
            }
        case "getSecurityGroupRule":
            rule = store.get(args["securityGroupRuleId"])
            return {**rule.inputs, "isEgress": rule.kind == "SecurityGroupEgressRule"}
        case "getAddon":
            for addon in store.find("Addon", clusterName=args["clusterName"], addonName=args["addonName"]):
                return {"addonVersion": addon.inputs["addonVersion"]}
            raise Rejected("ResourceNotFoundException", args["addonName"])
        case "getCluster":
            cluster = store.get(args["name"]).outputs
            return {
                **{key: cluster[key] for key in ("arn", "version", "endpoint")},
                "identities": cluster.get("identities", []),
                "status": "ACTIVE",
                "tags": cluster.get("tags", {}),
                "computeConfigs": [cluster["computeConfig"]] if "computeConfig" in cluster else [],
                "vpcConfig": cluster["vpcConfig"],
                "certificateAuthorities": [cluster["certificateAuthority"]],
                "kubernetesNetworkConfigs": [cluster["kubernetesNetworkConfig"]],
            }
    return None
