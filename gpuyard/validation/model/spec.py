"""Everything the gate is asked to do. It is stored as JSON, so a new field needs a default."""

from collections.abc import Iterator
from typing import Any

from gpuyard.clouds.hardware import InstanceType
from gpuyard.digest import digest
from gpuyard.fabric.job_settings import JobSettings
from gpuyard.fabric.pool_shape import PoolShape
from gpuyard.kube.client import Object, labels_of
from gpuyard.recipes.constraints import BANDWIDTH
from gpuyard.support.strict_model import StrictModel
from gpuyard.validation.model.verdict import Reason

TRANSPORT = "nccl-transport"
"""The check for hardware with no published bandwidth: the nodes must all-reduce over their fabric, at any speed."""
DCGM_IMAGE = "nvcr.io/nvidia/cloud-native/dcgm:4.6.0-1-ubuntu24.04"
HEALTHY_PAIR = 0.8
"""The fraction of the published two-node bandwidth that a healthy pair reaches."""
_LARGEST_GIB = 16
MAX_NODES = 4096
"""The records of a larger pool might not fit in a ConfigMap."""
DRAIN_COMMAND = "kubectl drain {node} --ignore-daemonsets --delete-emptydir-data"


class Threshold(StrictModel, frozen=True):
    busbw: float
    source: str
    inclusive: bool = True

    def met_by(self, busbw: float) -> bool:
        return busbw >= self.busbw if self.inclusive else busbw > self.busbw


class Published(StrictModel, frozen=True):
    """Healthy bus bandwidth that others have reported, in GB/s."""

    pair: float | None = None
    ring: float | None = None
    node: float | None = None
    """Inside one node, without NVLink SHARP."""

    @classmethod
    def of(cls, hardware: InstanceType | None) -> "Published":
        return cls(pair=hardware.pair_busbw, ring=hardware.ring_busbw, node=hardware.node_busbw) if hardware else cls()

    def for_nodes(self, nodes: int) -> float | None:
        return None if nodes < 2 else self.pair if nodes == 2 else self.ring


class ExpectedResource(StrictModel, frozen=True):
    kind: str
    namespace: str
    name: str


class Hardware(StrictModel, frozen=True):
    """What a healthy node of the pool has. The defaults stand for unknown, and fail no node."""

    instance_type: str | None = None
    gpu_memory_gib: float | None = None
    reports_nvswitch: bool = False
    """Whether nvidia-smi gives a fabric state. On an A100, and with no NVSwitch, a healthy one reads N/A."""
    gpudirect: bool = False
    nvlinks: int | None = None
    rail_speed: float | None = None
    """The fabric's line rate for each GPU, in GB/s."""

    @classmethod
    def of(cls, kind: InstanceType | None) -> "Hardware":
        if kind is None:
            return cls()
        return cls(
            instance_type=kind.name,
            gpu_memory_gib=kind.gpu_memory_gib,
            reports_nvswitch=kind.reports_nvswitch,
            gpudirect=kind.gpudirect,
            nvlinks=kind.nvlinks,
            rail_speed=kind.fabric_gbps / 8 / kind.gpus if kind.fabric_gbps else None,
        )

    @property
    def largest_bytes(self) -> int:
        """The largest message of the sweep. nccl-tests allocates three buffers of this size, and CUDA needs room."""
        fitting = (self.gpu_memory_gib - 2) / 3 if self.gpu_memory_gib else _LARGEST_GIB
        return 2 ** (int(max(1 / 16, min(fitting, _LARGEST_GIB)) * 2**30).bit_length() - 1)


class CloudAccess(StrictModel, frozen=True):
    """How a repair reaches the pool's cloud. It is stored in the cluster, so it must contain no secret."""

    node_actions: str
    """The `module:name` that a CloudDefinition gives."""
    settings: dict[str, str] = {}


class Roll(StrictModel, frozen=True):
    """A pool that has two node groups for a while, because its nodes are moving from one to the other."""

    label: str
    """The node label that names a node's group."""
    source: str
    target: str
    changes: list[str]
    """The config paths in which the two groups differ."""
    is_apart: bool = False
    """Whether the two groups' nodes cannot reach each other over the fabric, as in two zones."""
    changes_hardware: bool = False
    fills_at_once: bool = False
    """Whether the new group has a reservation of its own, and so needs no slot from the old group."""
    is_reserved: bool = False
    source_cloud: CloudAccess | None = None
    """For repairs of the old group, which may be on another reservation."""

    def is_old(self, node: Object) -> bool:
        return labels_of(node).get(self.label) != self.target


