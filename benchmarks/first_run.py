"""A newcomer's first `make rehearse`, with every download, against their later ones."""

import os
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
        fresh, *later = [_seconds_to_rehearse(clone, os.environ | caches) for _ in range(4)]
    warm = statistics.median(later)
    yield Row("A fresh `make rehearse`, against a warm one", f"{fresh:.0f} and {warm:.0f} s", fresh / warm, 2)


def _seconds_to_rehearse(clone: Path, environment: dict[str, str]) -> float:
    started = time.perf_counter()
    done = subprocess.run(["make", "rehearse"], cwd=clone, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return time.perf_counter() - started
