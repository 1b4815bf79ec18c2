"""What the program and the commands that run it agree on."""

import os

from gpuyard.components.restart_guard import RESTART_REFUSED

REFUSED = "gpuyard refused this configuration, and declared nothing:"
_NO_CAPACITY = (
    "InsufficientInstanceCapacity",
    "ReservationCapacityExceeded",
    "UnfulfillableCapacity",
    "VcpuLimitExceeded",
    "MaxSpotInstanceCountExceeded",
    "GCE_STOCKOUT",
    "GCE_QUOTA_EXCEEDED",
)
SIMULATED_VARIABLE = "GPUYARD_SIMULATED"
"""When set, verdicts are labelled simulated. It changes nothing else."""


def is_simulated() -> bool:
    return SIMULATED_VARIABLE in os.environ


def was_refused(pulumi_output: str) -> bool:
    return REFUSED in pulumi_output or RESTART_REFUSED in pulumi_output


def lacked_capacity(pulumi_output: str) -> bool:
    return any(code in pulumi_output for code in _NO_CAPACITY)
