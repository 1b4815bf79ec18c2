"""The first round: one pod on each node, which runs the node's own checks and then the all-reduce."""

from gpuyard.fabric.racks import domains_path
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.validation.model.findings import GateFinding
from gpuyard.validation.stages.context import Inspection
from gpuyard.validation.stages.occupancy import obstacles_to
from gpuyard.validation.stages.storage import await_claims

_CORE = f"/api/v1/namespaces/{GATE_NAMESPACE}"


def run_load(inspection: Inspection) -> list[GateFinding]:
    spec, manifests, nodes = inspection.spec, inspection.manifests, inspection.readings.nodes
    inspection.kube.create(f"{_CORE}/secrets", manifests.secret())
    inspection.kube.create(f"{_CORE}/services", manifests.service())
    if spec.claims_channel:
        inspection.kube.create(domains_path(GATE_NAMESPACE), manifests.domain())
    await_claims(inspection)
    if not spec.crosses_fabric:
        groups, where = [[node] for node in nodes], f"inside each of {len(nodes)} nodes"
    elif racks := inspection.readings.rack_members:
        groups, where = list(racks.values()), f"over NVLink in each of {len(racks)} racks"
    else:
        groups, where = [nodes], f"across {len(nodes)} nodes"
    inspection.say(f"all-reduce {where}")
    results = inspection.rounds.run(groups, manifests.job)
    if not (obstacles := obstacles_to(inspection, results)):
        inspection.groups = results
    return obstacles
