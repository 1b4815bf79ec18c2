"""Ask the cluster which jobs an update would hurt. Most updates take nothing away, and never connect."""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property

from gpuyard.errors import GpuyardError
from gpuyard.kube.client import Kube, Object, labels_of, name_of, qualified_name
from gpuyard.kube.node_users import current_pods, gpus_of, is_idle_worker, job_of
from gpuyard.repair.leaving import work_on
from gpuyard.stacks.contract.cloud import StorageAccess
from gpuyard.support.trees import lookup
from gpuyard.topology.kueue import PODSET_LABEL


class RunningJobs:
    """Each method raises GpuyardError if the cluster cannot be asked."""

    def __init__(self, find_kubeconfig: Callable[[], str | None], operator_namespace: str) -> None:
        self._find_kubeconfig, self._operator_namespace = find_kubeconfig, operator_namespace

    def on_nodes(self, selector: Mapping[str, str]) -> dict[str, list[str]]:
        """The jobs on each busy node that matches the selector, by node name."""
        return work_on(self._pods, self._nodes(selector), self._operator_namespace)

    def using(self, access: StorageAccess) -> list[str]:
        """The jobs that use this storage, including jobs that have no GPUs or have not started."""
        return sorted({job_of(pod) for pod in self._pods if _uses(pod, access) and not is_idle_worker(pod)})

    def in_namespace(self, namespace: str) -> list[str]:
        """The jobs that run or wait there, and the volume claims."""
        scope = f"namespaces/{namespace}"
        waiting = [job for job in self._kube.items(f"/apis/batch/v1/{scope}/jobs") if job["spec"].get("suspend")]
        jobs = {*map(qualified_name, waiting)} | {
            job_of(pod) for pod in self._pods if pod["metadata"]["namespace"] == namespace
        }
        claims = self._kube.items(f"/api/v1/{scope}/persistentvolumeclaims")
        return [*sorted(jobs), *(f"the claim {name_of(claim)}" for claim in claims)]

    def above_guarantee(
        self, gpus: int, selector: Mapping[str, str], team: str | None, teams: Collection[str]
    ) -> list[str]:
        """A team's jobs in a pool, or those that Kueue admitted there outside the teams, if they have more GPUs."""

        def is_own(pod: Object) -> bool:
            namespace = pod["metadata"]["namespace"]
            return namespace == team if team else namespace not in teams and PODSET_LABEL in labels_of(pod)

        nodes = self._nodes(selector)
        # Finished ranks count: Kueue keeps their quota until a JobSet's whole Job has ended.
        own = [pod for pod in self._pods if is_own(pod) and pod["spec"].get("nodeName") in nodes and gpus_of(pod)]
        return sorted(set(map(job_of, own))) if sum(map(gpus_of, own)) > gpus else []

    def of_slurm(self, namespace: str) -> list[str]:
        workers = (pod for pod in self._pods if pod["metadata"]["namespace"] == namespace and gpus_of(pod))
        return sorted(job_of(pod) for pod in workers if not is_idle_worker(pod))

    def _nodes(self, selector: Mapping[str, str]) -> dict[str, Object]:
        labels = ",".join(f"{key}={value}" for key, value in selector.items())
        return {name_of(node): node for node in self._kube.items("/api/v1/nodes", labelSelector=labels)}

    @cached_property
    def _kube(self) -> Kube:
        if kubeconfig := self._find_kubeconfig():
            return Kube(kubeconfig, patient=False)
        raise GpuyardError("The stack's settings no longer lead to the cluster.")

    @cached_property
    def _pods(self) -> list[Object]:
        return current_pods(self._kube)


def _uses(pod: Object, access: StorageAccess) -> bool:
    spec = pod["spec"]
    claims = filter(None, (lookup(item, "persistentVolumeClaim.claimName") for item in spec.get("volumes", [])))
    is_user = access.claim in claims or access.service_account == spec.get("serviceAccountName", "default")
    return is_user and pod["metadata"]["namespace"] == access.namespace
