"""One run of the gate: what its stages work with, and what they hand on to each other."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuyard.kube.client import Kube, Object, labels_of, name_of
from gpuyard.kube.watching import Watcher
from gpuyard.topology.labels import switches_of
from gpuyard.validation.model.findings import GateFinding
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Check, NodeResult, Pair, Rack
from gpuyard.validation.nccl.run import Run
from gpuyard.validation.records.pool_run import Measured
from gpuyard.validation.test_pods.jobs import GroupResult, PodResult, Rounds
from gpuyard.validation.test_pods.manifests import RunManifests

Progress = Callable[[str], None]


@dataclass
class Readings:
    """The figures that go into the verdict beside the findings."""

    nodes: list[str] = field(default_factory=list)
    measured: Measured = field(default_factory=Measured)
    placement: dict[str, list[str]] = field(default_factory=dict)
    checks: dict[str, Check] = field(default_factory=dict)
    run: Run | None = None
    """The all-reduce across the pool, or the slowest node's if each node ran alone."""
    rail_busbw: float | None = None
    node_results: dict[str, NodeResult] = field(default_factory=dict)
    gpu_uuids: dict[str, list[str]] = field(default_factory=dict)
    pairs: list[Pair] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)
    racks: dict[str, Rack] = field(default_factory=dict)
    across_racks_busbw: float | None = None

    @classmethod
    def of_nodes(cls, spec: GateSpec, nodes: list[Object]) -> "Readings":
        """What the nodes' labels and status give."""
        members = spec.racks.members(nodes) if spec.racks else {}
        return cls(
            nodes=list(map(name_of, nodes)),
            measured=Measured.of(spec, nodes),
            placement={name_of(node): list(path) for node in nodes if (path := switches_of(labels_of(node)))},
            racks={name: Rack(name=name, nodes=own) for name, own in members.items()},
        )

    @property
    def rack_members(self) -> dict[str, list[str]]:
        return {name: rack.nodes for name, rack in self.racks.items()}

    def of(self, node: str) -> NodeResult:
        return self.node_results.setdefault(node, NodeResult())


class Inspection:
    def __init__(
        self, kube: Kube, watcher: Watcher, manifests: RunManifests, say: Progress, peers: Sequence[NodeResult] = ()
    ) -> None:
        self.kube, self.watcher, self.manifests, self.say, self.spec = kube, watcher, manifests, say, manifests.spec
        self.peers = peers
        """The earlier results of the nodes that this run leaves out."""
        self.started = time.monotonic()
        self.rounds = Rounds(kube, watcher, manifests, self.started + self.spec.timeout_seconds)
        self.findings: list[GateFinding] = []
        self.readings = Readings()
        self.groups: list[GroupResult] = []
        """The results of the first round, once that round has run to its end."""

    @property
    def faults(self) -> list[GateFinding]:
        return [found for found in self.findings if not found.is_warning]

    @property
    def pods(self) -> list[PodResult]:
        """The first round's pods whose logs could be fetched."""
        return [pod for group in self.groups for pod in group.pods if not pod.log_error]

    def pool_nodes(self) -> list[Object]:
        """With the nodes that this run leaves out."""
        return self.watcher.items("/api/v1/nodes", labelSelector=self.spec.label_selector)

    def live_nodes(self) -> list[Object]:
        only = set(self.spec.only)
        return sorted((node for node in self.pool_nodes() if not only or name_of(node) in only), key=name_of)
