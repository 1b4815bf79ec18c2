"""Judge whether each node can read the pool's mounts, and write to the writable mounts."""

import time
from collections.abc import Iterator

from gpuyard.labels import GATE_NAMESPACE
from gpuyard.validation.model.findings import GateFinding, fault
from gpuyard.validation.stages.context import Inspection
from gpuyard.validation.test_pods.manifests import RUN_LABEL
from gpuyard.validation.test_pods.pod_checks import MOUNTS

_CLAIMS = f"/api/v1/namespaces/{GATE_NAMESPACE}/persistentvolumeclaims"
_BIND_SECONDS = 60


def claim_volumes(inspection: Inspection) -> list[GateFinding]:
    """Create the volume claims first, since binding can take 15 seconds and the nodes are still starting."""
    for item in inspection.manifests.volumes():
        inspection.kube.create(_CLAIMS if "namespace" in item["metadata"] else "/api/v1/persistentvolumes", item)
    return []


def await_claims(inspection: Inspection) -> None:
    """Wait for the claims to bind. A claim that never binds shows later as a pod that cannot be scheduled."""

    def are_bound() -> bool:
        claims = inspection.watcher.items(_CLAIMS, labelSelector=f"{RUN_LABEL}={inspection.manifests.run}")
        return all(claim.get("status", {}).get("phase") == "Bound" for claim in claims)

    if inspection.spec.mounts:
        inspection.watcher.wait(are_bound, time.monotonic() + min(_BIND_SECONDS, inspection.rounds.seconds_left))


def judge_mounts(inspection: Inspection) -> Iterator[GateFinding]:
    for pod in inspection.pods:
        if (lines := pod.read(MOUNTS)) is None:
            continue
        for mount in inspection.spec.mounts:
            if f"ok {mount.path}" not in lines:
                said = next((line for line in lines if f" {mount.path}: " in line), f"no word of {mount.path}")
                yield fault("mount-failed", said[:300], pod.node)
