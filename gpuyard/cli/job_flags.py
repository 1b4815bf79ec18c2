"""The flags that `submit`, `queue` and `plan` share."""

import re
from pathlib import Path

import click

from gpuyard.cli.output import options
from gpuyard.cli.parameters import Checked
from gpuyard.errors import InputError
from gpuyard.kube.client import Kube
from gpuyard.kube.kubeconfig import kubectls_files, load_kubeconfig


def _matching(kind: str, pattern: str, remedy: str) -> Checked:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(remedy)
        return text

    return Checked(kind, check)


# Pod names add up to 20 characters to the job's name.
JOB_NAME = _matching(
    "name",
    r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?",
    "Start with a letter, and use up to 40 lower-case letters, digits and inner hyphens.",
)
NAMESPACE = _matching(
    "name", r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "Use up to 63 lower-case letters, digits and inner hyphens."
)
RESTARTS = click.IntRange(0, 1000)

job_options = options(
    click.option("--env", multiple=True, metavar="K=VALUE", help="A variable for the job. Can be repeated."),
    click.option("--secret", multiple=True, metavar="K=NAME/KEY", help="A variable from a Secret. Can be repeated."),
    click.option("--namespace", "-n", type=NAMESPACE, help="By default your team's, or the stack's storage.namespace."),
    click.option("--pool", help="By default your team's, the only one, or gpu."),
)
kubeconfig_options = options(
    click.option(
        "--kubeconfig", type=click.Path(dir_okay=False, path_type=Path), help="By default, the one that kubectl reads."
    ),
    click.option("--context", help="The kubeconfig's context. By default, its current one."),
)


def connect_as_kubectl(kubeconfig: Path | None, context: str | None, *, patient: bool = True) -> Kube:
    files = [kubeconfig] if kubeconfig else kubectls_files()
    if not files:
        raise InputError("There is no kubeconfig. Run the `aws eks update-kubeconfig` command that you were given.")
    try:
        return Kube(load_kubeconfig(files, context), patient=patient)
    except InputError as error:
        raise InputError(f"--kubeconfig: {error}") from None
