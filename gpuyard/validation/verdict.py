"""The verdict. Its fields are public JSON, and are stored in Pulumi state and in the cluster."""

from typing import Literal

from pydantic import BaseModel

Status = Literal["passed", "failed", "pending", "busy", "skipped"]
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


class Suspect(BaseModel):
    node: str
    instance_id: str
    evidence: str
    replace_command: str


class Verdict(BaseModel):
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

    @property
    def exit_code(self) -> int:
        return {"passed": 0, "failed": 1}.get(self.status, 3)


def worst(verdicts: list[Verdict]) -> Verdict:
    return min(verdicts, key=lambda verdict: (_WORST_FIRST.index(verdict.status), verdict.busbw or 0))


def across_pools(verdicts: dict[str, Verdict], without: set[str] | None = None) -> dict[str, object]:
    """A stack's verdict as JSON: its worst pool's, with all of them under `pools`."""
    pools = {name: verdict.model_dump(mode="json", exclude=without) for name, verdict in verdicts.items()}
    return {**worst(list(verdicts.values())).model_dump(mode="json", exclude=without), "pools": pools}
