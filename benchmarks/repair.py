"""One replacement on a full simulated Capacity Block, and how much of its time is ours."""

import time
from collections.abc import Iterator

from benchmarks.measuring import ROOT, Row
from gpuyard.project.files import Project
from gpuyard.rehearsal.aws.auto_scaling import Delays
from gpuyard.rehearsal.bench import bench
from gpuyard.rehearsal.faults import Fault

# Far shorter than the minutes that AWS takes, so our share is overstated. The hook is as long as EKS's.
DELAYS = Delays(hook=1800, shutdown=30, slot=30)
_SETTINGS = ("pools.gpu.reservation=cr-000000000000000a1", "pools.gpu.nodes=4")


def waiting() -> Iterator[Row]:
    settings = [f"gpuyard:{item}" for item in _SETTINGS]
    with bench(Project(ROOT), "eks-b200-training", [Fault.parse("bad-gpu=1")], settings) as rehearsal:
        rehearsal.pulumi("up")
        cloud = rehearsal.stand_ins["eks"].account.auto_scaling
        cloud.delays = DELAYS
        (kubeconfig := rehearsal.folder / "kubeconfig").write_text(rehearsal.plane.kubeconfig)
        started = time.monotonic()
        done = rehearsal.run("gpuyard", "repair", f"--kubeconfig={kubeconfig}", "--yes")
        elapsed = time.monotonic() - started
    if done.returncode or [action for action, _ in cloud.requests] != ["terminate"]:
        raise SystemExit(f"The repair went wrong: {cloud.requests}\n{done.stdout}{done.stderr}")
    # All the rest counts as ours, from starting Python to the end of the pool's new test.
    theirs = DELAYS.shutdown + DELAYS.slot
    readings = f"{elapsed - theirs:.1f} and {theirs:g} s"
    yield Row("Our own waiting in a repair, against the cloud's simulated delays", readings, elapsed / theirs - 1, 0.1)
