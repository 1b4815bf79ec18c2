"""A stand-in for Slinky's operator: a worker on each matching node, and each worker's Slurm state on its pod."""

from collections.abc import Collection

from gpuyard.kube.client import Kube, Object, condition, is_ready, labels_of, name_of
from gpuyard.kube.watching import Watcher
from gpuyard.rehearsal.cluster.charts import SLURM_WORKER


def reconcile(kube: Kube, watcher: Watcher, pods: list[Object], busy_nodes: Collection[str]) -> None:
    workers = {name_of(pod): pod for pod in pods if SLURM_WORKER in labels_of(pod)}
    node_sets = watcher.items("/api/v1/podtemplates")
    nodes = {name_of(node): node for node in watcher.items("/api/v1/nodes")} if workers or node_sets else {}
    for node_set in node_sets:
        for name, node in nodes.items():
            # Unlike a DaemonSet's pod, a worker does not tolerate a cordon, and a drain evicts it.
            is_wanted = node_set["template"]["spec"]["nodeSelector"].items() <= labels_of(node).items()
            if is_wanted and not node["spec"].get("unschedulable") and f"{name_of(node_set)}-{name}" not in workers:
                _create_worker(kube, node_set, node)
    for worker in filter(is_ready, workers.values()):
        node = worker["spec"]["nodeName"]
        is_cordoned = node in nodes and nodes[node]["spec"].get("unschedulable")
        states = ["Allocated" if node in busy_nodes else "Idle", "Drain" if is_cordoned else "Undrain"]
        reported = [{"type": f"SlurmNodeState{state}", "status": "True"} for state in states]
        if not all(condition(worker, item["type"]) for item in reported):
            path = f"/api/v1/namespaces/{worker['metadata']['namespace']}/pods/{name_of(worker)}/status"
            kube.send("PATCH", path, {"status": {"conditions": [condition(worker, "Ready"), *reported]}})


def _create_worker(kube: Kube, node_set: Object, node: Object) -> None:
    template, own = node_set["template"], node_set["metadata"]
    owner = {"apiVersion": "v1", "kind": "PodTemplate", "name": own["name"], "uid": own["uid"]}
    metadata = {**template["metadata"], "name": f"{own['name']}-{name_of(node)}", "ownerReferences": [owner]}
    selector = template["spec"]["nodeSelector"] | {"kubernetes.io/hostname": labels_of(node)["kubernetes.io/hostname"]}
    pod = {"metadata": metadata, "spec": {**template["spec"], "nodeSelector": selector}}
    kube.create(f"/api/v1/namespaces/{own['namespace']}/pods", pod)
