"""How a command finds its cluster and its pools: through a stack, or through a kubeconfig."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple

import click

from gpuyard.cli.output import options, say
from gpuyard.cli.parameters import SHORT_NAME, stack_option
from gpuyard.errors import InputError, suggest
from gpuyard.kube.client import Kube
from gpuyard.kube.kubeconfig import load_kubeconfig
from gpuyard.project.state import Deployment
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.records.config_maps import read_records
from gpuyard.validation.reports.text import printable

# Not `exists`: click would repeat a kubeconfig's text that was given in place of its path.
_FILE = click.Path(dir_okay=False, path_type=Path)

_options = options(
    click.argument("named", metavar="[STACK]", required=False),
    stack_option,
    click.option("--kubeconfig", type=_FILE, help="A cluster, in place of a stack. $KUBECONFIG is never read."),
    click.option("--context", help="The kubeconfig's context. By default, its current one."),
    click.option("--pool", type=SHORT_NAME, help="One pool. By default, all of them."),
)


class ClusterFlags(NamedTuple):
    stack: str | None
    kubeconfig: Path | None
    context: str | None


def cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --pool and the flags that name a cluster. The command gets the latter as its first argument."""

    @wraps(command)
    def grouped(named: str | None, stack: str | None, kubeconfig: Path | None, context: str | None, **own: Any) -> None:
        command(ClusterFlags(named or stack, kubeconfig, context), **own)

    return _options(grouped)


@dataclass(frozen=True)
class Connection:
    kube: Kube
    known: dict[str, GateSpec]
    """The pools that the stack or the cluster knows of."""
    deployment: Deployment
    flags: tuple[str, ...] = ()
    """The flags that point another command at the same cluster."""

    def repairs(self, pool: str | None) -> dict[str, str]:
        """The command that repairs each pool whose cloud has node actions."""
        command = shlex.join(["gpuyard", "repair", *self.flags, *(["--pool", pool] if pool else [])])
        return {spec.pool: command for spec in self.known.values() if spec.cloud}

    def pools(self, pool: str | None) -> list[GateSpec]:
        if not self.known:
            raise InputError(
                "No pool has been validated here. Run `pulumi up`, or validate with --selector and --nodes."
            )
        if pool and pool not in self.known:
            raise InputError(f"--pool: there is no pool {pool!r}. {suggest(pool, self.known)}")
        chosen = [self.known[name] for name in sorted(self.known) if pool in (None, name)]
        if len({spec.pool for spec in chosen}) < len(chosen):
            owners = ", ".join(f"{name} ({spec.stack or 'no stack'})" for name, spec in sorted(self.known.items()))
            raise InputError(f"--pool: missing. Two pools in this cluster have the same name, so give one of {owners}.")
        return chosen


def connect(stack: str | None, kubeconfig: Path | None, context: str | None) -> Connection:
    if kubeconfig:
        try:
            kube = Kube(load_kubeconfig(kubeconfig, context))
        except InputError as error:
            raise InputError(f"--kubeconfig: {error}") from None
        flags = ("--kubeconfig", str(kubeconfig), *(("--context", context) if context else ()))
        return Connection(
            kube, {pool: record.spec for pool, record in read_records(kube).items()}, Deployment({}), flags
        )
    if context:
        raise InputError("--context needs --kubeconfig.")
    deployment = Deployment.of(stack)
    return Connection(deployment.cluster(), deployment.specs, deployment, ("--stack", stack) if stack else ())


def progress(pool: str, message: str) -> None:
    say(printable(f"{pool}: {message}"))
