"""The first round: one pod on each node, which runs the node's own checks and then the all-reduce."""

from gpuyard.labels import GATE_NAMESPACE
from gpuyard.validation.model.findings import GateFinding
from gpuyard.validation.stages.context import Inspection
from gpuyard.validation.stages.occupancy import busy
from gpuyard.validation.stages.storage import await_claims

_CORE = f"/api/v1/namespaces/{GATE_NAMESPACE}"


def run_load(inspection: Inspection) -> list[GateFinding]:
    spec, manifests, nodes = inspection.spec, inspection.manifests, inspection.readings.nodes
    inspection.kube.create(f"{_CORE}/secrets", manifests.secret())
    inspection.kube.create(f"{_CORE}/services", manifests.service())
    await_claims(inspection)
    inspection.say(f"all-reduce {'across' if spec.crosses_fabric else 'inside each of'} {len(nodes)} nodes")
    results = inspection.rounds.run([nodes] if spec.crosses_fabric else [[node] for node in nodes], manifests.job)
    obstacles = [found for result in results for found in result.obstacles]
    if not obstacles:
        inspection.groups = results
    # A job may have taken the GPUs after the idle check, and before the test pods were scheduled.
    was_outrun = obstacles and all(found.reason.code in ("unschedulable", "deadline") for found in obstacles)
    return (was_outrun and busy(inspection)) or obstacles
