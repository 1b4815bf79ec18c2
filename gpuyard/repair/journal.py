"""A pool's repairs. Each is stored in the cluster before the cloud is called, so that any machine can finish it."""

from typing import Literal

from pydantic import AwareDatetime, BaseModel

from gpuyard.kube.client import Kube
from gpuyard.validation.records.config_maps import read_document, write_document

_KEPT = 200


class Repair(BaseModel):
    node: str
    instance_id: str
    action: Literal["reboot", "replace"]
    step: Literal["asking", "asked", "done"] = "asking"
    started_at: AwareDatetime
    evidence: str = ""
    codes: list[str] = []
    gpu_uuids: list[str] = []
    boot: str = ""
    group: str = ""
    others: list[str] = []
    """The pool's other instances, kept until the repair is done. An instance not among them is the replacement."""
    replacement: str = ""
    """The instance id of the replacement."""


class Journal(BaseModel):
    repairs: list[Repair] = []
    """The oldest first."""

    @property
    def unfinished(self) -> Repair | None:
        return next((repair for repair in self.repairs if repair.step != "done"), None)


def read_journal(kube: Kube, key: str) -> Journal:
    return read_document(kube, "repairs", key, Journal)


def write_journal(kube: Kube, key: str, journal: Journal) -> None:
    write_document(kube, "repairs", key, Journal(repairs=journal.repairs[-_KEPT:]))
