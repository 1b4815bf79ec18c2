"""A newcomer's first `make rehearse`, with every download, against their later ones."""

import os
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import ROOT, Row


def fresh_against_warm() -> Iterator[Row]:
    """Of the last commit, in a new clone with empty caches."""
    with tempfile.TemporaryDirectory(prefix="gpuyard-first-run-") as folder:
        clone = Path(folder, "clone")
        subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
        caches = {name: str(Path(folder, name)) for name in ("XDG_CACHE_HOME", "PIP_CACHE_DIR", "UV_CACHE_DIR")}
        fresh, *later = [_rehearse(clone, os.environ | caches) for _ in range(4)]
    warm = map(statistics.median, zip(*later, strict=True))
    names = ("A fresh `make rehearse`, against a warm one", "Its CPU time")
    for name, first, usual in zip(names, fresh, warm, strict=True):
        yield Row(name, f"{first:.0f} and {usual:.0f} s", first / usual, 2.5)


def _rehearse(clone: Path, environment: dict[str, str]) -> tuple[float, float]:
    """Elapsed and CPU seconds."""
    started, spent = time.perf_counter(), _cpu_of_children()
    done = subprocess.run(["make", "rehearse"], cwd=clone, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return time.perf_counter() - started, _cpu_of_children() - spent


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
