"""One run at a time for each testbed, as seen from any checkout or runner.

Pulumi's own lock lasts for one update, and a run also waits, runs a command and tears down. So this lock is a second
stack, `gpuyard-hold-<id>`, with no cloud resource: every backend lets only one caller create a stack of a given name.
"""

import random
import socket
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from pulumi import automation as auto

from gpuyard.project.state import Deployment
from gpuyard.support.timestamps import rfc3339

Activity = Literal["updating", "running its command", "tearing down"]
_ATTEMPTS = 5


class RunLock:
    def __init__(self, workspace: auto.LocalWorkspace, project_name: str, id: str) -> None:
        # The lock's stack has no secrets, and must be readable whichever key the runner has.
        self._workspace = auto.LocalWorkspace(
            work_dir=workspace.work_dir,
            env_vars={**workspace.env_vars, "PULUMI_CONFIG_PASSPHRASE": "no-secrets"},
            secrets_provider="passphrase",
            pulumi_command=workspace.pulumi_command,
        )
        self._name, self._project_name, self._run = f"gpuyard-hold-{id}", project_name, uuid.uuid4().hex
        self._was_taken = False
        self.owner = ""
        """The testbed's owner. Until the testbed's first resource exists, only the lock records the owner."""

    def take(self, activity: Activity) -> bool:
        """False if another run has the lock. The run that has the lock calls this again to record a new activity."""
        if not (self.is_ours() or self._create()):
            return False
        self._sign(activity)
        return True

    def seize(self, activity: Activity) -> None:
        """Take the lock from any run that has it, since a killed run cannot be told from a live run."""
        if not self._create():
            with suppress(auto.CommandError):  # Pulumi Cloud objects when there is nothing to cancel.
                auto.Stack.select(self._name, self._workspace).cancel()
        self._sign(activity)

    def release(self) -> None:
        if self.is_ours():
            self._workspace.remove_stack(self._name, force=True)
        self._was_taken = False

    def signed(self) -> dict[str, str] | None:
        """The lock's `run`, `host`, `activity`, `since` and `owner`. None if unlocked, and empty until it is signed."""
        with suppress(auto.StackNotFoundError):
            return Deployment(dict(self._workspace.export_stack(self._name).deployment or {})).outputs
        return None

    def is_ours(self) -> bool:
        signed = self.signed() if self._was_taken else None
        return signed is not None and signed.get("run", self._run) == self._run

    def _create(self) -> bool:
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                self._workspace.create_stack(self._name)
            except auto.StackAlreadyExistsError:
                break
            except auto.ConcurrentUpdateError:
                # On a self-managed backend, two callers at the same instant may both be turned away.
                if attempts_left:
                    time.sleep(random.random())
                elif self.signed() is None:
                    raise
            else:
                self._was_taken = True
                return True
        return False

    def _sign(self, activity: Activity) -> None:
        now, project, kind = rfc3339(datetime.now(UTC)), self._project_name, "pulumi:pulumi:Stack"
        root = {
            "urn": f"urn:pulumi:{self._name}::{project}::{kind}::{project}-{self._name}",
            "type": kind,
            "outputs": {
                "run": self._run,
                "host": socket.gethostname(),
                "activity": activity,
                "since": now,
                "owner": self.owner,
            },
        }
        self._was_taken = True
        self._workspace.import_stack(self._name, auto.Deployment(3, {"manifest": {"time": now}, "resources": [root]}))
