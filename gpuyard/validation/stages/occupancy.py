"""Clear away what a dead run left, and go no further if anything else is using the pool's GPUs."""

from gpuyard.errors import some
from gpuyard.labels import POOL_LABEL
from gpuyard.validation.model.findings import GateFinding, fault
from gpuyard.validation.nodes.status import pods_using_gpus, pool_nodes
from gpuyard.validation.stages.context import Inspection
from gpuyard.validation.test_pods.cleanup import delete_objects
from gpuyard.validation.test_pods.jobs import GroupResult
from gpuyard.validation.test_pods.manifests import RUN_LABEL


def require_idle(inspection: Inspection) -> list[GateFinding]:
    # This run has the pool's lease, so the objects of any other run are leftovers.
    delete_objects(
        inspection.kube, f"{POOL_LABEL}={inspection.spec.pool},{RUN_LABEL},{RUN_LABEL}!={inspection.manifests.run}"
    )
    return busy(inspection)


def obstacles_to(inspection: Inspection, results: list[GroupResult]) -> list[GateFinding]:
    """Why a round did not run. A job may have taken the GPUs before the test pods were scheduled."""
    obstacles = [found for result in results for found in result.obstacles]
    was_outrun = obstacles and all(found.reason.code in ("unschedulable", "deadline") for found in obstacles)
    return (was_outrun and busy(inspection)) or obstacles


def busy(inspection: Inspection) -> list[GateFinding]:
    kube, spec = inspection.kube, inspection.spec
    pods_by_node = pods_using_gpus(kube, spec, pool_nodes(kube, spec))
    users = sorted(pod for node in inspection.readings.nodes for pod in pods_by_node.get(node, []))
    return [fault("busy", f"GPUs are in use by {some(users)}.")] if users else []
