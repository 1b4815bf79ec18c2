"""Judge whether each node can read the pool's mounts, and write to those that jobs write to."""

from collections.abc import Iterator

from gpuyard.validation.findings import Finding, fault
from gpuyard.validation.inspection import Inspection
from gpuyard.validation.pod_checks import MOUNTS


def judge_mounts(inspection: Inspection) -> Iterator[Finding]:
    for pod in inspection.pods:
        if (lines := pod.read(MOUNTS)) is None:
            continue
        for mount in inspection.spec.mounts:
            if f"ok {mount.path}" not in lines:
                said = next((line for line in lines if f" {mount.path}: " in line), f"no word of {mount.path}")
                yield fault("mount-failed", said[:300], pod.node)
