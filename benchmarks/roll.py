"""A new image for a full simulated Capacity Block of 16 nodes, and how much of the roll's time is ours."""

import subprocess
import time
from collections.abc import Iterator

from benchmarks.measuring import ROOT, Row
from benchmarks.repair import DELAYS
from gpuyard.project.files import Project
from gpuyard.rehearsal.bench import bench
from tests.support import end_job, jobs, start_job

_NODES, _BLOCK = 16, "cr-000000000000000a1"


def rolling() -> Iterator[Row]:
    settings = [f"gpuyard:pools.gpu.reservation={_BLOCK}", f"gpuyard:pools.gpu.nodes={_NODES}"]
    with bench(Project(ROOT), "eks-b200-training", [], settings) as rehearsal:
        account, kube = rehearsal.stand_ins["eks"].account, rehearsal.kubelet.kube
        account.store.region.reservations[_BLOCK].count = _NODES
        rehearsal.pulumi("up")
        account.auto_scaling.delays = DELAYS
        start_job(kube, account.fleet.gpu_machines[0].name)
        rehearsal.configure(["gpuyard:pools.gpu.image=1.36.2-20261220"])
        moments, ended = [], 1
        with rehearsal.start(["gpuyard", "roll", "--yes"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as roll:
            for line in roll.stderr:
                # The roll's own lines come between the output of the two updates.
                if line.startswith(("Duration:", "Updating (")):
                    moments.append(time.monotonic())
                if "waiting for default/train" in line:
                    ended = 1 - len(jobs(kube))
                    end_job(kube)
            if roll.wait() or len(moments) != 4:
                raise SystemExit("The roll went wrong.")
    elapsed, theirs = moments[2] - moments[1], _NODES * (DELAYS.shutdown + DELAYS.slot)
    readings = f"{elapsed - theirs:.0f} and {theirs:g} s"
    yield Row(
        "Our own time in a roll of 16 nodes, against the cloud's simulated delays", readings, elapsed / theirs - 1, 0.1
    )
    yield Row("Jobs that it ended", "", ended, 0, "")
