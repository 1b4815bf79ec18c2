"""Measure a pool, and fail the update if its fabric is not healthy."""

from typing import NotRequired, TypedDict

import pulumi
from pulumi import dynamic

from gpuyard.components.arguments import check_arguments
from gpuyard.components.barrier import barrier
from gpuyard.components.kubernetes.gate_provider import GateProvider
from gpuyard.components.kubernetes.with_mounts import Mounts, with_mounts
from gpuyard.fabric.job_settings import JobSettings
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.reports.text import as_text, repair_lines

_ABSENT = {"missing-node", "node-not-ready"}


class GateArgs(TypedDict):
    kubeconfig: pulumi.Input[str]
    spec: GateSpec
    mounts: NotRequired[Mounts]
    """Mounts to add to those in `spec`. They may be Outputs."""
    jobs: NotRequired[pulumi.Input[JobSettings]]
    """What `gpuyard submit` must know of the pool's queue and storage."""
    pool_identity: NotRequired[pulumi.Input[str]]
    """Anything that changes when the nodes are replaced, so that a preview shows the new measurement."""
    required: NotRequired[bool]
    """Also fail the update when the verdict is pending, busy or skipped."""
    advice: NotRequired[pulumi.Input[str]]
    """Added to a failure: how to reach the cluster, and what it costs meanwhile."""
    node_advice: NotRequired[pulumi.Input[str]]
    """Added only if a node is missing or not Ready: how to look at it without Kubernetes."""
    repair_command: NotRequired[str]
    """The command to print at the end of a failure that a reboot or a replacement may cure."""


def fails_update(verdict: Verdict, required: bool) -> bool:
    return verdict.status == "failed" or (required and verdict.status != "passed")


class Measurement(dynamic.Resource, module="gpuyard", name="Measurement"):
    verdict: pulumi.Output[str]


class Gate(pulumi.ComponentResource):
    """Measures a pool. A resource that depends on it is left alone unless the verdict lets the update succeed."""

    verdict: pulumi.Output[Verdict]
    """The verdict, whether it passed or failed. Use this one for stack outputs."""
    accepted: pulumi.Output[Verdict]
    """The same verdict, as an Output that raises an error if the verdict fails the update."""

    def __init__(self, name: str, args: GateArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check_arguments(self, name, args, GateArgs)
        super().__init__("gpuyard:kubernetes:Gate", name, None, opts)
        spec = args["spec"].model_copy(update={"stack": f"{pulumi.get_project()}/{pulumi.get_stack()}"})
        mounted = with_mounts(spec, args.get("mounts"), lambda known: known)
        # As JSON text, since Pulumi would turn whole numbers into floats and drop nulls.
        props = {
            "kubeconfig": pulumi.Output.secret(args["kubeconfig"]),
            "spec": pulumi.Output.all(mounted, args.get("jobs", JobSettings())).apply(
                lambda known: known[0].model_copy(update={"jobs": known[1]}).model_dump_json()
            ),
            "pool": args.get("pool_identity", ""),
            "verdict": None,
        }
        child = pulumi.ResourceOptions(
            parent=self, depends_on=opts.depends_on if opts else None, additional_secret_outputs=["kubeconfig"]
        )
        self.measurement = Measurement(GateProvider(), f"{name}-nccl", props, child)
        self.verdict = self.measurement.verdict.apply(Verdict.model_validate_json)

        def enforce(verdict: Verdict, advice: str, node_advice: str) -> Verdict:
            if pulumi.runtime.is_dry_run():
                return verdict
            if fails_update(verdict, args.get("required", False)):
                why = "" if verdict.status == "failed" else "validation.required accepts only a pass."
                repair, is_absent = (
                    args.get("repair_command", ""),
                    any(item.code in _ABSENT for item in verdict.reasons),
                )
                parts = [
                    as_text(verdict, repair),
                    why,
                    advice,
                    node_advice if is_absent else "",
                    *repair_lines(verdict, repair),
                ]
                raise pulumi.RunError("\n".join(filter(None, parts)))
            quiet = verdict.status == "passed" and not verdict.warnings
            (pulumi.log.info if quiet else pulumi.log.warn)(as_text(verdict), self)
            return verdict

        # No stack output depends on `accepted`, so Pulumi saves every output before it reports the failure.
        inputs = pulumi.Output.all(self.verdict, args.get("advice", ""), args.get("node_advice", ""))
        self.accepted = inputs.apply(lambda known: enforce(*known))
        barrier(f"{name}-accepted", self.accepted, self)
        self.register_outputs({})
