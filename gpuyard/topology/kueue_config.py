"""Kueue's own configuration: its feature gates, and the mapping without which it admits no job with a DRA claim."""

from collections.abc import Iterator
from typing import Any

import yaml

from gpuyard.errors import InputError
from gpuyard.support.trees import extended, lookup
from gpuyard.topology.kueue import GROUP

_KEY = "managerConfig.controllerManagerConfigYaml"
_GATES = "controllerManager.featureGates"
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


def feature_gate_problems(values: dict[str, Any]) -> Iterator[str]:
    if lookup(values, _GATES) and "featureGates" in (_configuration(values) or {}):
        yield f"recipe.overrides.kueue.{_KEY}: move featureGates to {_GATES}. Kueue does not start with gates in both."


def with_device_class(values: dict[str, Any], device_class: str, resource: str) -> dict[str, Any]:
    """The chart's values, with claims of `device_class` counted against the quota named `resource`."""
    given = _configuration(values)
    if given is None or device_class in str(given):
        raise InputError(
            f"recipe.overrides.kueue.{_KEY}: give YAML text. The stack adds the mapping of {device_class}."
        )
    mapping = {"resources": {"deviceClassMappings": [{"name": resource, "deviceClassNames": [device_class]}]}}
    return extended(
        values, {"managerConfig": {"controllerManagerConfigYaml": yaml.safe_dump(extended(given, mapping))}}
    )


def _configuration(values: dict[str, Any]) -> dict[str, Any] | None:
    """None if an override is not the text of a YAML mapping."""
    try:
        given = yaml.safe_load(lookup(values, _KEY) or "") or _AS_IN_THE_CHART
    except (yaml.YAMLError, AttributeError):
        return None
    return given if isinstance(given, dict) else None