class GateSpec(PoolShape, frozen=True):
    """A pool, and what the gate demands of it."""

    threshold: Threshold | None = None
    """With neither a threshold nor the nccl-transport check, each node is tested alone."""
    checks: list[str] = []
    constraints: dict[str, str] = {}
    operator_namespace: str = "gpu-operator"
    platform_namespaces: list[str] = []
    expected_resources: list[ExpectedResource] = []
    platform_digest: str = ""
    """A digest of the charts, versions and values that the measurement rests on."""
    published: Published = Published()
    hardware: Hardware = Hardware()
    replace_command: str = DRAIN_COMMAND
    """May contain {node} and {instance_id}."""
    reboot_command: str = ""
    holds_pair_bar: bool = False
    """Whether two nodes must also reach the bar for a healthy pair. Half a fabric can clear a ring's threshold."""
    dcgm_level: int = 0
    """The level of `dcgmi diag` to run. 0 skips the diagnostic."""
    dcgm_image: str = DCGM_IMAGE
    timeout_seconds: float = 3600
    node_wait_seconds: float = 1800
    skipped: Reason | None = None
    pending: Reason | None = None
    simulated: bool = False
    quarantines: bool = False
    """Whether the gate may taint a suspect. Nodes that somebody else made are left as they are."""
    holds_untested: bool = False
    """Whether the nodes start with a taint that only a pass lifts."""
    repair_budget: int = 0
    """How many nodes one update may reboot or replace."""
    repairs_itself: bool = False
    """Whether the cloud repairs these nodes, so that gpuyard must not do so unattended."""
    cloud: CloudAccess | None = None
    stack: str = ""
    """The project and stack that own the pool. Empty for `validate --selector`, and in the records of 0.2.0."""
    only: list[str] = []
    """If given, this run tests only these nodes, and leaves the pool's other nodes alone."""
    holds_new_nodes: bool = False
    """As `holds_untested`, where the driver's pods do not tolerate the taint."""
    roll: Roll | None = None
    jobs: JobSettings | None = None
    runs_slurm: bool = False
    """Whether each node that passes is to get a Slurm worker."""

    def narrowed_to(self, nodes: list[str]) -> "GateSpec":
        return self.model_copy(update={"only": nodes, "nodes": len(nodes), "pending": None})

    @property
    def holds_by_cordon(self) -> bool:
        """A toleration for the hold's taint would restart the driver's pods, and they tolerate a cordon already."""
        return self.holds_new_nodes or self.roll is not None

    @property
    def belongs_to_a_stack(self) -> bool:
        return bool(self.stack or self.platform_digest)

    @property
    def needs_fabric(self) -> bool:
        return (self.nodes > 1 or bool(self.only)) and (self.threshold is not None or TRANSPORT in self.checks)

    @property
    def crosses_fabric(self) -> bool:
        return self.nodes > 1 and self.needs_fabric

    def bar_for(self, nodes: int) -> Threshold | None:
        """The threshold for an all-reduce across this many of the pool's nodes."""
        if nodes == 1 and self.racks:  # A rack's floor is within 2% of what one healthy node gives.
            return None
        pair = round(self.published.pair * HEALTHY_PAIR) if self.published.pair and self.holds_pair_bar else 0
        if nodes == 2 and self.threshold and pair > self.threshold.busbw:
            return Threshold(
                busbw=pair, source=f"{HEALTHY_PAIR:.0%} of the {self.published.pair:g} published for two nodes"
            )
        return self.threshold

    def inconsistencies(self) -> Iterator[tuple[str, str, str]]:
        for name, least in (("nodes", 0), ("gpus_per_node", 1), ("devices_per_node", 0)):
            if getattr(self, name) < least:
                yield name, f"{getattr(self, name)} is refused.", f"Give {least} or more."
        if self.nodes > MAX_NODES:
            yield "nodes", f"{self.nodes} is more than the limit of {MAX_NODES} for one pool.", "Split the pool."
        if BANDWIDTH in self.checks and self.nodes > 1 and not (self.crosses_fabric or self.skipped):
            yield "threshold", f"missing, so the check {BANDWIDTH} would pass on any network.", "Give a Threshold."

    def measured_inputs(self) -> dict[str, str]:
        """A digest of each input that a verdict depends on. Deadlines and wording are not among them."""
        inputs: dict[str, Any] = {
            "pool": [self.selector, self.nodes, self.gpus_per_node, self.devices_per_node],
            "threshold": self.threshold and [self.threshold.busbw, self.threshold.inclusive],
            "test image or pod settings": self.fabric.model_dump(exclude_defaults=True),
            "checks": [
                self.checks,
                self.constraints,
                [item.model_dump() for item in self.expected_resources],
                *(mount.claim for mount in self.mounts),
            ],
            "charts or values": self.platform_digest,
            "simulation": self.simulated,
            "DCGM level": self.dcgm_level,
        }
        if self.racks:
            inputs["racks"] = [self.racks.label, self.racks.claims_channel]
        return {name: digest(value) for name, value in inputs.items()}
