"""Answer the questions in lookups.py through boto3. Each method may raise one of AWS_ERRORS."""

from dataclasses import dataclass
from typing import Any

from gpuyard.stacks.eks.account.reservations import Reservation
from gpuyard.stacks.eks.clients import Clients


@dataclass(frozen=True)
class Boto3Account:
    aws: Clients

    def zones(self) -> dict[str, str]:
        ordinary = [{"Name": "opt-in-status", "Values": ["opt-in-not-required"]}]
        listed = self.aws.every("ec2", "describe_availability_zones", "AvailabilityZones", Filters=ordinary)
        return {zone["ZoneName"]: zone["ZoneId"] for zone in listed}

    def zones_offering(self, instance_type: str) -> list[str]:
        query = {
            "LocationType": "availability-zone-id",
            "Filters": [{"Name": "instance-type", "Values": [instance_type]}],
        }
        return list(
            self.aws.every("ec2", "describe_instance_type_offerings", "InstanceTypeOfferings[].Location", **query)
        )

    def instance_type(self, name: str) -> dict[str, Any]:
        found = self.aws.find("InvalidInstanceType", "ec2", "describe_instance_types", InstanceTypes=[name])
        return next(iter(found["InstanceTypes"] if found else []), {})

    def architectures(self, instance_type: str) -> list[str]:
        return self.instance_type(instance_type).get("ProcessorInfo", {}).get("SupportedArchitectures", [])

    def parameter(self, name: str) -> str | None:
        found = self.aws.find("ParameterNotFound", "ssm", "get_parameter", Name=name)
        return found and found["Parameter"]["Value"]

    def root_device(self, ami: str) -> str | None:
        found = self.aws.find("InvalidAMIID", "ec2", "describe_images", ImageIds=[ami], IncludeDeprecated=True)
        return next((image["RootDeviceName"] for image in (found["Images"] if found else [])), None)

    def reservation(self, id: str) -> Reservation | None:
        query = {"CapacityReservationIds": [id]}
        found = self.aws.find("InvalidCapacityReservationId", "ec2", "describe_capacity_reservations", **query)
        return next(map(Reservation.from_api, (found or {}).get("CapacityReservations", [])), None)

    def addon_versions(self, addon: str, kubernetes: str) -> list[str]:
        query = {"addonName": addon, "kubernetesVersion": kubernetes}
        return list(self.aws.every("eks", "describe_addon_versions", "addons[].addonVersions[].addonVersion", **query))
