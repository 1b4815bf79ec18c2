"""Answer the questions in lookups.py through the stack's own Pulumi provider, and so with its credentials."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import pulumi_aws as aws

from gpuyard.stacks.contract.lookup_errors import asking, unless_absent
from gpuyard.stacks.eks.account.reservations import Reservation
from gpuyard.stacks.eks.config.resolved import EksSettings


@dataclass(frozen=True)
class ProviderAccount:
    settings: EksSettings

    def zones(self) -> dict[str, str]:
        with asking("the region's zones"):
            found = aws.get_availability_zones(filters=[{"name": "opt-in-status", "values": ["opt-in-not-required"]}])
        return dict(zip(found.names, found.zone_ids, strict=True))

    def zones_offering(self, instance_type: str) -> Sequence[str]:
        with asking(f"where {instance_type} is offered"):
            found = aws.ec2.get_instance_type_offerings(
                location_type="availability-zone-id", filters=[{"name": "instance-type", "values": [instance_type]}]
            )
        return found.locations or []

    def architectures(self, instance_type: str) -> Sequence[str]:
        found = unless_absent(instance_type, lambda: aws.ec2.get_instance_type(instance_type=instance_type))
        return found.supported_architectures if found else []

    def parameter(self, name: str) -> str | None:
        return unless_absent("the node image", lambda: aws.ssm.get_parameter(name=name).value)

    def root_device(self, ami: str) -> str | None:
        which: list[aws.ec2.GetAmiFilterArgsDict] = [{"name": "image-id", "values": [ami]}]
        return unless_absent(ami, lambda: aws.ec2.get_ami(filters=which, include_deprecated=True).root_device_name)

    def reservation(self, id: str) -> Reservation | None:
        # Despite its name and its documentation, this lookup does not filter out on-demand reservations.
        if not (found := unless_absent(id, lambda: aws.ec2.get_capacity_block_reservation(id=id))):
            return None
        reservation = Reservation(
            id=id,
            is_block=found.reservation_type == "capacity-block",
            state=found.state,
            instance_type=found.instance_type,
            zone_id=found.availability_zone_id,
            count=int(found.instance_count or 0),
            available=int(found.available_instance_count or 0),
            platform=found.instance_platform,
            tenancy=found.tenancy,
            start=datetime.fromisoformat(found.start_date) if found.start_date else None,
            end=datetime.fromisoformat(found.end_date) if found.end_date else None,
            placement_group_arn=found.placement_group_arn or None,
        )
        if reservation.is_waiting and not reservation.count:
            # Until a block starts, only an `aws:` tag gives its size, and the provider drops those tags.
            from gpuyard.stacks.eks.account.through_boto3 import Boto3Account  # Other previews need no boto3.
            from gpuyard.stacks.eks.clients import AWS_ERRORS

            with suppress(*AWS_ERRORS):
                return Boto3Account(self.settings.clients(attempts=3)).reservation(id) or reservation
        return reservation
