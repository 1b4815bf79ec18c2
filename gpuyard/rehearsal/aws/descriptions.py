"""Answers to the pulumi-aws data sources that read existing resources."""

from gpuyard.rehearsal.aws.store import Store
from gpuyard.rehearsal.provider import Props, Rejected


def describe(store: Store, function: str, args: Props) -> Props | None:
    filters = {item["name"]: item["values"][0] for item in args.get("filters", [])}
    match function:
        case "getSubnet" | "getSecurityGroup":
            return store.get(args["id"]).inputs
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
            vpc = {**cluster["vpcConfig"], "vpcId": store.get(cluster["vpcConfig"]["subnetIds"][0]).inputs["vpcId"]}
            return {
                **{key: cluster[key] for key in ("arn", "version", "endpoint")},
                "status": "ACTIVE",
                "vpcConfig": vpc,
                "certificateAuthorities": [cluster["certificateAuthority"]],
                "kubernetesNetworkConfigs": [cluster["kubernetesNetworkConfig"]],
            }
    return None
