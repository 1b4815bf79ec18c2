"""Keep the guard's record in state. The program decides whether an update may go ahead; this only stores the result."""

import json
from collections.abc import Mapping
from typing import Any

import pulumi
from pulumi import dynamic

from gpuyard.components.restart_diff import GuardRecord


class RestartGuardProvider(dynamic.ResourceProvider):
    """State stores this class's import path."""

    serialize_as_secret_always = False

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        # The engine stores the new inputs even with no change, so a release that guards more settings shows no diff.
        return dynamic.DiffResult(changes=False)

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("restart-guard", {})


class RestartGuard(dynamic.Resource, module="gpuyard", name="RestartGuard"):
    """Whatever can restart a node must depend on this, so that the record is saved first."""

    def __init__(self, name: str, record: GuardRecord, opts: pulumi.ResourceOptions | None = None) -> None:
        props = {
            "digests": json.dumps(record.pools, sort_keys=True),
            "tokensSpent": record.tokens_spent,
            "tokenInUse": record.token_in_use,
        }
        super().__init__(RestartGuardProvider(), name, props, opts)


def stored_record(inputs: Mapping[str, Any]) -> GuardRecord:
    """Read the record from the guard's inputs in state, which are empty before the first update."""
    pools = json.loads(inputs.get("digests", "{}"))
    return GuardRecord(pools, int(inputs.get("tokensSpent", 0)), inputs.get("tokenInUse", ""))
