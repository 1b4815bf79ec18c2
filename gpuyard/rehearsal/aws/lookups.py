"""Answers to pulumi-aws's data sources."""

import random
import re
from collections.abc import Callable

from gpuyard.rehearsal.aws.api_model import service_model
from gpuyard.rehearsal.aws.region import ACCOUNT, KUBERNETES_VERSIONS, Region
from gpuyard.rehearsal.provider import Props, Rejected

CALLER = f"arn:aws:sts::{ACCOUNT}:assumed-role/rehearsal/session"


def architecture_of(instance_type: str) -> str:
    return "arm64" if re.match(r"[a-z]+\d+g", instance_type) else "x86_64"


def offers_addon(name: str, version: str) -> bool:
    """Every name is an add-on, except `absent`."""
    return name != "absent" and version in KUBERNETES_VERSIONS


def look_up(region: Region, function: str, args: Props, in_reservation: Callable[[str], int]) -> Props:
    filters = {item["name"]: item["values"][0] for item in args.get("filters", [])}
    match function:
        case "getCallerIdentity":
            return {"accountId": ACCOUNT, "arn": CALLER}
        case "getAvailabilityZones":
            # AWS promises no order.
            names = random.sample(list(region.zones), len(region.zones))
            return {"names": names, "zoneIds": [region.zones[name] for name in names]}
        case "getInstanceTypeOfferings":
            zones = region.zones_offering(filters["instance-type"])
            if args.get("locationType") != "availability-zone-id":
                zones = [name for name, zone in region.zones.items() if zone in zones]
            return {"locations": random.sample(zones, len(zones))}
        case "getInstanceType" if args["instanceType"] in service_model("ec2").shape_for("InstanceType").enum:
            return {"supportedArchitectures": [architecture_of(args["instanceType"])]}
        case "getParameter" if value := region.parameter(args["name"]):
            return {"name": args["name"], "value": value}
        case "getAmi" if filters.get("image-id", "").startswith("ami-000000"):
            return {"id": filters["image-id"], "rootDeviceName": "/dev/sda1"}
        case "getAddonVersion" if offers_addon(args["addonName"], args["kubernetesVersion"]):
            return {"version": region.addon_versions(args["kubernetesVersion"])[0]}
        case "getBucket" if args["bucket"] != "absent":
            return {"bucket": args["bucket"], "bucketRegion": region.name}
        case "getCapacityBlockReservation" if found := region.reservations.get(args["id"]):
            return {
                "id": found.id,
                "state": found.state,
                "reservationType": found.kind,
                "instanceType": found.instance_type,
                "availabilityZoneId": found.zone,
                "instanceCount": found.reported_count,
                "availableInstanceCount": found.reported_count - in_reservation(found.id),
                "instancePlatform": "Linux/UNIX",
                "tenancy": "default",
                "startDate": found.start.isoformat(),
                "endDate": found.end.isoformat() if found.end else None,
            }
        case (
            "getInstanceType"
            | "getParameter"
            | "getAmi"
            | "getAddonVersion"
            | "getBucket"
            | "getCapacityBlockReservation"
        ):
            raise Rejected("NotFound", "couldn't find resource")
    raise Rejected("NotSimulated", f"the rehearsal cannot answer {function}")
