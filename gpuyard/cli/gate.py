"""gpuyard validate and status."""

import math
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import click

from gpuyard.cli.output import options, pairs, say, unwind_on_termination
from gpuyard.cli.parameters import SECONDS, SHORT_NAME, stack_option
from gpuyard.cli.verdicts import report, report_options
from gpuyard.clouds import fabric_profiles, instance_types, profile_for
from gpuyard.deployment import Deployment
from gpuyard.errors import InputError, suggest
from gpuyard.fabric.profile import FabricProfile
from gpuyard.kube.client import Kube
from gpuyard.kube.kubeconfig import load_kubeconfig
from gpuyard.recipes.constraints import BANDWIDTH
from gpuyard.recipes.trees import plain
from gpuyard.recipes.yaml_reader import read_mapping
from gpuyard.stacks.conventions import is_simulated
from gpuyard.stacks.fields import instant, rfc3339
from gpuyard.validation import gate
from gpuyard.validation.checks import IN_NODE, NVIDIA_SMI
from gpuyard.validation.reasons import reason
from gpuyard.validation.record import read_records
from gpuyard.validation.spec import GateSpec, Hardware, Published, Threshold
from gpuyard.validation.verdict import Verdict, across_pools

# Not `exists`: click would repeat a kubeconfig's text that was given in place of its path.
_FILE = click.Path(dir_okay=False, path_type=Path)
_cluster_options = options(
    click.argument("named", metavar="[STACK]", required=False),
    stack_option,
    click.option("--kubeconfig", type=_FILE, help="A cluster, in place of a stack. $KUBECONFIG is never read."),
    click.option("--context", help="The kubeconfig's context. By default, its current one."),
    click.option("--pool", type=SHORT_NAME, help="One pool. By default, all of them."),
)


@click.command()
@_cluster_options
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
    gpuyard validate --kubeconfig lab.yaml --selector pool=b200 --nodes 4 --min-busbw 350
    """
    output = {name: given.pop(name) for name in ("output_format", "junit", "html")}
    if given["min_busbw"] is not None and not 0 < given["min_busbw"] < math.inf:
        raise InputError(f"--min-busbw: {given['min_busbw']} is no bandwidth. Give GB/s, such as 350.")
    if bool(given["selector"]) != bool(given["nodes"]):
        raise InputError("--selector and --nodes go together: the gate never sizes itself to the nodes that it finds.")
    kube, known = _connect(named or stack, kubeconfig, context)
    specs = [_described_pool(pool or "selected", given)] if given["selector"] else _choose(known, pool)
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
        verdicts[spec.pool] = gate.validate(kube, adjusted, partial(_progress, spec.pool), own_spec=own)
    report(list(verdicts.values()), across_pools(verdicts), **output)


@click.command()
@_cluster_options
@report_options
def status(
    named: str | None, stack: str | None, kubeconfig: Path | None, context: str | None, pool: str | None, **output: Any
) -> None:
    """Say whether the last verdict still holds. A pass that is out of date reads as pending.

    \b
    gpuyard status --stack eks-b200-training
    """
    kube, known = _connect(named or stack, kubeconfig, context)
    records = read_records(kube)
    absent = reason("no-record")
    verdicts = {
        spec.pool: gate.current_verdict(kube, records[spec.pool], spec)
        if spec.pool in records
        else Verdict(status="pending", pool=spec.pool, simulated=spec.simulated, reasons=[absent])
        for spec in _choose(known, pool)
    }
    report(list(verdicts.values()), across_pools(verdicts), **output)


def _progress(pool: str, message: str) -> None:
    say(f"{pool}: {message}")


def _connect(stack: str | None, kubeconfig: Path | None, context: str | None) -> tuple[Kube, dict[str, GateSpec]]:
    """The cluster, and the pools that the stack or the cluster knows of."""
    if kubeconfig:
        try:
            kube = Kube(load_kubeconfig(kubeconfig, context))
        except InputError as error:
            raise InputError(f"--kubeconfig: {error}") from None
        return kube, {pool: record.spec for pool, record in read_records(kube).items()}
    if context:
        raise InputError("--context needs --kubeconfig.")
    deployment = Deployment.of(stack)
    _say_deadlines(deployment)
    return deployment.cluster(), deployment.specs


def _say_deadlines(deployment: Deployment) -> None:
    for name, pool in deployment.outputs.get("pools", {}).items():
        if ends := [instant(end) for end in (pool.get("usable_until"), deployment.deadline) if end]:
            hours = max(0, (min(ends) - datetime.now(UTC)).total_seconds() / 3600)
            say(f"{name}: usable until {rfc3339(min(ends))}, {hours:.1f} hours from now")


def _choose(known: dict[str, GateSpec], pool: str | None) -> list[GateSpec]:
    if not known:
        raise InputError("No pool has been validated here. Run `pulumi up`, or validate with --selector and --nodes.")
    if pool and pool not in known:
        raise InputError(f"--pool: there is no pool {pool!r}. {suggest(pool, known)}")
    return [known[name] for name in sorted(known) if pool in (None, name)]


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
        "pending": None
        if spec.pending and kube.items("/api/v1/nodes", labelSelector=spec.label_selector)
        else spec.pending,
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
