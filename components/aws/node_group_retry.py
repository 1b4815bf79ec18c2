"""Make a node group again when it can never get its nodes, though none of its settings has changed."""

from typing import NamedTuple

import pulumi

ATTEMPT_TAG = "gpuyard:attempt"


class Attempt(NamedTuple):
    """Pulumi replaces a resource only on a difference, so each new attempt changes a tag."""

    number: int = 1
    is_new: bool = False

    @property
    def tags(self) -> dict[str, str]:
        return {ATTEMPT_TAG: str(self.number)} if self.number > 1 else {}

    @property
    def options(self) -> pulumi.ResourceOptions:
        # The failed group goes first, since its Auto Scaling group may use quota or reserved slots.
        again = pulumi.ResourceOptions(replace_on_changes=["tags"], delete_before_replace=True)
        return again if self.is_new else pulumi.ResourceOptions()
