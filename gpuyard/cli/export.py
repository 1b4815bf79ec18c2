"""gpuyard export."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from gpuyard.cli.output import as_yaml, format_option, print_json
from gpuyard.clouds.registry import overlays_of
from gpuyard.errors import InputError, some
from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.export.losses import losses
from gpuyard.recipes.export.plan import plan_export
from gpuyard.support.files import read_bytes

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("folder", metavar="DIR", type=_FOLDER)
@click.option("--onto", required=True, metavar="CATALOG", type=_FOLDER, help="AICR's recipes folder. It is only read.")
@click.option("--service", required=True, metavar="NAME")
@click.option("--accelerator", required=True, metavar="NAME")
@click.option("--force", is_flag=True, help="Replace files in DIR that differ.")
@format_option("text", "json")
def export(folder: Path, onto: Path, service: str, accelerator: str, force: bool, output_format: str) -> None:
    """Write our overlays so that they lie over an AICR catalog.

    \b
    gpuyard export b200-overlays --onto aicr/recipes --service eks --accelerator b200
    """
    if Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(onto)):
        raise InputError(f"{folder}: it is part of the catalog, which is only read. Give a folder outside {onto}.")
    ours = Catalog(added=overlays_of(service))
    plan = plan_export(ours, Catalog(onto), service, accelerator)
    files = {path: "---\n".join(map(as_yaml, documents)).encode() for path, documents in sorted(plan.files.items())}
    with TemporaryDirectory() as trial:  # Resolve a trial copy first, so that DIR never gets broken overlays.
        _write(Path(trial), files)
        lost = [*plan.left_out, *losses(ours, Catalog(onto, Path(trial)), plan.overlays.values())]
    if not force and (differing := [path for path, content in files.items() if _differs(folder / path, content)]):
        raise InputError(
            f"{folder}: it contains another {some(differing)}. Give a new folder, or replace with --force."
        )
    _write(folder, files)
    if output_format == "json":
        print_json({"overlays": list(plan.overlays), "files": list(files), "not_carried": lost, "notes": plan.notes})
        return
    for title, lines in ((f"Wrote to {folder}", files), ("Not carried over", lost), ("Notes", plan.notes)):
        if lines:
            click.echo("\n  ".join([f"{title}:", *lines]))


def _differs(path: Path, content: bytes) -> bool:
    return os.path.lexists(path) and not (path.is_file() and read_bytes(path, str(path)) == content)


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        path = folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # A link is replaced, and what it points at is left alone.
            path.write_bytes(content)
        except OSError as error:
            raise InputError(f"{path}: cannot be written: {error.strerror}. Give another folder.") from None
