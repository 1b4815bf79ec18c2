"""What lets a job outlive its nodes: Kubernetes replaces lost pods, and the supervisor in each starts the ranks."""

from collections.abc import Sequence
from importlib.resources import files

from gpuyard.kube.client import Object
from gpuyard.training.supervisor import GAVE_UP

# For pods that end with no word from Kubernetes or the supervisor, as after a hard reboot or in an image with no
# Python.
_UNEXPLAINED_FAILURES = 20


def supervised(command: Sequence[str], restarts: int) -> list[str]:
    # With -I, a file in the image's working folder cannot stand in for a standard module.
    source = files("gpuyard.training").joinpath("supervisor.py").read_text()
    return ["python3", "-I", "-c", source, str(restarts), *command]


def failure_policy(nodes: int) -> Object:
    """Part of a Job's spec.

    A Job that fails as a whole deletes its running pods, and their logs, so each index fails.
    """
    limit = nodes + _UNEXPLAINED_FAILURES
    rules = [
        {"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [GAVE_UP]}},
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
    ]
    return {
        "completionMode": "Indexed",
        # Were the limit for one index the lower, the others could wait for it for ever.
        "backoffLimit": limit,
        "backoffLimitPerIndex": limit,
        "podFailurePolicy": {"rules": rules},
    }
