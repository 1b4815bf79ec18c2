"""Each pool's last verdict, stored in a ConfigMap with the settings and nodes that were measured."""

import base64
import gzip
import json
import time
from dataclasses import dataclass, field
from typing import Literal, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from gpuyard.digest import digest
from gpuyard.errors import GpuyardError
from gpuyard.kube.client import Kube, Object, labels_of, name_of
from gpuyard.kube.watching import Watcher
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.nodes.status import identity
from gpuyard.validation.test_pods import manifests

DocumentKind = Literal["tested", "repairs", "history"]
"""The pool's other ConfigMaps, which outlive any one verdict."""
Model = TypeVar("Model", bound=BaseModel)
_CONFIG_MAPS = f"/api/v1/namespaces/{GATE_NAMESPACE}/configmaps"
_LABEL = "gpuyard/verdict"
# A ConfigMap can store 1 MiB in all.
_MAX_LOG_BYTES, _MAX_PLAIN_BYTES = 500_000, 400_000


class Measured(BaseModel):
    """What a verdict measured: a digest of each input, and the identity of each node."""

    inputs: dict[str, str] = {}
    nodes: dict[str, dict[str, str]] = {}

    @classmethod
    def of(cls, spec: GateSpec, nodes: list[Object]) -> "Measured":
        return cls(inputs=spec.measured_inputs(), nodes={name_of(node): identity(node) for node in nodes})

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
    ensure_namespace(kube)
    name = f"verdict-{record.spec.pool}"
    parts = {f"{part}.json": getattr(record, part).model_dump_json() for part in ("spec", "verdict", "measured")}
    packed = {}
    if sum(map(len, parts.values())) > _MAX_PLAIN_BYTES:
        packed, parts = {f"{part}.gz": gzip.compress(text.encode(), mtime=0) for part, text in parts.items()}, {}
    packed["logs.json.gz"] = _packed(record.logs)
    body = {
        "metadata": {"name": name, "labels": {_LABEL: "true"}},
        "data": parts,
        "binaryData": {key: base64.b64encode(data).decode() for key, data in packed.items()},
    }
    _put(kube, body)


def write_document(kube: Kube, kind: DocumentKind, pool: str, document: BaseModel) -> None:
    _put(kube, {"metadata": {"name": f"{kind}-{pool}"}, "data": {f"{kind}.json": document.model_dump_json()}})


def read_document(kube: Kube, kind: DocumentKind, pool: str, model: type[Model]) -> Model:
    """Returns an empty model if the ConfigMap does not exist."""
    found = kube.get(f"{_CONFIG_MAPS}/{kind}-{pool}")
    try:
        return model.model_validate_json(found["data"][f"{kind}.json"]) if found else model()
    except (KeyError, ValidationError):
        raise GpuyardError(f"The ConfigMap {GATE_NAMESPACE}/{kind}-{pool} is damaged. Delete it.") from None


def _put(kube: Kube, body: Object) -> None:
    if kube.create(_CONFIG_MAPS, body) is None:
        kube.send("PUT", f"{_CONFIG_MAPS}/{name_of(body)}", body)


def read_records(kube: Kube) -> dict[str, Record]:
    """By pool. A record that has been tampered with counts as absent, so the pool is measured again."""
    records = filter(None, map(_unpacked, kube.items(_CONFIG_MAPS, labelSelector=_LABEL)))
    return {record.spec.pool: record for record in records}


def delete_record(kube: Kube, pool: str) -> None:
    """Delete a pool's ConfigMaps. After the last pool's, also delete the gate's PriorityClass and namespace."""
    for kind in ("verdict", *get_args(DocumentKind)):
        kube.delete(f"{_CONFIG_MAPS}/{kind}-{pool}")
    namespace = f"/api/v1/namespaces/{GATE_NAMESPACE}"
    if not kube.items(_CONFIG_MAPS, labelSelector=_LABEL):
        kube.delete(f"/apis/scheduling.k8s.io/v1/priorityclasses/{manifests.PRIORITY_CLASS}")
        if (found := kube.get(namespace)) and labels_of(found).get(manifests.MANAGED_BY) == "gpuyard":
            kube.delete(namespace)


def ensure_namespace(kube: Kube) -> None:
    """Create the gate's namespace. If an earlier destroy is still deleting the namespace, wait for that first."""
    if kube.create("/api/v1/namespaces", manifests.namespace()) is None:
        with Watcher(kube) as watcher:

            def settled() -> bool:
                found = watcher.items("/api/v1/namespaces", fieldSelector=f"metadata.name={GATE_NAMESPACE}")
                return not any("deletionTimestamp" in item["metadata"] for item in found)

            watcher.wait(settled, time.monotonic() + 120)
        kube.create("/api/v1/namespaces", manifests.namespace())


def _packed(logs: dict[str, str]) -> bytes:
    """If the logs are too large, launchers' logs are the last to go."""
    kept = sorted(logs.items(), key=lambda item: not item[0].endswith("-0.log"))
    while len(data := gzip.compress(json.dumps(dict(kept)).encode(), 3, mtime=0)) > _MAX_LOG_BYTES:
        kept = kept[: int(len(kept) * 0.8 * _MAX_LOG_BYTES / len(data))]
    return data


def _unpacked(config_map: Object) -> Record | None:
    try:
        packed = config_map["binaryData"].items()
        data = config_map.get("data", {}) | {
            key.removesuffix(".gz"): gzip.decompress(base64.b64decode(text)) for key, text in packed
        }
        return Record(
            GateSpec.model_validate_json(data["spec.json"]),
            Verdict.model_validate_json(data["verdict.json"]),
            Measured.model_validate_json(data["measured.json"]),
            json.loads(data["logs.json"]),
        )
    except (KeyError, ValidationError, ValueError, OSError, EOFError):
        return None
