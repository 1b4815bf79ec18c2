"""gpuyard init."""

import re
import shlex
from pathlib import Path

import click

from gpuyard.cli.output import warn
from gpuyard.errors import InputError
from gpuyard.project.scaffold import scaffold


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--stack", "-s", default="eks-b200-training", show_default=True, help="The shipped stack to start from.")
@click.option("--name", default="gpuyard", show_default=True, help="The Pulumi project's name.")
def init(folder: Path, stack: str, name: str) -> None:
    """Write a small Pulumi project that depends on this package.

    \b
    gpuyard init my-cluster --stack eks-b200-training
    """
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,100}", name):
        raise InputError(f"--name: {name!r} is refused. Use letters, digits and ._- characters.")
    scaffold(folder, stack, name)
    if "@ file://" in (folder / "requirements.txt").read_text(encoding="utf-8"):
        warn("requirements.txt names gpuyard by a path on this machine. For colleagues and CI, give its git URL.")
    click.echo(f"Wrote the project. Next:\n  cd {shlex.quote(str(folder))}\n  gpuyard rehearse {stack}")
    click.echo(f"To build it for real:\n  pulumi install\n  pulumi stack init {stack}\n  pulumi up")
