"""Wait for every node to have its devices and for the recipe's checks to pass, while the test image is pulled."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from gpuyard.fabric.racks import DRA_DRIVER
from gpuyard.kube.client import KubeError, Object, name_of
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.validation.model.findings import GateFinding, fault
from gpuyard.validation.nccl import judge
from gpuyard.validation.nccl.log import read_evidence
from gpuyard.validation.nodes.quarantine import cordon_marks, marks_of, set_mark
from gpuyard.validation.nodes.recipe_checks import OF_VERSIONS, Cluster, run_checks
from gpuyard.validation.nodes.status import agent_findings, count_fault, lasting_faults, node_faults
from gpuyard.validation.stages.context import Inspection, Readings
from gpuyard.validation.test_pods.pod_failures import Patience, events_by_object, stuck_before_start

_SLICES = "/apis/resource.k8s.io/v1/resourceslices"


def await_readiness(inspection: Inspection) -> list[GateFinding]:
    """A lasting fault ends the wait early. Only that fault is reported, since other nodes may still be starting."""
    spec, wait = inspection.spec, _Wait(inspection)
    # With nothing to wait for, the test's own pods pull the image just as soon.
    if not wait.is_over():
        inspection.kube.create(
            f"/apis/apps/v1/namespaces/{GATE_NAMESPACE}/daemonsets", inspection.manifests.image_puller()
        )
        inspection.watcher.wait(wait.is_over, inspection.started + min(spec.node_wait_seconds, spec.timeout_seconds))
    nodes = inspection.live_nodes()
    inspection.readings = replace(Readings.of_nodes(spec, nodes), checks=inspection.readings.checks)
    warnings = [found for node in nodes for found in agent_findings(node) if found.is_warning]
    return [*wait.faults, *warnings]


class _Wait:
    def __init__(self, inspection: Inspection) -> None:
        self._inspection, self._patience, self._said = inspection, Patience(inspection.spec), ""
        self._crashes: dict[tuple[str, int], str | None] = {}
        self.faults: list[GateFinding] = []

    def is_over(self) -> bool:
        spec, nodes = self._inspection.spec, self._inspection.live_nodes()
        for node in nodes if spec.holds_by_cordon else ():
            if "untested" in marks_of(node) - cordon_marks(node):
                set_mark(self._inspection.kube, node, "untested")
        names, of_nodes = set(map(name_of, nodes)), node_faults(nodes, spec)
        of_nodes += self._without_channel(names - {found.node for found in of_nodes})
        faults = [*filter(None, [count_fault(nodes, spec)]), *of_nodes]
        complete = len(nodes) - len({found.node for found in of_nodes})
        status = f"{complete} of {spec.nodes} nodes have all their GPUs and fabric devices"
        if not faults and (faults := self._failed_checks(nodes)):
            status = f"waiting for {faults[0].reason.message}"
        if status != self._said:
            self._inspection.say(status)
            self._said = status
        # A stuck image pull or a crashed validator explains the other faults of its node.
        roots = (
            [found for found in (*self._stuck_pullers(), *self._crashed_validators()) if found.node in names]
            if faults
            else []
        )
        if not roots and faults and (check := self._inspection.readings.checks.get("gpu-operator-health")):
            is_unhealthy = check.status == "failed" and faults[0].reason.code == "check-failed"
            roots = list(Cluster(self._inspection.watcher, spec, nodes).crashing_operands()) if is_unhealthy else []
        explained = {found.node for found in roots}
        of_others = [found for found in faults if found.node not in explained]
        final = roots + lasting_faults(nodes, of_others, spec)
        final += [found for found in faults if found.reason.code == "check-failed" and self._has_wrong_version()]
        lasted = {"node-condition", *self._patience.outlasted((found.reason.code, found.node) for found in final)}
        if ended_by := [found for found in final if found.reason.code in lasted]:
            self.faults = ended_by
            return True
        self.faults = roots + [found for found in of_others if not (roots and found.reason.code == "check-failed")]
        return not faults

    def _without_channel(self, names: set[str]) -> list[GateFinding]:
        """The driver's plugin refuses to start on a node whose NVLink fabric has failed. A pod would wait for ever."""
        if not self._inspection.spec.claims_channel:
            return []
        slices = self._inspection.watcher.items(_SLICES, fieldSelector=f"spec.driver={DRA_DRIVER}")
        pool = set(map(name_of, self._inspection.pool_nodes()))
        lacking = pool - {item["spec"].get("nodeName") for item in slices}
        if lacking & names and len(lacking) > max(1, len(pool) / 2):
            return [
                fault("no-channel", f"The DRA driver offers no IMEX channel on {len(lacking)} of {len(pool)} nodes.")
            ]
        said = "the DRA driver offers no IMEX channel there"
        return [fault("no-channel", said, name) for name in sorted(lacking & names)]

    def _failed_checks(self, nodes: list[Object]) -> list[GateFinding]:
        results = run_checks(Cluster(self._inspection.watcher, self._inspection.spec, nodes))
        self._inspection.readings.checks = {check.name: check for check in results}
        failed = [f"{check.name}: {check.detail}." for check in results if check.status == "failed"]
        return [fault("check-failed", " ".join(failed))] if failed else []

    def _has_wrong_version(self) -> bool:
        results = self._inspection.readings.checks.values()
        return any(check.status == "failed" and check.name in OF_VERSIONS for check in results)

    def _stuck_pullers(self) -> Iterator[GateFinding]:
        watcher, run = self._inspection.watcher, self._inspection.manifests.run
        events = events_by_object(watcher)
        for pod in watcher.items(f"/api/v1/namespaces/{GATE_NAMESPACE}/pods", labelSelector=f"gpuyard/pull={run}"):
            if stuck := stuck_before_start(pod, events[name_of(pod)], "pull"):
                yield stuck

    def _crashed_validators(self) -> Iterator[GateFinding]:
        """With fabric manager down the GPUs stay allocatable, and only the operator's validator shows error 802."""
        pods = f"/api/v1/namespaces/{self._inspection.spec.operator_namespace}/pods"
        validators = "app in (nvidia-operator-validator,nvidia-cuda-validator)"
        for pod in self._inspection.watcher.items(pods, labelSelector=validators):
            for status in pod.get("status", {}).get("initContainerStatuses", []):
                if status.get("restartCount") and not status.get("ready"):
                    key = pod["metadata"]["uid"], status["restartCount"]
                    if key not in self._crashes:
                        self._crashes[key] = self._cause(f"{pods}/{name_of(pod)}/log", status["name"])
                    if line := self._crashes[key]:
                        yield GateFinding(judge.quoted("fabric-manager", line), pod["spec"].get("nodeName"))

    def _cause(self, log: str, container: str) -> str | None:
        with suppress(KubeError):
            text = self._inspection.kube.text(log, container=container, previous="true", tailLines=200)
            return read_evidence(text).signatures.get("fabric-manager")
        return None
