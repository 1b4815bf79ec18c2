"""Run the checks and constraints that overlays name against the live cluster."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from gpuyard.errors import InputError, some
from gpuyard.kube.client import Object, condition, is_ready, labels_of, name_of
from gpuyard.kube.watching import Watcher
from gpuyard.recipes.constraints import BANDWIDTH, satisfies
from gpuyard.validation.model.findings import GateFinding, fault
from gpuyard.validation.model.spec import TRANSPORT, GateSpec
from gpuyard.validation.model.verdict import Check

IN_NODE = "nccl-in-node"
NVIDIA_SMI = "check-nvidia-smi"
OF_THE_RUN = (BANDWIDTH, TRANSPORT, IN_NODE)
MEASURED = (*OF_THE_RUN, NVIDIA_SMI)
"""Answered by the test pods, not by the API."""

_OPERATOR_VERSION = "Deployment.gpu-operator.version"
_WORKLOADS = {"Deployment": "deployments", "StatefulSet": "statefulsets", "DaemonSet": "daemonsets"}


class _CannotRun(Exception):
    pass


@dataclass(frozen=True)
class Cluster:
    """Each check yields what is wrong."""

    watcher: Watcher
    spec: GateSpec
    nodes: list[Object]

    def workloads(self, kind: str, namespace: str) -> dict[str, Object]:
        items = self.watcher.items(f"/apis/apps/v1/namespaces/{namespace}/{_WORKLOADS[kind]}")
        return {name_of(item): item for item in items}

    def unavailable(self, kind: str, namespace: str, name: str) -> Iterator[str]:
        item = self.workloads(kind, namespace).get(name)
        if item is None:
            yield f"{kind} {namespace}/{name} does not exist"
            return
        status = item.get("status", {})
        if kind == "DaemonSet":
            # Another pool's nodes may still be starting, and must not delay this pool.
            ready = status.get("numberReady", 0)
            wanted = max(1, min(status.get("desiredNumberScheduled", 0), len(self.nodes)))
        else:
            ready, wanted = status.get("readyReplicas", 0), item["spec"].get("replicas", 1)
        if ready < wanted:
            yield f"{kind} {namespace}/{name} has {ready} of {wanted} pods ready"

    def operator_health(self) -> Iterator[str]:
        yield from self.unavailable("Deployment", self.spec.operator_namespace, "gpu-operator")

    def operator_version(self) -> Iterator[str]:
        if _OPERATOR_VERSION not in self.spec.constraints:
            raise _CannotRun(f"the recipe has no {_OPERATOR_VERSION} constraint")
        operator = self.workloads("Deployment", self.spec.operator_namespace).get("gpu-operator")
        version = labels_of(operator).get("app.kubernetes.io/version", "unlabelled") if operator else "absent"
        yield from _unmet(self.spec.constraints[_OPERATOR_VERSION], {"gpu-operator": version})

    def expected_resources(self) -> Iterator[str]:
        if unknown := sorted({item.kind for item in self.spec.expected_resources} - _WORKLOADS.keys()):
            raise _CannotRun(f"the kind {unknown[0]} cannot be checked")
        for item in self.spec.expected_resources:
            yield from self.unavailable(item.kind, item.namespace, item.name)

    def platform_health(self) -> Iterator[str]:
        for namespace in self.spec.platform_namespaces:
            for kind in ("Deployment", "StatefulSet"):
                for name in self.workloads(kind, namespace):
                    yield from self.unavailable(kind, namespace, name)

    def gpu_operator_health(self) -> Iterator[str]:
        own = set(map(name_of, self.nodes))
        pods = self.watcher.items(f"/api/v1/namespaces/{self.spec.operator_namespace}/pods")
        policies = self.watcher.items("/apis/nvidia.com/v1/clusterpolicies")
        state = policies[0].get("status", {}).get("state", "without a status") if policies else "absent"
        error = condition(policies[0], "Error") if policies else {}
        down = [pod for pod in pods if _is_operand(pod) and not is_ready(pod)]
        # An operand that is down on any node makes the policy notReady. Only this run's nodes count.
        if down and state == "notReady" and error.get("reason") != "ReconcileFailed":
            here = (pod for pod in down if pod["spec"].get("nodeName") in own and not _is_validator(pod))
            yield from (f"{name_of(pod)} is not Ready on {pod['spec']['nodeName']}" for pod in here)
        elif state != "ready":
            yield f"ClusterPolicy is {state}" + (f" ({error['message']})" if error.get("message") else "")
        # ClusterPolicy says ready even with no GPU node, so each node's validator pod is asked too.
        validated = {pod["spec"].get("nodeName") for pod in pods if _is_validator(pod) and is_ready(pod)}
        if waiting := [name for name in map(name_of, self.nodes) if name not in validated]:
            yield f"nvidia-operator-validator is not Ready on {some(waiting)}"

    def crashing_operands(self) -> Iterator[GateFinding]:
        own = set(map(name_of, self.nodes))
        for pod in filter(_is_operand, self.watcher.items(f"/api/v1/namespaces/{self.spec.operator_namespace}/pods")):
            has_crashed = any(item.get("restartCount") for item in pod["status"].get("containerStatuses", []))
            if has_crashed and not is_ready(pod) and pod["spec"].get("nodeName") in own:
                yield fault("operand-down", f"{name_of(pod)} keeps crashing", pod["spec"]["nodeName"])

    def node_fact(self, name: str) -> Iterator[str]:
        facts = {name_of(node): _NODE_FACTS[name](node["status"]["nodeInfo"]) for node in self.nodes}
        yield from _unmet(self.spec.constraints[name], facts)


def _is_operand(pod: Object) -> bool:
    is_daemon = any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", []))
    return is_daemon and labels_of(pod).get("app", "").startswith(("nvidia-", "gpu-feature-discovery"))


def _is_validator(pod: Object) -> bool:
    return labels_of(pod).get("app") == "nvidia-operator-validator"


def _os_id(info: Object) -> str:
    word: str = info["osImage"].lower().partition(" ")[0]
    return {"amazon": "amzn", "container-optimized": "cos", "red": "rhel"}.get(word, word)


_NODE_FACTS: dict[str, Callable[[Object], str]] = {
    "OS.sysctl./proc/sys/kernel/osrelease": lambda info: info["kernelVersion"],
    "OS.release.ID": _os_id,
    "OS.release.VERSION_ID": lambda info: next(iter(re.findall(r"\d{4}|\d+\.\d+", info["osImage"])), ""),
}
_LIVE: dict[str, Callable[[Cluster], Iterator[str]]] = {
    "operator-health": Cluster.operator_health,
    "gpu-operator-version": Cluster.operator_version,
    "expected-resources": Cluster.expected_resources,
    "platform-health": Cluster.platform_health,
    "gpu-operator-health": Cluster.gpu_operator_health,
    **{name: partial(Cluster.node_fact, name=name) for name in _NODE_FACTS},
}
IMPLEMENTED = (*_LIVE, *MEASURED)
OF_VERSIONS = ("gpu-operator-version", _OPERATOR_VERSION, *_NODE_FACTS)
"""The version checks. Waiting cannot make a failed version check pass."""


def names(spec: GateSpec) -> list[str]:
    """Every check, and every constraint that no check already covers."""
    covered = {_OPERATOR_VERSION} if "gpu-operator-version" in spec.checks else set()
    return list(dict.fromkeys([*spec.checks, *(name for name in spec.constraints if name not in covered)]))


def run_checks(cluster: Cluster) -> list[Check]:
    return [_run(name, cluster) for name in names(cluster.spec) if name not in MEASURED]


def _run(name: str, cluster: Cluster) -> Check:
    check = Cluster.operator_version if name == _OPERATOR_VERSION else _LIVE.get(name)
    if check is None:
        return Check(name=name, status="not-run", detail="gpuyard does not implement it")
    try:
        problems = list(check(cluster))
    except _CannotRun as why:
        return Check(name=name, status="not-run", detail=str(why))
    return Check(name=name, status="failed" if problems else "passed", detail=some(problems))


def _unmet(expression: str, actual: dict[str, str]) -> Iterator[str]:
    for subject, value in actual.items():
        try:
            if not satisfies(expression, value):
                yield f"{subject} has {value}, which does not meet {expression}"
        except InputError as error:
            yield f"{subject}: {error}"
