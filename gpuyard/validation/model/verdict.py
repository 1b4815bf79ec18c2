"""The verdict. Its fields are public JSON, and are stored in Pulumi state and in the cluster."""

from typing import Any, Literal

from pydantic import BaseModel, Field

Status = Literal["passed", "failed", "pending", "busy", "skipped"]
Action = Literal["none", "reboot", "replace"]
ACTIONS: tuple[Action, ...] = ("none", "reboot", "replace")
"""The mildest first."""
_WORST_FIRST: tuple[Status, ...] = ("failed", "busy", "pending", "skipped", "passed")


class Reason(BaseModel, frozen=True):
    code: str
    message: str
    remedy: str = ""


class Check(BaseModel):
    name: str
    status: Literal["passed", "failed", "not-run"]
    detail: str = ""


class Pair(BaseModel):
    round: int
    nodes: tuple[str, str]
    busbw: float | None
    healthy: bool


class Suspect(BaseModel, frozen=True):
    node: str
    instance_id: str
    evidence: str
    replace_command: str
    action: Action = "replace"
    reboot_command: str = ""
    codes: list[str] = []
    gpu_uuids: list[str] = []


class NodeResult(BaseModel):
    """What one node showed by itself. Bandwidth is in GB/s."""

    in_node_busbw: float | None = None
    own_fabric_busbw: float | None = None
    """An all-reduce among the node's own GPUs, forced through its fabric adapters."""
    gpu_uuid: str | None = None
    """The lowest of the node's GPU UUIDs. It identifies a physical host that returns under another name."""
    tray: str | None = None
    """Where in its rack the node sits, for a support case."""
    pair_busbw: float | None = None
    """On racks, an all-reduce with another node of its rack, over the adapters alone."""


class Rack(BaseModel):
    """Nodes that share NVLink, and their all-reduce in GB/s. A rack of one node has no figures."""

    name: str
    nodes: list[str]
    nvlink_busbw: float | None = None
    fabric_busbw: float | None = None
    """Over the fabric adapters alone, with NVLink between the nodes turned off."""
    has_failed: bool = False
    """Whether the run found a fault in this rack, and could blame none of its nodes."""


class PastVerdict(BaseModel):
    measured_at: str
    status: Status
    busbw: float | None
    nodes: int
    simulated: bool


class Verdict(BaseModel, frozen=True):
    status: Status
    simulated: bool = False
    pool: str | None = None
    busbw: float | None = None
    threshold: float | None = None
    threshold_source: str | None = None
    published_busbw: float | None = None
    fabric_measured: bool = False
    nodes: list[str] = []
    suspects: list[str] = []
    rounds: int = 0
    reasons: list[Reason] = []
    warnings: list[Reason] = []
    checks: list[Check] = []
    suspect_details: list[Suspect] = []
    pairs: list[Pair] = []
    placement: dict[str, list[str]] = {}
    """The switches above each node that reports them, the widest first."""
    curve: list[tuple[int, float]] = []
    """Message size in bytes, and out-of-place busbw."""
    suggested_constraint: str | None = None
    logs: str | None = None
    fingerprint: str | None = None
    measured_at: str | None = None
    rail_busbw: float | None = None
    """The slowest GPU's bandwidth across the nodes, with no help from NVLink."""
    node_results: dict[str, NodeResult] = {}
    environment: dict[str, Any] = {}
    """The instance type, image, kernel, driver, NCCL and so on. A value that differs between nodes lists them all."""
    usable: list[str] = []
    """In a pool that has failed, the nodes that passed without its suspects."""
    quarantined: list[str] = []
    is_partial: bool = False
    """Whether the verdict covers only `nodes`, and not their whole pool."""
    racks: list[Rack] = []
    """On racks, `busbw` and `curve` are those of the rack with the slowest NVLink."""
    across_racks_busbw: float | None = None
    history: list[PastVerdict] = Field(default=[], exclude=True)
    """Filled in for a report, and never stored with the verdict."""

    @property
    def exit_code(self) -> int:
        return {"passed": 0, "failed": 1}.get(self.status, 3)

    @property
    def codes(self) -> set[str]:
        return {item.code for item in self.reasons}

    @property
    def found_a_fault(self) -> bool:
        """False for a failure to measure at all, which says nothing against the hardware."""
        return self.status == "failed" and bool(self.rounds or self.suspects)

    @property
    def passed_nodes(self) -> list[str]:
        return self.nodes if self.status == "passed" else self.usable

    def replacing(self, **fields: Any) -> "Verdict":
        return self.model_copy(update=fields)

    def with_warnings(self, *warnings: Reason) -> "Verdict":
        return self.replacing(warnings=[*self.warnings, *warnings])


def worst(verdicts: list[Verdict]) -> Verdict:
    return min(verdicts, key=lambda verdict: (_WORST_FIRST.index(verdict.status), verdict.busbw or 0))


def across_pools(verdicts: dict[str, Verdict]) -> dict[str, object]:
    """A stack's verdict as JSON: the verdict of its worst pool, with every pool's verdict under `pools`."""
    pools = {name: verdict.model_dump(mode="json") for name, verdict in verdicts.items()}
    return {**worst(list(verdicts.values())).model_dump(mode="json"), "pools": pools}
