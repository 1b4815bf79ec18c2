"""Turn a failed provider lookup into an error that names the setting behind it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from gpuyard.errors import GpuyardError, InputError

T = TypeVar("T")
_NOT_FOUND = re.compile(
    r"Not ?Found|NoSuchEntity|Malformed|Invalid(Parameter|InstanceType)|couldn't find|no (matching|results)"
    r"|empty result",
    re.IGNORECASE,
)


@contextmanager
def asking(what: str, if_absent: str | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The SDK raises nothing more specific for a failed lookup.
        if if_absent and _NOT_FOUND.search(str(error)):
            raise InputError(if_absent) from None
        raise GpuyardError(f"Could not look up {what}. Check the credentials and their permissions. {error}") from None


def unless_absent(what: str, look_up: Callable[[], T]) -> T | None:
    """The lookup's answer, or None if the cloud says that there is no such thing."""
    with suppress(InputError), asking(what, f"{what} does not exist."):
        return look_up()
    return None
