"""Each pool's last verdict, kept in a ConfigMap, and whether it still holds."""

import base64
import gzip
import json
import time
from dataclasses import dataclass, field

from pydantic import BaseModel, ValidationError

from gpuyard.digest import digest
from gpuyard.kube.client import Kube, Object, labels_of, name_of
from gpuyard.kube.watching import Watcher
from gpuyard.validation import inventory, manifests
from gpuyard.validation.spec import GateSpec
from gpuyard.validation.verdict import Verdict

_CONFIG_MAPS = f"/api/v1/namespaces/{manifests.NAMESPACE}/configmaps"
_LABEL = "gpuyard/verdict"
_MAX_LOG_BYTES = 500_000  # A ConfigMap holds 1 MiB in all.


class Measured(BaseModel):
    """What a verdict was about."""

    inputs: dict[str, str] = {}
    nodes: dict[str, dict[str, str]] = {}

    @classmethod
    def of(cls, spec: GateSpec, nodes: list[Object]) -> "Measured":
        return cls(inputs=spec.measured_inputs(), nodes={name_of(node): inventory.identity(node) for node in nodes})

    @property
    def fingerprint(self) -> str:
        return digest([self.inputs, self.nodes])

    def changes_to(self, now: "Measured") -> list[str]:
        changes = [f"{name} changed" for name, old in self.inputs.items() if now.inputs.get(name, old) != old]
        changes += [f"{name} is gone" for name in sorted(self.nodes.keys() - now.nodes.keys())]
        changes += [f"{name} is new" for name in sorted(now.nodes.keys() - self.nodes.keys())]
        for name in sorted(self.nodes.keys() & now.nodes.keys()):
            changes += [
                f"{name} has another {part}" for part, old in self.nodes[name].items() if now.nodes[name][part] != old
            ]
        return changes


@dataclass
class Record:
    spec: GateSpec
    verdict: Verdict
    measured: Measured = field(default_factory=Measured)
    logs: dict[str, str] = field(default_factory=dict)


def write_record(kube: Kube, record: Record) -> None:
    _ensure_namespace(kube)
    name = f"verdict-{record.spec.pool}"
    body = {
        "metadata": {"name": name, "labels": {_LABEL: "true"}},
        "data": {f"{part}.json": getattr(record, part).model_dump_json() for part in ("spec", "verdict", "measured")},
        "binaryData": {"logs.json.gz": base64.b64encode(_packed(record.logs)).decode()},
    }
    if kube.create(_CONFIG_MAPS, body) is None:
        kube.send("PUT", f"{_CONFIG_MAPS}/{name}", body)


def read_records(kube: Kube) -> dict[str, Record]:
    """By pool. A record that has been tampered with counts as absent, so the pool is measured again."""
    records = filter(None, map(_unpacked, kube.items(_CONFIG_MAPS, labelSelector=_LABEL)))
    return {record.spec.pool: record for record in records}


def delete_record(kube: Kube, pool: str) -> None:
    """With the last one goes all that the gate added to the cluster."""
    kube.delete(f"{_CONFIG_MAPS}/verdict-{pool}")
    namespace = f"/api/v1/namespaces/{manifests.NAMESPACE}"
    if not kube.items(_CONFIG_MAPS, labelSelector=_LABEL):
        kube.delete(f"/apis/scheduling.k8s.io/v1/priorityclasses/{manifests.PRIORITY_CLASS}")
        if (found := kube.get(namespace)) and labels_of(found).get(manifests.MANAGED_BY) == "gpuyard":
            kube.delete(namespace)


def staleness(kube: Kube, record: Record, spec: GateSpec) -> list[str]:
    """Why a recorded pass no longer describes the pool. Empty while it does."""
    nodes = kube.items("/api/v1/nodes", labelSelector=spec.label_selector)
    # Cordoning a node is routine, and changes nothing that was measured.
    faults = [fault for fault in inventory.node_faults(nodes, spec) if fault.reason.code != "node-cordoned"]
    return record.measured.changes_to(Measured.of(spec, nodes)) + [f"{node}: {why.message}" for node, why in faults]


def _ensure_namespace(kube: Kube) -> None:
    """One that an earlier destroy is still deleting accepts nothing, so it is waited out."""
    if kube.create("/api/v1/namespaces", manifests.namespace()) is None:
        with Watcher(kube) as watcher:

            def settled() -> bool:
                found = watcher.items("/api/v1/namespaces", fieldSelector=f"metadata.name={manifests.NAMESPACE}")
                return not any("deletionTimestamp" in item["metadata"] for item in found)

            watcher.wait(settled, time.monotonic() + 120)
        kube.create("/api/v1/namespaces", manifests.namespace())


def _packed(logs: dict[str, str]) -> bytes:
    """If the logs are too large, launchers' logs are the last to go."""
    kept = sorted(logs.items(), key=lambda item: not item[0].endswith("-0.log"))
    while len(data := gzip.compress(json.dumps(dict(kept)).encode(), mtime=0)) > _MAX_LOG_BYTES:
        kept = kept[: len(kept) // 2]
    return data


def _unpacked(config_map: Object) -> Record | None:
    try:
        data = config_map["data"]
        return Record(
            GateSpec.model_validate_json(data["spec.json"]),
            Verdict.model_validate_json(data["verdict.json"]),
            Measured.model_validate_json(data["measured.json"]),
            json.loads(gzip.decompress(base64.b64decode(config_map["binaryData"]["logs.json.gz"]))),
        )
    except (KeyError, ValidationError, ValueError, OSError, EOFError):
        return None
