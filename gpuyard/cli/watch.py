"""gpuyard watch."""

import sys
import time
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import click

from gpuyard.cli.output import format_option, print_json, say, unwind_on_termination
from gpuyard.cli.parameters import SECONDS
from gpuyard.cli.pools import cluster_options, connect, progress
from gpuyard.cli.repair import limit_options
from gpuyard.cli.verdicts import ResultConsole
from gpuyard.errors import GpuyardError, InputError
from gpuyard.kube.client import Kube
from gpuyard.kube.kubeconfig import load_kubeconfig
from gpuyard.kube.lease import LeaseHeld
from gpuyard.repair.notices import Notice, announce
from gpuyard.repair.planning import Limits
from gpuyard.repair.watch import look
from gpuyard.support.timestamps import rfc3339
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import across_pools, worst
from gpuyard.validation.records.config_maps import read_records
from gpuyard.validation.records.current_verdict import standing_verdict
from gpuyard.validation.reports.terminal import show_headline, show_lines
from gpuyard.validation.reports.text import brief, printable


@click.command()
@cluster_options
@click.option("--once", is_flag=True, help="Look once, and exit with the verdict's code. For cron.")
@click.option("--interval", type=SECONDS, default="30s", show_default=True, help="Between two looks.")
@click.option("--repair", is_flag=True, help="Also reboot or replace. --max then counts the last 24 hours.")
@limit_options
@click.option(
    "--webhook", envvar="GPUYARD_WEBHOOK", show_envvar=True, metavar="URL", help="POST each finding there, as JSON."
)
@format_option("table", "json")
def watch(
    named: str | None,
    stack: str | None,
    kubeconfig: Path | None,
    context: str | None,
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
    target, limits = connect(named or stack, kubeconfig, context), Limits(**given) if repair else None
    specs, kube, notices = target.pools(pool), target.kube, list[Notice]()
    if repair and (taken := [spec.pool for spec in specs if spec.repairs_itself]):
        raise InputError(
            f"--repair: pool {taken[0]} has autoRepair, and two repairers could each take a node. "
            f"Leave out --repair, or remove pools.{taken[0]}.autoRepair and run `pulumi up`."
        )

    def tell(notice: Notice) -> None:
        is_new = announce(kube, notice, webhook, say)
        if once and notice not in notices:
            notices.append(notice)
        if is_new and output_format == "table":
            show_lines([f"{rfc3339(datetime.now(UTC))} {notice.text}"], ResultConsole())

    def look_at(known: GateSpec) -> GateSpec:
        # An update may have resized the pool since this began.
        record = read_records(kube).get(known.pool)
        spec = record.spec if record else known
        for notice in look(kube, spec, limits, partial(progress, spec.pool)) if spec.nodes else ():
            tell(notice)
        return spec

    unwind_on_termination()
    while not once:
        for spec in specs:
            try:
                # Connecting afresh renews a token that the server has stopped accepting.
                kube = Kube(load_kubeconfig(kubeconfig, context) if kubeconfig else kube.kubeconfig)
                look_at(spec)
            except GpuyardError as error:
                say(printable(f"warning: {spec.pool}: {error} Looking again in {interval} s."))
        time.sleep(interval)
    try:
        verdicts = {
            spec.pool: standing_verdict(kube, spec, read_records(kube).get(spec.pool)) for spec in map(look_at, specs)
        }
    except LeaseHeld as error:
        say(f"error: {error}")
        sys.exit(3)
    if output_format == "json":
        print_json({"findings": list(map(asdict, notices)), "validation": across_pools(verdicts)})
    else:
        for name, verdict in verdicts.items():
            show_headline(verdict, ResultConsole())
            show_lines(brief(verdict, target.repairs(pool).get(name, ""))[1:], ResultConsole())
    sys.exit(1 if any(notice.kind == "PoolFailed" for notice in notices) else worst(list(verdicts.values())).exit_code)
