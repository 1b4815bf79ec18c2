"""A pool's recent verdicts, in brief, for the trend in its report."""

from pydantic import BaseModel

from gpuyard.kube.client import Kube
from gpuyard.validation.model.verdict import PastVerdict, Verdict
from gpuyard.validation.records.config_maps import read_document, write_document

KEPT = 100


class _Stored(BaseModel):
    verdicts: list[PastVerdict] = []


def read_history(kube: Kube, key: str) -> list[PastVerdict]:
    """The oldest first."""
    return read_document(kube, "history", key, _Stored).verdicts


def add_to_history(kube: Kube, key: str, verdict: Verdict) -> None:
    past = PastVerdict(
        measured_at=verdict.measured_at or "",
        status=verdict.status,
        busbw=verdict.busbw,
        nodes=len(verdict.nodes),
        simulated=verdict.simulated,
    )
    write_document(kube, "history", key, _Stored(verdicts=[*read_history(kube, key), past][-KEPT:]))
