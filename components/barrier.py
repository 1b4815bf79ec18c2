"""Make resources wait until a condition in the program has been met."""

import pulumi

from gpuyard.components.remembered import Choice, Remembered


def barrier(name: str, condition: pulumi.Output, parent: pulumi.ComponentResource) -> None:
    """Make whatever depends on `parent` wait for `condition`, and be left alone if it raises.

    A component's dependents wait for its children, and this child is registered only if `condition` resolves.
    """
    opts = pulumi.ResourceOptions(parent=parent, depends_on=condition.apply(lambda _: []))
    Remembered(name, Choice.fixed("met"), opts)
