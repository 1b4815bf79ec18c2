"""Compare a pool with its EC2 capacity reservation."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from gpuyard.errors import Problem
from gpuyard.stacks.config.model import PoolConfig
from gpuyard.support.timestamps import rfc3339

# EKS scales a Capacity Block's group to zero this long before the block ends.
_SCALE_DOWN = timedelta(minutes=40)
# A scheduled action needs a time that is still ahead once the cluster is built. Launches may fail for this long.
_TOO_NEAR_TO_SCHEDULE = timedelta(hours=2)
# Until a block starts, EC2 gives its size only in this tag.
_BOUGHT = "aws:ec2capacityreservation:incrementalRequestedQuantity"
_NOT_STARTED = ("scheduled", "payment-pending", "pending")


@dataclass(frozen=True)
class Reservation:
    id: str
    is_block: bool
    state: str
    instance_type: str
    zone_id: str
    count: int
    """Zero if it is not known."""
    available: int
    platform: str
    tenancy: str
    start: datetime | None
    end: datetime | None
    placement_group_arn: str | None

    @classmethod
    def from_api(cls, entry: Mapping[str, Any]) -> "Reservation":
        """From DescribeCapacityReservations."""
        bought = next((int(tag["Value"]) for tag in entry.get("Tags", []) if tag["Key"] == _BOUGHT), 0)
        return cls(
            id=entry["CapacityReservationId"],
            is_block=entry.get("ReservationType") == "capacity-block",
            state=entry["State"],
            instance_type=entry["InstanceType"],
            zone_id=entry["AvailabilityZoneId"],
            count=entry["TotalInstanceCount"] or bought,
            available=entry["AvailableInstanceCount"],
            platform=entry["InstancePlatform"],
            tenancy=entry["Tenancy"],
            start=entry.get("StartDate"),
            end=entry.get("EndDate"),
            placement_group_arn=entry.get("PlacementGroupArn"),
        )

    @property
    def usable_until(self) -> datetime | None:
        return self.end - _SCALE_DOWN if self.end and self.is_block else self.end

    @property
    def is_waiting(self) -> bool:
        return self.is_block and self.state in _NOT_STARTED

    def scale_up_at(self, now: datetime, *, is_scheduled: bool = False) -> str | None:
        """When to scale up a pool that waits, empty, for its block. None if it can ask for its nodes now."""
        start = self.start if self.is_waiting else None
        return rfc3339(start) if start and (is_scheduled or start - now > _TOO_NEAR_TO_SCHEDULE) else None

    @property
    def placement_group(self) -> str | None:
        return self.placement_group_arn.partition("placement-group/")[2] if self.placement_group_arn else None

    def next_block_advice(self, now: datetime, account_flags: Sequence[str]) -> str | None:
        """For a block with under a day left. The command is on a line of its own."""
        if not (self.end and self.usable_until and self.usable_until - now < timedelta(days=1)):
            return None
        flags = [
            *("--instance-type", self.instance_type, "--instance-count", str(self.count)),
            *("--capacity-duration-hours", "168", "--start-date-range", rfc3339(max(now, self.end)), *account_flags),
        ]
        return (
            f"Warning: {self.id} has under a day left. Buy the next block, give it as the pool's reservation, and run "
            f"`gpuyard roll`. This lists the offers for a week:\n"
            f"  aws ec2 describe-capacity-block-offerings {shlex.join(flags)}"
        )

    def early_move(self, name: str, running: int) -> Iterator[Problem]:
        """Refuse to move a running pool to a block that has not started, since the pool would be empty until then."""
        if running and self.is_waiting:
            start = f" at {rfc3339(self.start)}" if self.start else " later"
            what = (
                f"{self.id} starts{start}, and this update would terminate the pool's {running} nodes now, "
                "leaving it with none until then."
            )
            remedy = (
                "Run `gpuyard roll`, which keeps the present nodes until the new ones have passed. To give up the "
                "present nodes early, first scale this pool to 0."
            )
            yield Problem(f"pools.{name}.reservation", what, remedy)

    def mismatches(
        self, name: str, pool: PoolConfig, instance_type: str, wanted: int, now: datetime
    ) -> Iterator[Problem]:
        """`wanted` counts the nodes of every pool on this reservation."""
        reservation, zone, nodes = (f"pools.{name}.{key}" for key in ("reservation", "zone", "nodes"))
        if self.state == "expired" or (self.usable_until and self.usable_until <= now):
            when = f" at {rfc3339(self.usable_until)}" if self.usable_until else ""
            remedy = "Give the next reservation, or remove it and set nodes to 0 to keep the cluster."
            yield Problem(reservation, f"{self.id} has expired: it stopped being usable{when}.", remedy)
        elif self.state != "active" and not self.is_waiting:
            yield Problem(reservation, f"{self.id} is {self.state}, so nothing can launch in it.", "Use an active one.")
        if self.instance_type != instance_type:
            yield Problem(reservation, f"{self.id} is for {self.instance_type}, not {instance_type}.", "Give another.")
        if pool.zone and pool.zone != self.zone_id:
            yield Problem(zone, f"{pool.zone} is not where {self.id} is ({self.zone_id}).", "Remove the setting.")
        if self.is_waiting and not self.count and pool.nodes is None:
            yield Problem(nodes, f"the size of {self.id} cannot be read before it starts.", "Give the number of nodes.")
        if wanted > self.count and (self.count or self.state == "active"):
            yield Problem(nodes, f"{wanted} nodes are asked of {self.id}, which has {self.count}.", "Ask for fewer.")
        if (self.platform, self.tenancy) != ("Linux/UNIX", "default"):
            what = f"{self.id} is for {self.platform} with {self.tenancy} tenancy."
            yield Problem(reservation, what, "EKS nodes need one for Linux/UNIX with default tenancy.")
