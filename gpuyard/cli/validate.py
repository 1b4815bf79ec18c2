"""gpuyard validate."""

from contextlib import suppress
from functools import partial
from typing import Any

import click

from gpuyard.cli.output import pairs, unwind_on_termination
from gpuyard.cli.parameters import SECONDS
from gpuyard.cli.pools import ClusterFlags, cluster_options, connect, progress
from gpuyard.cli.verdicts import report, report_options
from gpuyard.clouds.registry import fabric_profiles, instance_types
from gpuyard.errors import GpuyardError, InputError
from gpuyard.stacks.conventions import is_simulated
from gpuyard.validation import gate
from gpuyard.validation.model.verdict import across_pools
from gpuyard.validation.records.config_maps import read_records, record_key
from gpuyard.validation.records.trend import read_history
from gpuyard.validation.requested_run import Overrides, as_requested, pool_of


@click.command()
@cluster_options
@click.option("--node", "only", multiple=True, metavar="NAME", help="Test this idle node, and leave the others alone.")
@click.option("--selector", multiple=True, metavar="KEY=VALUE[,...]", help="Validate nodes that no stack describes.")
@click.option("--nodes", type=click.IntRange(1), help="With --selector: how many nodes there must be.")
@click.option(
    "--instance-type",
    type=click.Choice(list(instance_types())),
    metavar="TYPE",
    help="With --selector: the nodes' instance type, which gives their device counts and published figures. The "
    f"default is {next(iter(instance_types()))}, without its published figures if --fabric names another fabric.",
)
@click.option("--fabric", metavar="PROFILE", help=f"One of {', '.join(fabric_profiles())}, or a YAML file of one.")
@click.option("--min-busbw", type=float, help="The threshold in GB/s.")
@click.option("--image", help="The nccl-tests image.")
@click.option("--timeout", type=SECONDS, help="The deadline, such as 45m.")
@click.option("--node-wait", type=SECONDS, help="How much of --timeout the nodes get to become ready.")
@report_options
def validate(cluster: ClusterFlags, pool: str | None, **given: Any) -> None:
    """Run the gate now, on a stack or on any cluster.

    \b
    gpuyard validate --stack eks-b200-training --html report.html
    gpuyard validate --node ip-10-0-1-17.us-east-2.compute.internal
    gpuyard validate --kubeconfig lab.yaml --selector pool=b200 --nodes 4 --min-busbw 350
    """
    output = {name: given.pop(name) for name in ("output_format", "junit", "html")}
    only, selector, nodes, instance_type = (given.pop(name) for name in ("only", "selector", "nodes", "instance_type"))
    overrides, only = Overrides(**given), sorted(set(only))
    if bool(selector) != bool(nodes):
        raise InputError("--selector and --nodes go together: the gate never sizes itself to the nodes that it finds.")
    target = connect(*cluster)
    if selector:
        labels = pairs("--selector", [pair for text in selector for pair in text.split(",")])
        specs = [
            overrides.described_pool(
                target.kube, pool or "selected", labels, nodes, instance_type, simulated=is_simulated()
            )
        ]
    else:
        specs = target.pools(pool)
    kube, verdicts = target.kube, {}
    specs = [as_requested(kube, spec) for spec in ([pool_of(only, specs, kube)] if only else specs)]
    runs = [overrides.applied_to(spec) for spec in specs]
    unwind_on_termination()
    for spec, run in zip(specs, runs, strict=True):
        say = partial(progress, spec.pool)
        verdicts[spec.pool] = gate.validate(kube, run.narrowed_to(only) if only else run, say, own_spec=spec)
    with suppress(GpuyardError):  # The verdict says so itself if the cluster is out of reach.
        for spec in specs if output["html"] or output["output_format"] == "html" else ():
            history = read_history(kube, record_key(read_records(kube), spec))
            verdicts[spec.pool] = verdicts[spec.pool].replacing(history=history)
    report(list(verdicts.values()), across_pools(verdicts), None if selector else target.repairs(pool), **output)
