"""Wait until a testbed's reservations have room for it, before a cluster is built around them."""

import time
from collections.abc import Callable

from gpuyard.clouds.registry import find_definition
from gpuyard.errors import GpuyardError, InputError
from gpuyard.stacks.config.loading import Stack

_LONGEST_PAUSE = 30


def wait_for_slots(stack: Stack, seconds: int, say: Callable[[str], None]) -> list[str]:
    """Wait up to `seconds` for free slots. Returns a message for each shortage that remains."""
    cloud = find_definition(stack.config.recipe.service)
    is_reserved = any(pool.reservation for pool in stack.config.pools.values())
    if not (cloud and cloud.shortages and is_reserved) or stack.config.attach.is_set:
        return []
    shortages, end, pause, told = cloud.load(cloud.shortages), time.monotonic() + seconds, 1, []
    while True:
        try:
            lacking = shortages(stack)
        except InputError:
            raise
        except GpuyardError as error:
            say(f"warning: the reservation's free slots cannot be read: {error}")
            # Keep the last answer, so that one failed lookup does not end the wait. With none, try the update.
            lacking = told
        if not lacking or (left := end - time.monotonic()) <= 0:
            return lacking
        if lacking != told:
            say(f"Waiting for slots. {' '.join(lacking)}")
        time.sleep(min(pause, left))
        pause, told = min(2 * pause, _LONGEST_PAUSE), lacking
