"""What the benchmarks share."""

import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
GPUYARD = Path(sys.executable).with_name("gpuyard")

# A child inherits its parent's peak memory, so commands start from this small process.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_OPEN, 1, os.devnull, 1, 0)])
_, status, usage = os.wait4(pid, 0)
print(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Row(NamedTuple):
    what: str
    readings: str
    value: float
    limit: float
    unit: str = "x"


class Usage(NamedTuple):
    seconds: float
    megabytes: float


def usage_of(*command: str | Path) -> Usage:
    report = subprocess.check_output([sys.executable, "-S", "-c", _LAUNCHER, *command], cwd=ROOT)
    return Usage(*map(float, report.split()))


def medians(repeats: int, *subjects: Callable[[], tuple[float, ...]]) -> list[list[float]]:
    """Of each figure of each subject. They take turns, after a warm-up, so that a busy spell slows them alike."""
    _, *rounds = [[subject() for subject in subjects] for _ in range(repeats + 1)]
    return [list(map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]
