"""What `gpuyard roll` and the Pulumi program tell each other, through two files in one folder."""

import os
from pathlib import Path

from pydantic import BaseModel

from gpuyard.validation.model.spec import Roll

FOLDER_VARIABLE = "GPUYARD_ROLL_FOLDER"
REQUEST_FILE, ANSWER_FILE = "request", "answer"


class RollRequest(BaseModel, frozen=True):
    """A plain update has no request."""

    back: bool = False
    close: list[str] = []
    """The pools whose old node groups are to be deleted, if those are empty."""


class RollAnswer(BaseModel):
    rolls: dict[str, Roll] = {}
    """By pool, the rolls that are open once the update has run."""
    refusal: str = ""


def roll_request() -> RollRequest | None:
    folder = os.environ.get(FOLDER_VARIABLE)
    return RollRequest.model_validate_json(Path(folder, REQUEST_FILE).read_text()) if folder else None


def answer_roll(answer: RollAnswer) -> None:
    if folder := os.environ.get(FOLDER_VARIABLE):
        Path(folder, ANSWER_FILE).write_text(answer.model_dump_json())
