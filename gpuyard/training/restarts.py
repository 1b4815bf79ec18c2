"""Let a job survive the loss of nodes: Kubernetes replaces lost pods, and each pod's supervisor starts the ranks."""

from importlib.resources import files

from gpuyard.kube.client import Object
from gpuyard.training.supervisor import GAVE_UP

# Pod failures that neither Kubernetes nor the supervisor explains, as after a hard reboot or with no Python.
_UNEXPLAINED_FAILURES = 20


def supervisor_command(restarts: int) -> list[str]:
    """The words that go before the job's own command."""
    # With -I, a file in the image's working folder cannot stand in for a standard module.
    source = files("gpuyard.training").joinpath("supervisor.py").read_text()
    return ["python3", "-I", "-c", source, str(restarts)]


def failure_policy(nodes: int, restarts: int) -> Object:
    """Job spec fields that fail each index separately, since a failed Job deletes its running pods and their logs."""
    limit, rules = restarts, [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]
    if nodes > 1:  # One node has no supervisor, and Kubernetes counts its crashes.
        limit = nodes + _UNEXPLAINED_FAILURES
        rules.insert(0, {"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [GAVE_UP]}})
    return {
        "completionMode": "Indexed",
        # If the per-index limit were lower, one index could fail for good and leave the others waiting for ever.
        "backoffLimit": limit,
        "backoffLimitPerIndex": limit,
        "podFailurePolicy": {"rules": rules},
    }
