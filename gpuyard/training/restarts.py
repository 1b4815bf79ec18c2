"""Let a job survive the loss of nodes: Kubernetes replaces lost pods, and each pod's supervisor starts the ranks."""

from importlib.resources import files

from gpuyard.kube.client import Object
from gpuyard.training.supervisor import GAVE_UP, LAST_MESSAGE

# Pod failures that neither Kubernetes nor the supervisor explains, as after a hard reboot or with no Python.
_UNEXPLAINED_FAILURES = 20
# One node has no peer to ask, so its image needs no Python. Its exit code still tells a crash from a lost node.
_ON_ONE_NODE = f"""\
trap 'kill $!; wait $!; exit 143' TERM
for used in $(seq 0 "$0"); do
  env "$@" & wait $! && exit 0
  code=$?
  echo "gpuyard: The command ended with $code, with $used of $0 restarts used." >&2
done
[ -w {LAST_MESSAGE} ] && printf %s "$code" > {LAST_MESSAGE}
exit {GAVE_UP}
"""


def supervisor_command(nodes: int, restarts: int) -> list[str]:
    """The words that go before the job's own command."""
    if nodes == 1:
        return ["sh", "-c", _ON_ONE_NODE, str(restarts)]
    # With -I, a file in the image's working folder cannot stand in for a standard module.
    source = files("gpuyard.training").joinpath("supervisor.py").read_text()
    return ["python3", "-I", "-c", source, str(restarts)]


def failure_policy(nodes: int) -> Object:
    """Job spec fields that fail each index separately, since a failed Job deletes its running pods and their logs."""
    limit = nodes + _UNEXPLAINED_FAILURES
    rules = [
        {"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [GAVE_UP]}},
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
    ]
    return {
        "completionMode": "Indexed",
        # If the per-index limit were lower, one index could fail for good and leave the others waiting for ever.
        "backoffLimit": limit,
        "backoffLimitPerIndex": limit,
        "podFailurePolicy": {"rules": rules},
    }
