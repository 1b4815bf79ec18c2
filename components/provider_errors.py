"""Fail a dynamic provider's step with a message alone."""

import sys

from gpuyard.errors import GpuyardError


def provider_error(message: str) -> GpuyardError:
    sys.tracebacklimit = 0  # Pulumi prints a provider's error with its traceback.
    return GpuyardError(message)
