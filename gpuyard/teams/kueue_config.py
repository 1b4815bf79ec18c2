"""Kueue's own configuration for a cluster with teams."""

from typing import Any

import yaml

from gpuyard.errors import InputError
from gpuyard.support.trees import lookup, merged, plain
from gpuyard.topology.kueue import GROUP

_KEY = "managerConfig.controllerManagerConfigYaml"
_JOB_KINDS = """batch/job kubeflow.org/mpijob ray.io/rayjob ray.io/rayservice ray.io/raycluster jobset.x-k8s.io/jobset
    workload.codeflare.dev/appwrapper trainer.kubeflow.org/trainjob pod deployment statefulset
    leaderworkerset.x-k8s.io/leaderworkerset"""
_WORKERS = {"Workload": 10, "LocalQueue": 5, "ClusterQueue": 5, "ResourceFlavor": 1}
# The chart takes its configuration as one string, so its own values must be given again.
_AS_IN_THE_CHART = {
    "apiVersion": f"config.{GROUP}/v1beta2",
    "kind": "Configuration",
    "health": {"healthProbeBindAddress": ":8081"},
    "metrics": {"bindAddress": ":8443"},
    "webhook": {"port": 9443},
    "leaderElection": {"leaderElect": True, "resourceName": f"c1f6bfd2.{GROUP}"},
    "controller": {
        "groupKindConcurrency": {"Job.batch": 5, "Pod": 5} | {f"{kind}.{GROUP}": n for kind, n in _WORKERS.items()}
    },
    "clientConnection": {"qps": 300, "burst": 500},
    "integrations": {"frameworks": _JOB_KINDS.split()},
}


def with_teams_config(values: dict[str, Any]) -> dict[str, Any]:
    """Quotas count only devices. A pod with no GPU would otherwise be sent to the GPU nodes for its CPU quota."""
    try:
        given = yaml.safe_load(lookup(values, _KEY) or "") or _AS_IN_THE_CHART
        frameworks = set(given["integrations"]["frameworks"])
    except (yaml.YAMLError, TypeError, KeyError, AttributeError):
        frameworks, given = set(), {}
    if not frameworks >= {"pod", "batch/job"}:
        raise InputError(
            f"recipe.overrides.kueue.{_KEY}: with teams, it must be YAML whose integrations.frameworks has pod and "
            "batch/job. Otherwise that work would not be queued."
        )
    text = yaml.safe_dump(plain(merged(given, {"resources": {"quotaCheckStrategy": "IgnoreUndeclared"}})))
    return plain(merged(values, {"managerConfig": {"controllerManagerConfigYaml": text}}))
