"""The resource that carries out a scale-in, so that a preview never does. State stores this module's path."""

import json
import sys
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Any

import pulumi
from pulumi import dynamic

from gpuyard.components.provider_errors import provider_error
from gpuyard.errors import GpuyardError


class NodeRemovalProvider(dynamic.ResourceProvider):
    """It acts whenever `request` is not empty. Deleting it does nothing."""

    serialize_as_secret_always = False

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=_news["request"] not in ("", _olds.get("finished")))

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult("node-removal", self.update("", {}, props).outs)

    def update(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.UpdateResult:
        for shrink in json.loads(_news["request"])["pools"] if _news["request"] else ():
            from gpuyard.stacks.eks.scale_in.removal import ScaleIn, Shrink  # Other updates need no boto3.

            try:
                ScaleIn(Shrink(**shrink), partial(print, f"{shrink['pool']}:", file=sys.stderr, flush=True)).run()
            except GpuyardError as error:
                raise provider_error(f"Pool {shrink['pool']} was not scaled in. {error}") from None
        return dynamic.UpdateResult({"finished": _news["request"]})


class NodeRemoval(dynamic.Resource, module="gpuyard", name="NodeRemoval"):
    finished: pulumi.Output[str]

    def __init__(
        self, name: str, shrinks: Sequence[dict[str, Any]], now: datetime, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        """Each of `shrinks` has the fields of a `Shrink`. `now` makes this request differ from the last update's."""
        self._request = json.dumps({"pools": shrinks, "at": now.isoformat()}) if shrinks else ""
        super().__init__(NodeRemovalProvider(), name, {"request": self._request, "finished": None}, opts)

    def once_finished(self) -> pulumi.Input[pulumi.Resource]:
        """For a node group's `depends_on`. A --target that left this out would let Auto Scaling choose the nodes."""

        def require(finished: str | None) -> pulumi.Resource:
            if finished != self._request:
                raise pulumi.RunError("A pool cannot shrink under this --target. Run `pulumi up` without it.")
            return self

        return self.finished.apply(require) if self._request and not pulumi.runtime.is_dry_run() else self
