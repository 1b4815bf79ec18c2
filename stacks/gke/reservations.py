"""Size each pool, and compare it with its reservation."""

from collections import Counter

import pulumi_gcp as gcp

from gpuyard.errors import InputError
from gpuyard.stacks.config.loading import Problems
from gpuyard.stacks.config.model import StackConfig
from gpuyard.stacks.contract.lookup_errors import asking
from gpuyard.stacks.gke.settings import GkeSettings, Reservation


def pool_sizes(config: StackConfig, settings: GkeSettings) -> dict[str, int]:
    problems, sizes, taken = Problems(), {}, Counter[str]()
    for name, pool in config.pools.items():
        reservation, sizes[name] = settings.reservations.get(name), pool.nodes or 0
        if reservation is None:
            continue
        # Another project's reservation is rarely readable, and a block's size is not in the answer.
        is_ours = reservation.project == settings.project
        with problems.gathering():
            if pool.nodes is None and (reservation.block or not is_ours):
                raise InputError(
                    f"pools.{name}.nodes: missing. A shared reservation or a block does not tell its size."
                )
            if is_ours:
                count = _count(f"pools.{name}.reservation", reservation, settings)
                sizes[name] = count if pool.nodes is None else pool.nodes
                taken[reservation.name] += sizes[name]
                if taken[reservation.name] > count:
                    raise InputError(
                        f"pools.{name}.nodes: {reservation.name} has {count} nodes, and the stack asks for "
                        f"{taken[reservation.name]}. Lower the count."
                    )
    problems.raise_any()
    return sizes


def _count(path: str, reservation: Reservation, settings: GkeSettings) -> int:
    absent = (
        f"{path}: {settings.project} has no reservation {reservation.name} in {settings.zone}. Check name and zone."
    )
    with asking(f"the reservation {reservation.name}", absent):
        found = gcp.compute.get_reservation(name=reservation.name, project=reservation.project, zone=settings.zone)
    types = {item.machine_type for part in found.specific_reservations or [] for item in part.instance_properties}
    if types != {settings.hardware.name}:
        reserved = ", ".join(sorted(types)) or "no machines"
        raise InputError(f"{path}: {reservation.name} is for {reserved}. Give one for {settings.hardware.name}.")
    if not found.specific_reservation_required:
        raise InputError(
            f"{path}: {reservation.name} is consumed automatically, so it cannot be named. Give a specific one."
        )
    return int(sum(part.count for part in found.specific_reservations))
