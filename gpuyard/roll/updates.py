"""Run the stack's own program for a roll: to see what would change, to open the roll, and to close it."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from gpuyard.errors import GpuyardError, InputError
from gpuyard.roll.messages import ANSWER_FILE, FOLDER_VARIABLE, REQUEST_FILE, RollAnswer, RollRequest
from gpuyard.validation.model.spec import Roll


def preview(stack: str | None, request: RollRequest) -> dict[str, Roll]:
    """By pool, the rolls that the stack file calls for, open or not. Nothing is changed."""
    with tempfile.TemporaryFile("w+") as output:
        succeeded, rolls = _run(["preview"], stack, request, output.fileno())
        if not succeeded:
            output.seek(0)
            raise GpuyardError(f"The preview failed.\n{output.read().rpartition('Diagnostics:')[2][:4000].strip()}")
    return rolls


def update(stack: str | None, request: RollRequest) -> None:
    """Only state can say how far the update got: a gate that fails it comes after both node groups."""
    _run(["up", "--yes", "--skip-preview", *(["--refresh"] if request.close else [])], stack, request, sys.__stderr__)


def _run(arguments: list[str], stack: str | None, request: RollRequest, output: object) -> tuple[bool, dict[str, Roll]]:
    command = [
        "pulumi",
        *arguments,
        "--non-interactive",
        "--suppress-outputs",
        *([f"--stack={stack}"] if stack else []),
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, REQUEST_FILE).write_text(request.model_dump_json())
        # In its own session, an update outlives a kill of this process, and so leaves no lock on the stack.
        streams: dict = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        with subprocess.Popen(
            command, env=os.environ | {FOLDER_VARIABLE: folder}, start_new_session=True, **streams
        ) as run:
            try:
                run.wait()
            except KeyboardInterrupt:
                run.send_signal(signal.SIGINT)
                run.wait()
                raise
        file = Path(folder, ANSWER_FILE)
        answer = RollAnswer.model_validate_json(file.read_text()) if file.exists() else RollAnswer()
    if answer.refusal:
        raise InputError(answer.refusal)
    return run.returncode == 0, answer.rolls
