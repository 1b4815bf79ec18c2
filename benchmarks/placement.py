"""How many racks a real Slurm spreads jobs over, with our block file and without. Racks and jobs are simulated."""

import random
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import Row
from gpuyard.topology.hostlist import compress
from gpuyard.topology.model import Node
from gpuyard.topology.slurm_blocks import slurm_blocks
from gpuyard.topology.slurm_files import as_conf
from tests.topology.slurm import UNPACKED, Slurm, slurm

_RACKS, _RACK_NODES, _JOBS = 8, 18, 200
_SIZES = (2, 4, 8, 16, 32)
_SEGMENT = 16


class Job(NamedTuple):
    nodes: int
    hours: int


def racks_spanned() -> Iterator[Row]:
    chance = random.Random(0)
    jobs = [Job(chance.choice(_SIZES), chance.randint(1, 24)) for _ in range(_JOBS)]
    fewest = statistics.mean(-(-job.nodes // _RACK_NODES) for job in jobs)
    names = [f"gpu-{index:03}" for index in range(_RACKS * _RACK_NODES)]
    ordered = {name: index // _RACK_NODES for index, name in enumerate(names)}
    shuffled = dict(zip(chance.sample(names, len(names)), ordered.values(), strict=True))
    nodes = [Node(name, ("core", f"leaf-{rack}"), f"rack-{rack}") for name, rack in shuffled.items()]
    with tempfile.TemporaryDirectory() as folder:
        with slurm(Path(folder, "with"), names, as_conf(slurm_blocks(nodes)), UNPACKED) as scheduler:
            ours, our_hours = _run(scheduler, jobs, len(names), segments=True)
        with slurm(Path(folder, "without"), names, "", UNPACKED) as scheduler:
            blind, blind_hours = _run(scheduler, jobs, len(names), segments=False)

    def mean(placements: list[set[str]], racks: dict[str, int]) -> float:
        return statistics.mean(len({racks[name] for name in placement}) for placement in placements)

    spanned = mean(ours, shuffled)
    yield Row(
        "Racks that a job spans with our block file, against the fewest possible",
        f"{spanned:.2f} and {fewest:.2f}. Without the file {mean(blind, shuffled):.2f}, "
        f"or {mean(blind, ordered):.2f} if names follow the racks",
        spanned / fewest,
        1,
    )
    yield Row(
        "Simulated time to finish those jobs, against no file",
        f"{our_hours} and {blind_hours} h",
        our_hours / blind_hours,
        1.1,
    )


def _run(scheduler: Slurm, jobs: list[Job], capacity: int, *, segments: bool) -> tuple[list[set[str]], int]:
    """Each job's nodes, and the hour when the last job ends. Jobs start in order, once Slurm has a place for them."""
    placements, now = [], 0
    busy_until: dict[str, int] = {}
    for job in jobs:
        flags = [f"-N{job.nodes}", *([f"--segment={_SEGMENT}"] if segments and job.nodes > _SEGMENT else [])]
        while True:
            busy_until = {name: end for name, end in busy_until.items() if end > now}
            taken = [f"--exclude={compress(busy_until)}"] if busy_until else []
            if capacity - len(busy_until) >= job.nodes and (placement := scheduler.place(*flags, *taken)):
                break
            now = min(busy_until.values())
        placements.append(placement)
        busy_until |= dict.fromkeys(placement, now + job.hours)
    return placements, max(busy_until.values())
