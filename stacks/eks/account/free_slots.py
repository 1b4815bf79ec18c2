"""Ask whether a testbed's reservations have room for it, before a cluster is built around them."""

from collections.abc import Iterator

from gpuyard.errors import GpuyardError
from gpuyard.labels import OWNER_TAG, TESTBED_TAG
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.config.model import StackConfig
from gpuyard.stacks.eks.account.through_boto3 import Boto3Account
from gpuyard.stacks.eks.clients import AWS_ERRORS, Clients
from gpuyard.stacks.eks.config.resolved import eks_settings


def shortages(stack: Stack) -> list[str]:
    try:
        return list(_shortages(eks_settings(stack).clients(attempts=3), stack.config))
    except AWS_ERRORS as error:
        raise GpuyardError(str(error)) from None


def _shortages(aws: Clients, config: StackConfig) -> Iterator[str]:
    for id in sorted({pool.reservation for pool in config.pools.values() if pool.reservation}):
        # The program has its own answer to a block that is missing, has not started, has ended or is too small.
        if not (reservation := Boto3Account(aws).reservation(id)) or reservation.state != "active":
            continue
        sizes = [pool.nodes for pool in config.pools.values() if pool.reservation == id]
        wanted = sum(reservation.count if nodes is None else nodes for nodes in sizes)
        if reservation.available < wanted <= reservation.count:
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
