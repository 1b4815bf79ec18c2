"""The resource that carries out a scale-in, so that a preview never does. State stores this module's path."""

import json
import sys
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Any

import pulumi
from pulumi import dynamic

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
                # The program raises it. Under --continue-on-error, an error here would not stop a pool's deletion.
                return dynamic.UpdateResult(
                    {"finished": "", "failure": f"Pool {shrink['pool']} was not scaled in. {error}"}
                )
        return dynamic.UpdateResult({"finished": _news["request"], "failure": ""})


class NodeRemoval(dynamic.Resource, module="gpuyard", name="NodeRemoval"):
    finished: pulumi.Output[str]
    failure: pulumi.Output[str]

    def __init__(
        self, name: str, shrinks: Sequence[dict[str, Any]], now: datetime, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        """Each of `shrinks` has the fields of a `Shrink`. `now` makes this request differ from the last update's."""
        request = json.dumps({"pools": shrinks, "at": now.isoformat()}) if shrinks else ""
        super().__init__(NodeRemovalProvider(), name, {"request": request, "finished": None, "failure": None}, opts)

        def require(finished: str | None, failure: str | None) -> pulumi.Resource:
            if finished != request:
                raise pulumi.RunError(
                    failure or "A pool cannot shrink under this --target. Run `pulumi up` without it."
                )
            return self

        self.once_finished: pulumi.Input[pulumi.Resource] = self
        """For a node group's `depends_on`. A --target that left this out would let Auto Scaling choose the nodes."""
        if request and not pulumi.runtime.is_dry_run():
            self.once_finished = pulumi.Output.all(self.finished, self.failure).apply(lambda known: require(*known))
