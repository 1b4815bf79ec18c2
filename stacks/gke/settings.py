"""What follows from a GKE stack's config alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpuyard.clouds.hardware import InstanceType
from gpuyard.clouds.registry import unknown_type_remedy
from gpuyard.recipes.recipe import OPERATOR
from gpuyard.stacks.config.loading import Problems, Stack
from gpuyard.stacks.config.model import PoolConfig
from gpuyard.stacks.gke.definition import A4
from gpuyard.support.trees import lookup

A4_ZONES = (
    *("asia-northeast1-b", "asia-southeast1-b", "europe-north1-c", "europe-west1-b", "europe-west4-b"),
    *("us-central1-b", "us-east1-b", "us-east1-d", "us-east4-b", "us-south1-b", "us-west2-c", "us-west3-b"),
    "us-west3-c",
)
_NAME = r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?"
_RESERVATION = re.compile(
    rf"(projects/(?P<project>{_NAME})/reservations/)?(?P<name>{_NAME})(/reservationblocks/(?P<block>{_NAME}))?"
)
_OPT_OUT_LABEL = "gke-no-default-nvidia-gpu-device-plugin"
# Running stacks that set no version or system instance type rely on these defaults.
_DEFAULT_VERSION, _DEFAULT_SYSTEM_TYPE = "1.35", "e2-standard-16"


@dataclass(frozen=True)
class Reservation:
    project: str
    name: str
    block: str | None

    def __str__(self) -> str:
        block = f"/reservationBlocks/{self.block}" if self.block else ""
        return f"projects/{self.project}/reservations/{self.name}{block}"


@dataclass(frozen=True)
class GkeSettings:
    project: str
    region: str
    zone: str
    version: str
    system_machine_type: str
    hardware: InstanceType
    reservations: dict[str, Reservation]
    """By pool. A pool with no reservation runs on Spot."""


def gke_settings(stack: Stack) -> GkeSettings:
    config, hardware = stack.config, A4
    project, region = (str(stack.raw.get(f"gcp:{key}") or "") for key in ("project", "region"))
    problems = Problems(list(_operator_problems(stack)))
    for key, value, pattern, remedy in (
        ("gcp:project", project, _NAME, "Run `pulumi config set gcp:project ID`, with the project's id."),
        ("gcp:region", region, r"[a-z]+-[a-z]+\d+", "Give a region, such as us-central1."),
    ):
        if not re.fullmatch(pattern, value):
            problems.found.append(f"{key}: {repr(value) + ' is refused' if value else 'missing'}. {remedy}")
    if config.recipe.accelerator != hardware.accelerator:
        problems.found.append(f"recipe.accelerator: {config.recipe.accelerator!r} is not built on GKE. Use b200.")
    if not config.cluster.public_cidrs:
        problems.found.append(
            "cluster.publicCidrs: the VPC is new, so nothing could reach a private endpoint. Give a range."
        )
    zone = next((pool.zone for pool in config.pools.values() if pool.zone), "")
    for name, pool in config.pools.items():
        problems.found += [f"pools.{name}{problem}" for problem in _pool_problems(name, pool, hardware, region, zone)]
    problems.raise_any()
    given = {name: _RESERVATION.fullmatch(pool.reservation or "") for name, pool in config.pools.items()}
    chose_type = "system_instance_type" in config.cluster.model_fields_set
    return GkeSettings(
        project,
        region,
        zone,
        config.cluster.version or _DEFAULT_VERSION,
        config.cluster.system_instance_type if chose_type else _DEFAULT_SYSTEM_TYPE,
        hardware,
        {
            name: Reservation(match["project"] or project, match["name"], match["block"])
            for name, match in given.items()
            if match
        },
    )


def _pool_problems(name: str, pool: PoolConfig, hardware: InstanceType, region: str, zone: str) -> Iterator[str]:
    if not name[0].isalpha() or name == "default-pool":
        yield ": GKE does not accept this name. Start it with a letter, and do not use default-pool."
    if pool.instance_type not in (None, hardware.name):
        remedy = unknown_type_remedy(pool.instance_type or "", [hardware.name])
        yield f".instanceType: {pool.instance_type!r} is not built on GKE. {remedy}"
    if not (pool.reservation or pool.spot):
        yield f".reservation: missing. Google does not sell {hardware.name} on demand. Name a reservation, or set spot."
    elif pool.reservation and not _RESERVATION.fullmatch(pool.reservation):
        yield (
            f".reservation: {pool.reservation!r} is refused. Give NAME or projects/PROJECT/reservations/NAME, "
            "with /reservationBlocks/BLOCK for one block."
        )
    if not zone:
        offered = ", ".join(item for item in A4_ZONES if item.startswith(f"{region}-")) or ", ".join(A4_ZONES)
        yield f".zone: missing. The RoCE network is made for one zone, so name it. Google lists A4 in {offered}."
    elif pool.zone not in (None, zone):
        yield f".zone: {pool.zone!r} is refused. All pools share one RoCE network, which is in {zone}."
    elif pool.zone and zone.rpartition("-")[0] != region:
        yield f".zone: {zone!r} is not in gcp:region {region}. Change one of the two."
    if _OPT_OUT_LABEL in pool.labels:
        yield f".labels.{_OPT_OUT_LABEL}: it would leave the nodes without a driver. Remove it."


def _operator_problems(stack: Stack) -> Iterator[str]:
    """Each of these has broken a real GKE cluster."""
    step = next((step for step in stack.steps if step.name == OPERATOR), None)
    if step is None:
        return
    path = f"recipe.overrides.{OPERATOR}"
    if lookup(step.values, "devicePlugin.enabled") is not False:
        yield f"{path}.devicePlugin.enabled: GKE runs its own plugin, and two would contend. Set it to false."
    from_file = {"name": "RUNTIME_CONFIG_SOURCE", "value": "file"}
    if from_file not in (lookup(step.values, "toolkit.env") or []):
        yield f"{path}.toolkit.env: without RUNTIME_CONFIG_SOURCE=file, the toolkit breaks the pod network. Keep it."
    if lookup(step.values, "toolkit.enabled") is False:
        yield f"{path}.toolkit.enabled: the operator's validator fails on GKE without the toolkit. Remove this."
    if not any(item["kind"] == "ResourceQuota" for item in step.pre_manifests):
        yield f"recipe.data: GKE admits {OPERATOR}'s critical pods only against a ResourceQuota. Keep that manifest."
