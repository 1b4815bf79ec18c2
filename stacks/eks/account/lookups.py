"""Look up what the account offers, and refuse what it lacks. The preview and `gpuyard doctor` both use these.

The preview asks through Pulumi's provider (through_provider.py). Doctor runs outside Pulumi, so it asks through boto3.
"""

from collections.abc import Sequence
from typing import Protocol

from gpuyard.components.aws.network import MAX_ZONE_NUMBER, zone_number
from gpuyard.errors import InputError, Problem
from gpuyard.stacks.eks.account.reservations import Reservation
from gpuyard.stacks.eks.config.resolved import EksSettings


class Account(Protocol):
    """Each method returns None, or nothing, for a thing that the region does not have."""

    def zones(self) -> dict[str, str]: ...
    def zones_offering(self, instance_type: str) -> Sequence[str]: ...
    def architectures(self, instance_type: str) -> Sequence[str]: ...
    def parameter(self, name: str) -> str | None: ...
    def root_device(self, ami: str) -> str | None: ...
    def reservation(self, id: str) -> Reservation | None: ...


def ordinary_zones(account: Account) -> dict[str, str]:
    """Zone ids by name. Local Zones are left out. Impaired zones are kept, since their subnets must stay."""
    return {name: zone for name, zone in account.zones().items() if zone_number(zone) <= MAX_ZONE_NUMBER}


def offered_zones(account: Account, zones: dict[str, str], pool: str, wanted: str | None, type: str) -> list[str]:
    """The ids of the `zones` that offer an instance type. `wanted` is the pool's `zone` setting."""
    offered, path = sorted(set(account.zones_offering(type)) & set(zones.values())), f"pools.{pool}.zone"
    if not offered:
        raise InputError(Problem("aws:region", f"no zone here offers {type}.", "Choose a region that has it."))
    if wanted and wanted in zones:
        what = f"{wanted} is a zone name, which differs between accounts."
        raise InputError(Problem(path, what, f"Give its id: {zones[wanted]}."))
    if wanted and wanted not in offered:
        raise InputError(Problem(path, f"{wanted} does not offer {type}.", f"Use one of {', '.join(offered)}."))
    return offered


def require_x86(account: Account, instance_type: str, region: str) -> None:
    if "x86_64" not in account.architectures(instance_type):
        what = f"{instance_type} is not an x86 type offered in {region}."
        raise InputError(Problem("cluster.systemInstanceType", what, "Use one such as m6i.xlarge."))


def newest_image(account: Account, settings: EksSettings) -> str:
    if image := account.parameter(settings.image_parameter):
        return image
    what = f"no {settings.os} GPU image is published for {settings.version}."
    raise InputError(Problem("cluster.version", what, "Use another version."))


def root_device_of(account: Account, pool: str, ami: str, region: str) -> str:
    if device := account.root_device(ami):
        return device
    raise InputError(Problem(f"pools.{pool}.image", f"{ami} is not in {region}.", "Give an AMI of this region."))


def reservation_of(account: Account, pool: str, id: str, region: str) -> Reservation:
    if reservation := account.reservation(id):
        return reservation
    what = f"{id} is not in {region} for this account."
    raise InputError(Problem(f"pools.{pool}.reservation", what, "Check the id and aws:region."))
