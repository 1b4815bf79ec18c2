"""gpuyard watch."""

import sys
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import click

from gpuyard.cli.output import format_option, print_json, say, unwind_on_termination
from gpuyard.cli.parameters import SECONDS
from gpuyard.cli.pools import ClusterFlags, cluster_options, connect, progress
from gpuyard.cli.repair import limit_options
from gpuyard.cli.verdicts import ResultConsole
from gpuyard.errors import InputError
from gpuyard.kube.client import Kube
from gpuyard.kube.kubeconfig import load_kubeconfig
from gpuyard.kube.lease import LeaseTaken
from gpuyard.repair.planning import Limits
from gpuyard.support.timestamps import rfc3339
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import across_pools, worst
from gpuyard.validation.reports.terminal import show_headline, show_lines
from gpuyard.validation.reports.text import brief
from gpuyard.watch.loop import Watch
from gpuyard.watch.notices import Notice, Teller


@click.command()
@cluster_options
@click.option("--once", is_flag=True, help="Look once, and exit with the verdict's code. For cron.")
@click.option("--interval", type=SECONDS, default="30s", show_default=True, help="The time between two checks.")
@click.option("--repair", is_flag=True, help="Also reboot or replace. --max then counts the last 24 hours.")
@limit_options
@click.option(
    "--webhook", envvar="GPUYARD_WEBHOOK", show_envvar=True, metavar="URL", help="POST each finding to URL, as JSON."
)
@format_option("table", "json")
def watch(
    cluster: ClusterFlags,
    pool: str | None,
    once: bool,
    interval: int,
    repair: bool,
    webhook: str | None,
    output_format: str,
    **given: Any,
) -> None:
    """Test each new or rebooted node while it is idle, and quarantine any that turns bad.

    \b
    gpuyard watch --stack eks-b200-training
    gpuyard watch --stack eks-b200-training --once --repair
    """
    if webhook and not webhook.startswith(("https://", "http://")):
        raise InputError("--webhook: give an address that starts with https://.")
    if not repair and Limits(**given) != Limits():
        raise InputError("--max, --evict, --allow-unreserved and --in-last-hour need --repair.")
    if output_format == "json" and not once:
        raise InputError("--format json needs --once. For a stream of findings, use --webhook.")
    target, notices = connect(*cluster), dict[Notice, None]()

    def show(notice: Notice) -> None:
        if output_format == "table":
            show_lines([f"{rfc3339(datetime.now(UTC))} {notice.text}"], ResultConsole())

    specs = target.pools(pool)
    stacks = {spec.stack for spec in specs if spec.stack}

    def also_covers(spec: GateSpec) -> bool:
        return pool is None and (cluster.kubeconfig is not None or spec.stack in stacks)

    teller = Teller(webhook, show, progress, notices.setdefault if once else lambda _: None)
    watcher = Watch(specs, also_covers, Limits(**given) if repair else None, teller, progress, interval)
    unwind_on_termination()
    if not once:
        watcher.forever(
            lambda: Kube(
                load_kubeconfig(cluster.kubeconfig, cluster.context) if cluster.kubeconfig else target.kube.kubeconfig
            ),
        )
    try:
        verdicts = watcher.once(target.kube)
    except LeaseTaken as error:
        say(f"error: {error}")
        sys.exit(3)
    if output_format == "json":
        print_json({"findings": list(map(asdict, notices)), "validation": across_pools(verdicts)})
    else:
        for name, verdict in verdicts.items():
            show_headline(verdict, ResultConsole())
            show_lines(brief(verdict, target.repairs(pool).get(name, ""))[1:], ResultConsole())
    sys.exit(1 if any(notice.kind == "PoolFailed" for notice in notices) else worst(list(verdicts.values())).exit_code)
