"""Fetch the Pulumi CLI, kubectl, etcd and the Kubernetes servers from conda-forge into the user's cache, once."""

import asyncio
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from gpuyard.digest import digest
from gpuyard.errors import GpuyardError

PACKAGES = (
    *("pulumi-core=3.125.0", "pulumi-sdk-python=3.125.0"),
    *("kubernetes-server=1.34", "kubernetes-client=1.34", "etcd=3.4"),
)


def tools_folder(say: Callable[[str], None] = lambda _: None, packages: tuple[str, ...] = PACKAGES) -> Path:
    """The folder of executables."""
    if sys.platform != "linux":
        raise GpuyardError("The rehearsal needs Linux. On Windows, use WSL.")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuyard"
    prefix = cache / f"tools-{digest(packages)}"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "lock"):
            if not (prefix / "complete").exists():
                say(f"Fetching {', '.join(packages)} from conda-forge into {cache}")
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(packages, prefix, cache))
                (prefix / "complete").touch()
    except OSError as error:
        raise GpuyardError(f"{cache} cannot be written ({error.strerror}). Set XDG_CACHE_HOME.") from None
    return prefix / "bin"


async def _install(packages: tuple[str, ...], prefix: Path, cache: Path) -> None:
    import rattler

    try:
        gateway = rattler.Gateway(cache_dir=cache / "index")
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, gateway=gateway, virtual_packages=system)
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=sys.stderr.isatty())
    except Exception as error:  # rattler's errors share no base class.
        raise GpuyardError(f"The rehearsal's tools could not be fetched from conda-forge: {error}") from None
