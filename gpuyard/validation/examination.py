"""The gate's ladder, cheapest step first: inventory, checks, all nodes together, and pairs only after a failure."""

import shlex
import time
from collections.abc import Callable

from gpuyard.errors import some
from gpuyard.kube.client import Kube, Object, labels_of, name_of
from gpuyard.kube.watching import Watcher
from gpuyard.labels import POOL_LABEL
from gpuyard.topology.labels import switches_of
from gpuyard.validation import checks, inventory, judge
from gpuyard.validation.assessment import GPU_CODES, Assessment, assess
from gpuyard.validation.blame import Nodes, find_blame
from gpuyard.validation.inventory import NodeFault
from gpuyard.validation.janitor import delete_objects
from gpuyard.validation.manifests import NAMESPACE, RUN_LABEL, RunManifests
from gpuyard.validation.record import Measured
from gpuyard.validation.rounds import Rounds
from gpuyard.validation.verdict import Check, Reason, Suspect, Verdict

Progress = Callable[[str], None]

_CORE = f"/api/v1/namespaces/{NAMESPACE}"
_NOT_HARDWARE = ("node-cordoned", "driver-upgrading", "transport-unproven")


class Examination:
    """Fills in a verdict. It stays `failed` unless every step completes."""

    def __init__(self, kube: Kube, watcher: Watcher, manifests: RunManifests, verdict: Verdict, say: Progress) -> None:
        self.kube, self.watcher, self.manifests, self.verdict, self.say = kube, watcher, manifests, verdict, say
        self.spec = manifests.spec
        self.started = time.monotonic()
        self.rounds = Rounds(kube, watcher, manifests, self.started + self.spec.timeout_seconds)
        self.measured = Measured()

    def run(self) -> None:
        self.kube.create(f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets", self.manifests.image_puller())
        if not self.await_readiness() or self.found_busy():
            return
        others = f"{POOL_LABEL}={self.spec.pool},{RUN_LABEL},{RUN_LABEL}!={self.manifests.run}"
        delete_objects(self.kube, others)
        self.kube.create(f"{_CORE}/secrets", self.manifests.secret())
        self.kube.create(f"{_CORE}/services", self.manifests.service())
        self.measure()

    def nodes(self) -> list[Object]:
        return sorted(self.watcher.items("/api/v1/nodes", labelSelector=self.spec.label_selector), key=name_of)

    def await_readiness(self) -> bool:
        spec, verdict = self.spec, self.verdict
        faults: list[NodeFault] = []
        said = ""

        def ready() -> bool:
            nonlocal faults, said
            nodes = self.nodes()
            verdict.nodes = list(map(name_of, nodes))
            faults = inventory.node_faults(nodes, spec)
            verdict.reasons = list(filter(None, [inventory.count_fault(nodes, spec)]))
            complete = len(nodes) - len({fault.node for fault in faults})
            status = f"{complete} of {spec.nodes} nodes have all their GPUs and fabric devices"
            if not (faults or verdict.reasons):
                self.set_checks(checks.run_checks(checks.Cluster(self.watcher, spec, nodes)))
                verdict.reasons = [
                    Reason(code="check-failed", message=f"{check.name}: {check.detail}.", remedy="Read that pod's log.")
                    for check in verdict.checks
                    if check.status == "failed"
                ]
                status = f"waiting for {verdict.reasons[0].message}" if verdict.reasons else status
            if status != said:
                self.say(said := status)
            return not (faults or verdict.reasons)

        is_ready = self.watcher.wait(ready, self.started + min(spec.node_wait_seconds, spec.timeout_seconds))
        self.measured = Measured.of(spec, self.nodes())
        paths = {name_of(node): switches_of(labels_of(node)) for node in self.nodes()}
        verdict.placement = {name: list(path) for name, path in paths.items() if path}
        self.name_nodes(faults)
        return is_ready

    def found_busy(self) -> bool:
        users = inventory.gpu_users(self.kube, self.verdict.nodes, self.manifests.run, self.spec.operator_namespace)
        if users:
            remedy = "Nothing was evicted. Validate again once they have finished."
            self.verdict.status = "busy"
            self.verdict.reasons = [Reason(code="busy", message=f"GPUs are in use by {some(users)}.", remedy=remedy)]
        return bool(users)

    def measure(self) -> None:
        spec, verdict = self.spec, self.verdict
        groups = [verdict.nodes] if spec.crosses_fabric else [[node] for node in verdict.nodes]
        self.say(f"all-reduce {'across' if spec.crosses_fabric else 'inside each of'} {spec.nodes} nodes")
        results = [assess(result, spec, spec.threshold) for result in self.rounds.run(groups)]
        if not all(result.ran for result in results) and self.found_busy():
            return
        verdict.rounds = int(any(result.ran for result in results))
        faults = [fault for result in results for fault in result.node_faults]
        if not spec.crosses_fabric:
            faults += [
                NodeFault(node, result.reasons[0])
                for (node,), result in zip(groups, results, strict=True)
                if result.ran and result.reasons and not result.node_faults
            ]
        self.name_nodes(faults)
        named = {reason.code for reason in verdict.reasons}
        reasons = judge.distinct(reason for result in results for reason in result.reasons)
        verdict.reasons += [reason for reason in reasons if reason.code not in named]
        self.confirm_same_nodes()
        self.set_measured_checks(results, faults)
        if not verdict.reasons:
            verdict.status = "passed"
        elif spec.crosses_fabric and results[0].ran and not faults:
            self.search()
        slowest = min(results, key=lambda result: result.run.busbw or 0)
        judge.describe_measurement(verdict, slowest.run, len(groups[0]), spec.published)

    def confirm_same_nodes(self) -> None:
        before, self.measured = self.measured, Measured.of(self.spec, self.nodes())
        # The driver's label can arrive a little after the GPUs do, which is no change.
        before.nodes = {name: {part: old for part, old in parts.items() if old} for name, parts in before.nodes.items()}
        if changes := before.changes_to(self.measured):
            message = f"The pool changed during the test: {some(changes)}."
            self.verdict.reasons.append(Reason(code="pool-changed", message=message, remedy="Validate again."))

    def search(self) -> None:
        published, floor = self.spec.published.pair, self.spec.threshold.busbw if self.spec.threshold else 0
        blame = find_blame(self.verdict.nodes, self.measure_pairs, published, floor, self.verdict.placement)
        self.verdict.pairs = blame.pairs
        self.verdict.rounds = max((pair.round for pair in blame.pairs), default=1)
        for node, evidence in blame.bad_nodes.items():
            self.suspect(node, evidence)
        if blame.bad_nodes:
            message = f"Failed with partners that are known to be good: {some(list(blame.bad_nodes))}."
            self.verdict.reasons.append(Reason(code="bad-node", message=message, remedy="Replace, and validate again."))
        self.verdict.reasons += blame.reasons

    def measure_pairs(self, pairs: list[Nodes]) -> list[float | None] | None:
        if not self.rounds.seconds_left:
            return None
        self.say(f"round {self.rounds.count + 1}: {len(pairs)} pairs side by side")
        jobs = self.rounds.run([list(pair) for pair in pairs])
        results = [assess(job, self.spec, None) for job in jobs]
        # A pair that never ran, or was cut short by the deadline, says nothing against its nodes.
        if not all(result.ran for result in results) or not self.rounds.seconds_left:
            return None
        return [result.run.busbw if result.healthy else None for result in results]

    def name_nodes(self, faults: list[NodeFault]) -> None:
        """One reason for each kind of fault. A fault on every node is the pool's, and blames none of them."""
        verdict = self.verdict
        for reason in judge.distinct(fault.reason for fault in faults):
            # A node can show one kind of fault several times.
            same = list({fault.node: fault for fault in faults if fault.reason.code == reason.code}.values())
            details = some([f"{node}: {why.message.rstrip('.')}" for node, why in same], 3)
            verdict.reasons.append(Reason(code=reason.code, message=f"{details}.", remedy=reason.remedy))
            if len(same) == len(verdict.nodes) > 1:
                message = "Every node shows the same fault, so replacing one will not help."
                verdict.reasons = judge.distinct([*verdict.reasons, Reason(code="common-fault", message=message)])
            elif reason.code not in _NOT_HARDWARE and len(verdict.nodes) > 1:
                for node, why in same:
                    self.suspect(node, why.message)

    def suspect(self, node: str, evidence: str) -> None:
        if node in self.verdict.suspects:
            return
        instance = self.measured.nodes.get(node, {}).get("instance", "").rpartition("/")[2]
        command = self.spec.replace_command.replace("{node}", shlex.quote(node))
        command = command.replace("{instance_id}", shlex.quote(instance))
        self.verdict.suspects.append(node)
        self.verdict.suspect_details.append(
            Suspect(node=node, instance_id=instance, evidence=evidence, replace_command=command)
        )

    def set_checks(self, results: list[Check]) -> None:
        by_name = {check.name: check for check in results}
        self.verdict.checks = [by_name.get(check.name, check) for check in self.verdict.checks]

    def set_measured_checks(self, results: list[Assessment], faults: list[NodeFault]) -> None:
        if not all(result.ran for result in results):
            return
        gpus_ok = not any(fault.reason.code in GPU_CODES for fault in faults)
        outcome = "failed" if self.verdict.reasons else "passed"
        self.set_checks(
            [
                Check(name=checks.NVIDIA_SMI, status="passed" if gpus_ok else "failed"),
                Check(name=checks.BANDWIDTH, status=outcome),
                Check(name=checks.TRANSPORT, status=outcome),
                Check(name=checks.IN_NODE, status=outcome),
            ]
        )
