"""Delete expired testbeds by their tags, with no Pulumi state and no word from their clusters."""

import json
import time
from collections.abc import Callable, Iterable
from datetime import datetime

from gpuyard.labels import EXPIRY_TAG
from gpuyard.stacks.contract.sweep import SweepReport, SweepScope
from gpuyard.stacks.eks.clients import AWS_ERRORS, Clients, error_code
from gpuyard.stacks.eks.sweep.listing import STAGES, AwsResource, Lister, is_gone
from gpuyard.stacks.eks.sweep.ownership import Ownership, deadline_of
from gpuyard.support.timestamps import rfc3339

_EVERYTHING = {kind: lister for stage in STAGES for kind, lister in stage.items()}
_NOT_YET = (
    "DependencyViolation",
    "InUse",
    "DeleteConflict",
    "Conflict",
    "IncorrectState",
    "InvalidState",
    "Throttl",
    "RequestLimitExceeded",
)
_POLL_SECONDS = 15
# Large instances can take over 15 minutes to terminate.
_STAGE_SECONDS = 30 * 60


class Sweep:
    def __init__(
        self,
        aws: Clients,
        owner: str,
        say: Callable[[str], None] = lambda _: None,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._aws, self._ownership, self._say, self._sleep = aws, Ownership(owner), say, sleep
        self._report = SweepReport()
        self._last_seen: dict[str, list[AwsResource]] = {}
        self._unlisted: set[str] = set()

    def expired(self, now: datetime, *, delete: bool) -> SweepReport:
        def is_expired(testbed: str, items: list[AwsResource]) -> bool:
            try:
                deadline = deadline_of(items)
            except ValueError:
                self._error(f"{testbed}: its {EXPIRY_TAG} tag cannot be read, so it was not touched.")
                self._report.kept[testbed] = "its deadline cannot be read"
                return False
            if deadline is None:
                self._error(f"{testbed}: what is left of it has no deadline. `gpuyard testbed down` deletes it.")
            if deadline is None or deadline > now:
                self._report.kept[testbed] = f"it expires at {rfc3339(deadline)}" if deadline else "it has no deadline"
            return deadline is not None and deadline <= now

        return self._run(is_expired, delete)

    def testbed(self, id: str) -> SweepReport:
        return self._run(lambda testbed, _: testbed == id, delete=True)

    def _run(self, select: Callable[[str, list[AwsResource]], bool], delete: bool) -> SweepReport:
        report, found = self._report, self._list(_EVERYTHING)
        report.expired = {testbed: _names(items) for testbed, items in sorted(found.items()) if select(testbed, items)}
        if not (delete and report.expired):
            return report
        targets = set(report.expired)
        for stage in STAGES:
            # Read again before each stage, so that an extension made meanwhile still saves what is left.
            found = self._list(_EVERYTHING)
            targets = {testbed for testbed in targets if testbed in found and select(testbed, found[testbed])}
            stuck = self._clear(stage, targets, found)
            if "node group" in stage.keys() & self._unlisted:
                # GPUs may still run unseen, and the later stages would take their timer away.
                stuck = set(targets)
            # The later stages would only wait on these in vain, and the VPC's tags must stay for the next sweep.
            report.left_behind += [
                name for testbed in stuck for name in _names(self._list(_EVERYTHING).get(testbed, []))
            ]
            targets -= stuck
        if targets:
            found = self._list(_EVERYTHING)
            report.left_behind += [name for testbed in targets for name in _names(found.get(testbed, []))]
        return report

    def _clear(self, stage: dict[str, Lister], targets: set[str], found: dict[str, list[AwsResource]]) -> set[str]:
        """Delete one stage and wait until it is gone. Returns the testbeds that still have some of it."""
        asked: set[AwsResource] = set()
        refused: dict[AwsResource, str] = {}
        waiting: dict[AwsResource, str] = {}
        reasons: dict[AwsResource, str] = {}
        for attempt in range(_STAGE_SECONDS // _POLL_SECONDS):
            present = {
                item: testbed for testbed in sorted(targets) for item in found.get(testbed, []) if item.kind in stage
            }
            self._report.deleted += _names(item for item in waiting if item not in present)
            waiting = {item: testbed for item, testbed in present.items() if item not in refused}
            if not waiting:
                break
            if attempt:
                self._sleep(_POLL_SECONDS)
            for item in waiting.keys() - asked:
                try:
                    item.delete()
                    self._say(f"Deleting {item.kind} {item.id}")
                    asked.add(item)
                except AWS_ERRORS as error:
                    if is_gone(error) or any(code in error_code(error) for code in (*_NOT_YET, *item.busy)):
                        reasons[item] = f" {error}"
                    else:
                        refused[item] = waiting[item]
                        self._error(f"{item.kind} {item.id} could not be deleted: {error}")
            found = self._list(stage)
        else:
            for item in waiting:
                why = "" if item in asked else reasons.get(item, "")
                self._error(f"{item.kind} {item.id} was still in use after {_STAGE_SECONDS // 60} minutes.{why}")
        return {*refused.values(), *waiting.values()}

    def _list(self, listers: dict[str, Lister]) -> dict[str, list[AwsResource]]:
        for kind, lister in listers.items():
            items = []
            try:
                for item in lister(self._aws):
                    items.append(item)
                self._unlisted.discard(kind)
            except AWS_ERRORS as error:
                self._error(f"Could not list every {kind}: {error}")
                self._unlisted.add(kind)
                # What has dropped out of sight is not known to be gone.
                items = list(dict.fromkeys([*items, *self._last_seen.get(kind, [])]))
            self._last_seen[kind] = items
        return self._ownership.group(item for kind in listers for item in self._last_seen[kind])

    def _error(self, message: str) -> None:
        if message not in self._report.errors:
            self._report.errors.append(message)


def sweep_of(scope: SweepScope) -> Sweep:
    """Make a Sweep that signs in to AWS as the testbed's provider did."""
    provider = scope.deployment.provider_settings("aws")
    roles = provider.get("assumeRoles") or []
    roles = json.loads(roles) if isinstance(roles, str) else roles
    clients = Clients(scope.region, provider.get("profile"), assume_role=roles[-1] if roles else None)
    return Sweep(clients, scope.owner, scope.say)


def _names(items: Iterable[AwsResource]) -> list[str]:
    return [f"{item.kind} {item.id}" for item in items]
