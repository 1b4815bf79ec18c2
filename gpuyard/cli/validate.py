"""gpuyard validate."""

import math
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from gpuyard.cli.output import pairs, unwind_on_termination
from gpuyard.cli.parameters import SECONDS
from gpuyard.cli.pools import cluster_options, connect, progress
from gpuyard.cli.verdicts import report, report_options
from gpuyard.clouds.registry import fabric_profiles, instance_types, profile_for
from gpuyard.errors import GpuyardError, InputError, suggest
from gpuyard.fabric.profile import FabricProfile
from gpuyard.kube.client import Kube
from gpuyard.recipes.constraints import BANDWIDTH
from gpuyard.stacks.conventions import is_simulated
from gpuyard.support.trees import plain
from gpuyard.support.yaml_reader import read_mapping
from gpuyard.validation import gate
from gpuyard.validation.model.spec import GateSpec, Hardware, Published, Threshold
from gpuyard.validation.model.verdict import across_pools
from gpuyard.validation.nodes.recipe_checks import IN_NODE, NVIDIA_SMI
from gpuyard.validation.nodes.status import pool_nodes
from gpuyard.validation.records.trend import read_history


@click.command()
@cluster_options
@click.option("--node", "only", multiple=True, metavar="NAME", help="Test this idle node, and leave the others alone.")
@click.option("--selector", multiple=True, metavar="KEY=VALUE[,...]", help="Validate nodes that no stack describes.")
@click.option("--nodes", type=click.IntRange(1), help="With --selector: how many nodes there must be.")
@click.option(
    "--instance-type",
    type=click.Choice(list(instance_types())),
    help="With --selector: gives the device counts and published figures. By default the first, or with --fabric only "
    "its counts.",
)
@click.option("--fabric", metavar="PROFILE", help=f"One of {', '.join(fabric_profiles())}, or a YAML file of one.")
@click.option("--min-busbw", type=float, help="The threshold in GB/s.")
@click.option("--image", help="The nccl-tests image.")
@click.option("--timeout", type=SECONDS, help="The deadline, such as 45m.")
@click.option("--node-wait", type=SECONDS, help="How much of that the nodes get to become ready.")
@report_options
def validate(
    named: str | None, stack: str | None, kubeconfig: Path | None, context: str | None, pool: str | None, **given: Any
) -> None:
    """Run the gate now, on a stack or on any cluster.

    \b
    gpuyard validate --stack eks-b200-training --html report.html
    gpuyard validate --node ip-10-0-1-17.us-east-2.compute.internal
    gpuyard validate --kubeconfig lab.yaml --selector pool=b200 --nodes 4 --min-busbw 350
    """
    output = {name: given.pop(name) for name in ("output_format", "junit", "html")}
    if given["min_busbw"] is not None and not 0 < given["min_busbw"] < math.inf:
        raise InputError(f"--min-busbw: {given['min_busbw']} is no bandwidth. Give GB/s, such as 350.")
    if bool(given["selector"]) != bool(given["nodes"]):
        raise InputError("--selector and --nodes go together: the gate never sizes itself to the nodes that it finds.")
    target = connect(named or stack, kubeconfig, context)
    kube, only = target.kube, sorted(set(given["only"]))
    specs = [_described_pool(pool or "selected", given)] if given["selector"] else target.pools(pool)
    specs = [_pool_of(only, specs, kube)] if only else specs
    timeout = given["timeout"] or min(spec.timeout_seconds for spec in specs)
    if (given["node_wait"] or 0) > timeout:
        raise InputError(f"--node-wait: the gate would end first, after {timeout:.0f} s. Give a longer --timeout too.")
    unwind_on_termination()
    verdicts = {}
    for spec in specs:
        adjusted = _adjusted(spec, given, kube)
        # With --selector, the flags are all that describes the pool.
        own = (
            adjusted
            if given["selector"]
            else spec.model_copy(update={"skipped": adjusted.skipped, "pending": adjusted.pending})
        )
        verdicts[spec.pool] = gate.validate(
            kube, adjusted.narrowed_to(only) if only else adjusted, partial(progress, spec.pool), own_spec=own
        )
    with suppress(GpuyardError):  # The verdict says so itself if the cluster is out of reach.
        for name, verdict in verdicts.items() if output["html"] or output["output_format"] == "html" else ():
            verdict.history = read_history(kube, name)
    report(
        list(verdicts.values()), across_pools(verdicts), None if given["selector"] else target.repairs(pool), **output
    )


def _pool_of(nodes: list[str], specs: list[GateSpec], kube: Kube) -> GateSpec:
    members = {spec.pool: pool_nodes(kube, spec).keys() for spec in specs}
    known = [name for names in members.values() for name in names]
    for name in nodes:
        if name not in known:
            raise InputError(f"--node: {name!r} is no node of {' or '.join(members)}. {suggest(name, known[:20])}")
    for spec in specs:
        if set(nodes) <= members[spec.pool]:
            return spec
    raise InputError("--node: these nodes are in different pools. Test each pool's apart.")


def _described_pool(name: str, given: dict[str, Any]) -> GateSpec:
    if given["nodes"] > 1 and given["min_busbw"] is None:
        raise InputError("--min-busbw: missing. Give the bandwidth that these nodes must reach, such as 350.")
    hardware = instance_types().get(given["instance_type"]) or next(iter(instance_types().values()))
    is_known = given["instance_type"] or not given["fabric"] or _read_profile(given["fabric"]) == profile_for(hardware)
    return GateSpec(
        pool=name,
        selector=pairs("--selector", [pair for text in given["selector"] for pair in text.split(",")]),
        nodes=given["nodes"],
        gpus_per_node=hardware.gpus,
        devices_per_node=hardware.fabric_devices,
        fabric=profile_for(hardware),
        published=Published.of(hardware if is_known else None),
        hardware=Hardware.of(hardware if is_known else None),
        threshold=Threshold(busbw=given["min_busbw"], source="--min-busbw") if given["min_busbw"] else None,
        checks=[NVIDIA_SMI, BANDWIDTH if given["nodes"] > 1 else IN_NODE],
        simulated=is_simulated(),
    )


def _adjusted(spec: GateSpec, given: dict[str, Any], kube: Kube) -> GateSpec:
    fabric = _read_profile(given["fabric"]) if given["fabric"] else spec.fabric
    changes = {
        "fabric": fabric.model_copy(update={"image": given["image"] or fabric.image}),
        "threshold": Threshold(busbw=given["min_busbw"], source="--min-busbw")
        if given["min_busbw"]
        else spec.threshold,
        # A figure for one network says nothing of another.
        "published": spec.published if fabric.transport == spec.fabric.transport else Published(),
        "holds_pair_bar": spec.holds_pair_bar and not given["min_busbw"],
        "timeout_seconds": given["timeout"] or spec.timeout_seconds,
        "node_wait_seconds": given["node_wait"] or spec.node_wait_seconds,
        # Asking for a run overrules validation.enabled, and a block that was waiting may have started since.
        "skipped": None if spec.nodes else spec.skipped,
        "pending": None if spec.pending and pool_nodes(kube, spec) else spec.pending,
    }
    return spec.model_copy(update=changes)


def _read_profile(name: str) -> FabricProfile:
    if name in fabric_profiles():
        return fabric_profiles()[name]
    fields = plain(read_mapping(Path(name), name))
    try:
        return FabricProfile.model_validate(fields)
    except InputError as error:
        raise InputError(*(f"{name}: {problem}" for problem in error.problems)) from None
