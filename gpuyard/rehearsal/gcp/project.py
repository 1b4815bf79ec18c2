"""The stand-in for pulumi-gcp."""

import json
import secrets
import threading

from gpuyard.rehearsal.cluster.backend import KubernetesBackend
from gpuyard.rehearsal.cluster.charts import Release
from gpuyard.rehearsal.cluster.kubelet import Kubelet
from gpuyard.rehearsal.cluster.tokens import ClusterTokens
from gpuyard.rehearsal.faults import Fault, boot, is_out_of_stock
from gpuyard.rehearsal.gcp import rules
from gpuyard.rehearsal.gcp.machines import machine_of
from gpuyard.rehearsal.provider import Props, Rejected, Unhealthy
from gpuyard.support.trees import lookup

PROJECT = "rehearsal-project"
_RESERVED_NODES = 4
_AUTO_NAMED = ("Network", "Subnetwork", "Firewall", "Router", "RouterNat", "Cluster", "NodePool")


def look_up(token: str, args: Props) -> Props:
    """Every name is a reservation of four A4 nodes, except `absent`."""
    if not token.endswith(":getReservation"):
        raise Rejected("NotSimulated", f"the rehearsal cannot answer {token}")
    if args["name"] == "absent":
        raise Rejected("404", f"the reservation {args['name']} was not found")
    reserved = {"count": _RESERVED_NODES, "instanceProperties": [{"machineType": rules.A4}]}
    return {**args, "specificReservationRequired": True, "specificReservations": [reserved]}


class GoogleProject:
    def __init__(
        self, kubelet: Kubelet, kubernetes: KubernetesBackend, presence: ClusterTokens, faults: list[Fault]
    ) -> None:
        self._kubelet, self._kubernetes, self._presence, self._faults = kubelet, kubernetes, presence, faults
        self._lock = threading.RLock()
        self._nodes: dict[str, list[str]] = {}
        """Node names, by pool id."""
        self.resources = rules.Resources()

    def configure(self, settings: Props) -> None:
        pass

    def invoke(self, token: str, args: Props) -> Props:
        if not token.endswith(":getCluster"):
            return look_up(token, args)
        for cluster in self.resources.find("Cluster", name=args["name"], location=args["location"]):
            return {"endpoint": cluster["endpoint"], "masterAuths": [cluster["masterAuth"]]}
        raise Rejected("404", f"the cluster {args['name']} was not found")

    def check(self, kind: str, name: str, olds: Props, news: Props) -> tuple[Props, list[str]]:
        key = "accountId" if _short(kind) == "Account" else "name" if _short(kind) in _AUTO_NAMED else None
        return {key: olds.get(key) or f"{name}-{secrets.token_hex(4)[:7]}", **news} if key else news, []

    def compared(self, kind: str, inputs: Props, outputs: Props) -> Props:
        return {key: outputs[key] for key in inputs if key in outputs}

    def replaces(self, kind: str, olds: Props, news: Props) -> list[str]:
        return [] if kind.startswith("pulumi:") else rules.replacing_inputs(_short(kind), olds, news)

    def preview(self, kind: str, id: str | None, inputs: Props) -> Props:
        return {**self.resources[id].outputs, **inputs} if id and id in self.resources else inputs

    def create(self, kind: str, inputs: Props) -> tuple[str, Props]:
        name = inputs.get("name") or inputs.get("accountId") or secrets.token_hex(4)
        id = f"{inputs.get('cluster', f'projects/{PROJECT}')}/{_short(kind)}/{name}"
        with self._lock:
            if id in self.resources:
                raise Rejected("409", f"{id} exists already")
            return id, self.update(kind, id, inputs)

    def read(self, kind: str, id: str, outputs: Props) -> Props | None:
        return self.resources[id].outputs if id in self.resources else None

    def update(self, kind: str, id: str, inputs: Props) -> Props:
        with self._lock:
            kind, old = _short(kind), self.resources.get(id)
            if problems := list(dict.fromkeys(rules.rule_problems(self.resources, kind, inputs))):
                raise Rejected("400", f"{kind}: {'; '.join(problems)}")
            outputs = {**rules.filled_in(kind, inputs), **self._computed(kind, id, inputs)}
            self.resources[id] = rules.Resource(kind, id, outputs)
            if kind == "Cluster" and not old:
                self._presence.created(inputs["name"])
                self._kubernetes.install(Release("gke", "kube-system", "gke-crds", "", {}))
                self._kubernetes.critical_pods_need_quota = True
            elif kind == "NodePool":
                self._settle(id, outputs, old.outputs if old else outputs)
            return outputs

    def delete(self, kind: str, id: str, outputs: Props) -> None:
        with self._lock:
            if _short(kind) == "Cluster" and outputs.get("deletionProtection", True):
                raise Rejected("400", "cannot destroy a cluster while deletion_protection is true")
            names = [json.dumps(id), *([json.dumps(outputs["name"])] if "network" in kind.lower() else [])]
            for other in self.resources.values():
                if other.id != id and any(name in json.dumps(other.outputs) for name in names):
                    raise Rejected("400", f"{id} is already being used by {other.id}")
            self._scale_in(id, 0)
            self.resources.pop(id, None)
            if _short(kind) == "Cluster":
                self._presence.deleted(outputs["name"])

    def _computed(self, kind: str, id: str, inputs: Props) -> Props:
        plane, email = self._presence.plane, f"{inputs.get('accountId')}@{PROJECT}.iam.gserviceaccount.com"
        by_kind = {
            "Account": {"email": email, "member": f"serviceAccount:{email}"},
            "Cluster": {
                "endpoint": plane.endpoint.removeprefix("https://"),
                "masterAuth": {"clusterCaCertificate": plane.certificate_data},
            },
            "NodePool": {"managedInstanceGroupUrls": [f"{id}/group"]},
        }
        return {"id": id, **by_kind.get(kind, {})}

    def _settle(self, id: str, pool: Props, old: Props) -> None:
        config, zones = pool["nodeConfig"], pool["nodeLocations"]
        size, nodes = pool["nodeCount"] * len(zones), self._nodes.setdefault(id, [])
        restarts = {**config, "labels": None} != {**old["nodeConfig"], "labels": None}
        self._scale_in(id, 0 if restarts else size)
        for node in nodes:
            labels = dict.fromkeys(old["nodeConfig"].get("labels", {})) | config.get("labels", {})
            self._kubelet.kube.send("PATCH", f"/api/v1/nodes/{node}", {"metadata": {"labels": labels}})
        is_full = lookup(config, "reservationAffinity.values") and size > _RESERVED_NODES
        if config["machineType"] == rules.A4 and len(nodes) < size and (is_full or is_out_of_stock(self._faults)):
            raise Unhealthy(id, pool, f"GCE_STOCKOUT: {zones[0]} has no {rules.A4} for {pool['name']}")
        while len(nodes) < size:
            machine = machine_of(self.resources, self._kubelet.kube, pool, zones[len(nodes) % len(zones)])
            if machine.gpus and ("placementPolicy" in pool or not config.get("spot")):
                machine.place([f"cloud.google.com/gce-topology-{level}" for level in ("block", "subblock")], len(nodes))
            boot(self._kubelet, self._faults, machine, pool["name"], len(nodes), size)
            nodes.append(machine.name)

    def _scale_in(self, id: str, size: int) -> None:
        while len(self._nodes.get(id, [])) > size:
            self._kubelet.remove(self._nodes[id].pop())


def _short(token: str) -> str:
    return token.rpartition(":")[2]
