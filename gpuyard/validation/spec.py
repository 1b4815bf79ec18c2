"""Everything the gate is asked to do. It is stored as JSON, so a new field needs a default."""

from typing import Any

from pydantic import BaseModel

from gpuyard.digest import digest
from gpuyard.hardware import InstanceType
from gpuyard.labels import GPU_RESOURCE
from gpuyard.validation.fabric import FabricProfile
from gpuyard.validation.verdict import Reason

DRAIN_COMMAND = "kubectl drain {node} --ignore-daemonsets --delete-emptydir-data"


class Threshold(BaseModel, frozen=True):
    busbw: float
    source: str
    inclusive: bool = True

    def met_by(self, busbw: float) -> bool:
        return busbw >= self.busbw if self.inclusive else busbw > self.busbw


class Published(BaseModel, frozen=True):
    """Healthy bus bandwidth that others have reported, in GB/s."""

    pair: float | None = None
    ring: float | None = None

    @classmethod
    def of(cls, hardware: InstanceType | None) -> "Published":
        return cls(pair=hardware.pair_busbw, ring=hardware.ring_busbw) if hardware else cls()

    def for_nodes(self, nodes: int) -> float | None:
        return None if nodes < 2 else self.pair if nodes == 2 else self.ring


class ExpectedResource(BaseModel, frozen=True):
    kind: str
    namespace: str
    name: str


class GateSpec(BaseModel, frozen=True):
    pool: str
    selector: dict[str, str]
    nodes: int
    gpus_per_node: int
    devices_per_node: int
    fabric: FabricProfile
    threshold: Threshold | None = None
    """Without one, each node is tested alone."""
    checks: list[str] = []
    constraints: dict[str, str] = {}
    operator_namespace: str = "gpu-operator"
    platform_namespaces: list[str] = []
    expected_resources: list[ExpectedResource] = []
    platform_digest: str = ""
    """Of the charts, versions and values that the measurement rests on."""
    published: Published = Published()
    replace_command: str = DRAIN_COMMAND
    """May hold {node} and {instance_id}."""
    timeout_seconds: float = 3600
    node_wait_seconds: float = 1800
    skipped: Reason | None = None
    pending: Reason | None = None
    simulated: bool = False

    @property
    def label_selector(self) -> str:
        return ",".join(f"{key}={value}" for key, value in sorted(self.selector.items()))

    @property
    def devices(self) -> dict[str, int]:
        """What a pod requests in order to have a whole node."""
        resource = self.fabric.device_resource
        return {GPU_RESOURCE: self.gpus_per_node, **({resource: self.devices_per_node} if resource else {})}

    @property
    def crosses_fabric(self) -> bool:
        return self.nodes > 1 and self.threshold is not None

    def measured_inputs(self) -> dict[str, str]:
        """A digest of each input that a verdict depends on. Deadlines and wording are not among them."""
        inputs: dict[str, Any] = {
            "pool": [self.selector, self.nodes, self.gpus_per_node, self.devices_per_node],
            "threshold": self.threshold and [self.threshold.busbw, self.threshold.inclusive],
            "test image or pod settings": self.fabric.model_dump(exclude_defaults=True),
            "checks": [self.checks, self.constraints, [item.model_dump() for item in self.expected_resources]],
            "charts or values": self.platform_digest,
            "simulation": self.simulated,
        }
        return {name: digest(value) for name, value in inputs.items()}
