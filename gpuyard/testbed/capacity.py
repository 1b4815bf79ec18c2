"""Ask whether a testbed's reservations have room for it, before a cluster is built around them."""

import time
from collections.abc import Callable, Iterator

from gpuyard.aws_clients import AWS_ERRORS, Clients
from gpuyard.labels import OWNER_TAG, TESTBED_TAG
from gpuyard.stacks.config import StackConfig
from gpuyard.stacks.eks.reservations import Reservation
from gpuyard.stacks.eks.settings import eks_settings
from gpuyard.stacks.loading import Stack

_LONGEST_PAUSE = 30


def wait_for_slots(stack: Stack, seconds: int, say: Callable[[str], None]) -> list[str]:
    """What is still lacking after at most that long."""
    if stack.config.recipe.service != "eks" or stack.config.attach.is_set:
        return []
    aws, end, pause, told = eks_settings(stack).clients(attempts=3), time.monotonic() + seconds, 1, []
    while True:
        try:
            lacking = list(_shortages(aws, stack.config))
        except AWS_ERRORS as error:
            say(f"warning: the reservation's free slots cannot be read: {error}")
            # One failed question does not end a wait. With no answer at all, the update finds out.
            lacking = told
        if not lacking or (left := end - time.monotonic()) <= 0:
            return lacking
        if lacking != told:
            say(f"Waiting for slots. {' '.join(lacking)}")
        time.sleep(min(pause, left))
        pause, told = min(2 * pause, _LONGEST_PAUSE), lacking


def _shortages(aws: Clients, config: StackConfig) -> Iterator[str]:
    for id in sorted({pool.reservation for pool in config.pools.values() if pool.reservation}):
        found = aws.find(
            "InvalidCapacityReservationId", "ec2", "describe_capacity_reservations", CapacityReservationIds=[id]
        )
        for reservation in map(Reservation.from_api, found["CapacityReservations"] if found else []):
            sizes = [pool.nodes for pool in config.pools.values() if pool.reservation == id]
            wanted = sum(reservation.count if nodes is None else nodes for nodes in sizes)
            # The program has its own answer to a block that has not started, has ended or is too small.
            if reservation.state != "active" or not reservation.available < wanted <= reservation.count:
                continue
            free = reservation.available + _own_nodes(aws, config, id)
            if free < wanted:
                yield f"{id} has {free} of its {reservation.count} slots free for this testbed, which needs {wanted}."


def _own_nodes(aws: Clients, config: StackConfig, reservation: str) -> int:
    filters = {
        f"tag:{OWNER_TAG}": [config.testbed.owner],
        f"tag:{TESTBED_TAG}": [config.testbed.id],
        "instance-state-name": ["pending", "running"],
    }
    used = aws.every(
        "ec2",
        "describe_instances",
        "Reservations[].Instances[].CapacityReservationId",
        Filters=[{"Name": name, "Values": values} for name, values in filters.items()],
    )
    return list(used).count(reservation)
