"""What a region offers, from AWS's published records. The tests compare these figures with moto's copy."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

ACCOUNT = "123456789012"
KUBERNETES_VERSIONS = {
    "1.33": "EXTENDED",
    "1.34": "EXTENDED",
    "1.35": "STANDARD",
    "1.36": "STANDARD",
    "1.37": "STANDARD",
}
UBUNTU_VERSIONS = ("1.33", "1.34", "1.35")
NO_CONTROL_PLANE = ("use1-az3", "usw1-az2", "cac1-az3")
MANAGED_POLICIES = (
    *("AmazonEKSClusterPolicy", "AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy", "AmazonSSMManagedInstanceCore"),
    *("AmazonEC2ContainerRegistryPullOnly", "AmazonEC2ContainerRegistryReadOnly"),
    "service-role/AmazonEBSCSIDriverPolicy",
)


class GpuType(NamedTuple):
    gpus: int
    cards: int
    interfaces_per_card: int
    efa_cards: range
    zones: str
    link_speed: float = 1
    """In units of 3,200 Gbps."""
    memory_gib: float = 179
    reports_nvswitch: bool = True
    gpudirect: bool = True
    network_layers: int = 3


_OHIO_AND_OREGON = "use2-az1 use2-az2 use2-az3 usw2-az1 usw2-az2 usw2-az3 usw2-az4"
GPU_TYPES = {
    "p6-b200.48xlarge": GpuType(
        8, 8, 4, range(8), "use1-az6 use2-az1 use2-az2 use2-az3 usw2-az1 usw2-az2 usw2-az4", network_layers=4
    ),
    "p6-b300.48xlarge": GpuType(
        8, 17, 4, range(1, 17), "use1-az2 use1-az6 usw2-az1 usw2-az2", 2, 268, network_layers=4
    ),
    "p5en.48xlarge": GpuType(
        8, 16, 4, range(16), "use1-az2 use1-az6 use2-az1 use2-az2 use2-az3 usw2-az2 usw2-az3 usw2-az4", memory_gib=141
    ),
    "p5e.48xlarge": GpuType(8, 32, 2, range(32), "use2-az1 use2-az2 use2-az3 usw2-az3", memory_gib=141),
    "p4d.24xlarge": GpuType(
        8, 4, 15, range(4), f"use1-az1 use1-az2 use1-az4 use1-az6 {_OHIO_AND_OREGON}", 1 / 8, 40, reports_nvswitch=False
    ),
    "g6.8xlarge": GpuType(
        1,
        1,
        8,
        range(1),
        f"use1-az1 use1-az2 use1-az4 use1-az5 use1-az6 {_OHIO_AND_OREGON}",
        1 / 128,
        22.35,
        False,
        False,
        0,
    ),
    "p5.48xlarge": GpuType(
        8,
        32,
        2,
        range(32),
        " ".join(f"{region}-az{n}" for region in ("use1", "use2", "usw2") for n in range(1, 7)),
        memory_gib=80,
    ),
}
_ZONE_COUNTS = {"us-east-1": 6, "us-west-2": 4}


@dataclass
class Reservation:
    id: str
    kind: str
    zone: str
    start: datetime
    end: datetime | None
    count: int = 4
    instance_type: str = "p6-b200.48xlarge"

    @property
    def reported_count(self) -> int:
        """EC2 shows a block as empty until it starts."""
        return 0 if self.state == "scheduled" else self.count

    @property
    def state(self) -> str:
        now = datetime.now(UTC)
        return "scheduled" if now < self.start else "expired" if self.end and self.end < now else "active"


class Region:
    def __init__(self, name: str) -> None:
        self.name = name
        self.gpu_types = dict(GPU_TYPES)
        area, direction, number = name.split("-")[:3]
        short = area + "".join(word[0] for word in re.findall("north|south|east|west|central", direction)) + number
        ids = [f"{short}-az{index + 1}" for index in range(_ZONE_COUNTS.get(name, 3))]
        # As in a real account, names do not follow the ids' order.
        self.zones = {f"{name}{letter}": zone for letter, zone in zip("abcdef", ids[1:] + ids[:1], strict=False)}
        self.image_release = 20261201
        """Raise this number to simulate a release of new images."""
        self.older_addon_versions: list[str] = []
        offered, day = self.zones_offering("p6-b200.48xlarge")[::-1] or ids, timedelta(days=1)
        today = datetime.now(UTC).replace(hour=11, minute=30, second=0, microsecond=0)
        reservations = (
            Reservation(
                "cr-000000000000000a1", "capacity-block", offered[1 % len(offered)], today - day, today + 2 * day
            ),
            Reservation("cr-000000000000000f1", "capacity-block", offered[0], today + day, today + 3 * day),
            Reservation("cr-000000000000000e1", "capacity-block", offered[-1], today - 9 * day, today - 2 * day),
            Reservation("cr-000000000000000d1", "default", offered[-1], today - 9 * day, None),
            Reservation("cr-000000000000000b1", "capacity-block", offered[0], today - day, today + 7 * day, count=8),
            Reservation("cr-000000000000000b2", "capacity-block", offered[0], today - day, today + 14 * day, count=8),
        )
        self.reservations = {reservation.id: reservation for reservation in reservations}

    def zones_offering(self, instance_type: str) -> list[str]:
        zones = sorted(self.zones.values())
        gpu = self.gpu_types.get(instance_type)
        return [zone for zone in zones if zone in gpu.zones.split()] if gpu else zones

    def addon_versions(self, kubernetes: str) -> list[str]:
        """The newest version comes first. Every add-on has the same versions."""
        return [f"v{kubernetes}.0-eksbuild.{self.image_release % 100}", *self.older_addon_versions]

    def parameter(self, name: str) -> str | None:
        amazon = re.fullmatch(
            r"/aws/service/eks/optimized-ami/(.*)/amazon-linux-2023/x86_64/nvidia/recommended/release_version", name
        )
        if amazon and amazon[1] in KUBERNETES_VERSIONS:
            return f"{amazon[1]}.1-{self.image_release}"
        ubuntu = re.fullmatch(
            r"/aws/service/canonical/ubuntu/eks/24\.04/(.*)/stable/current/amd64/hvm/ebs-gp3/ami-id", name
        )
        if ubuntu and ubuntu[1] in UBUNTU_VERSIONS:
            return f"ami-000000{ubuntu[1].replace('.', '')}{self.image_release}"
        return None
