"""Wait for the workloads that operators start, such as slurmctld and Prometheus. Helm does not."""

import json
from collections.abc import Mapping
from typing import NotRequired, TypedDict

import pulumi
from pulumi import dynamic

from gpuyard.components.arguments import check_arguments
from gpuyard.components.barrier import barrier
from gpuyard.components.kubernetes.operands_provider import OperandsProvider


class OperandsArgs(TypedDict):
    kubeconfig: pulumi.Input[str]
    charts: Mapping[str, str]
    """By namespace, a digest of the charts in it. The wait is repeated when one changes."""
    seconds: float
    advice: NotRequired[pulumi.Input[str]]


class OperandWait(dynamic.Resource, module="gpuyard", name="OperandWait"):
    trouble: pulumi.Output[str]


class Operands(pulumi.ComponentResource):
    """Make the GPU pools depend on this, so that a broken scheduler shows before they bill."""

    def __init__(self, name: str, args: OperandsArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check_arguments(self, name, args, OperandsArgs)
        super().__init__("gpuyard:kubernetes:Operands", name, None, opts)
        props = {
            "kubeconfig": pulumi.Output.secret(args["kubeconfig"]),
            "charts": json.dumps(args["charts"], sort_keys=True),
            "seconds": args["seconds"],
            "trouble": None,
        }
        child = pulumi.ResourceOptions(parent=self, depends_on=opts.depends_on if opts else None)
        wait = OperandWait(OperandsProvider(), f"{name}-operands", props, child)

        def enforce(trouble: str, advice: str) -> None:
            if trouble and not pulumi.runtime.is_dry_run():
                raise pulumi.RunError(
                    f"The charts are installed, but what their operators start is not running:\n  {trouble}\n"
                    f"No GPU pool was started or changed. Read those pods' events, then run `pulumi up`.\n{advice}"
                )

        running = pulumi.Output.all(wait.trouble, args.get("advice", "")).apply(lambda known: enforce(*known))
        barrier(f"{name}-operands-running", running, self)
        self.register_outputs({})
