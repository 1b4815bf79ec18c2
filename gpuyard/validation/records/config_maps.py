"""Store each pool's records in ConfigMaps, and find the records that belong to a given pool."""

import base64
import gzip
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from gpuyard.digest import digest
from gpuyard.errors import GpuyardError
from gpuyard.kube.client import Kube, Object, labels_of, name_of
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.records.node_tests import NodeTests
from gpuyard.validation.records.pool_run import Measured, Record
from gpuyard.validation.test_pods import manifests

DocumentKind = Literal["tested", "repairs", "history", "watch"]
"""The pool's other ConfigMaps, which outlive any one verdict."""
Model = TypeVar("Model", bound=BaseModel)

_NAMESPACE, _PRIORITY_CLASSES = f"/api/v1/namespaces/{GATE_NAMESPACE}", "/apis/scheduling.k8s.io/v1/priorityclasses"
CONFIG_MAPS = f"/api/v1/namespaces/{GATE_NAMESPACE}/configmaps"
_LABEL, EVIDENCE_LABEL = "gpuyard/verdict", "gpuyard/evidence"
# A ConfigMap can store 1 MiB in all.
_MAX_BYTES, _MAX_LOG_BYTES, _MAX_PLAIN_BYTES = 1_040_000, 500_000, 400_000
_DAMAGE = (KeyError, ValidationError, ValueError, OSError, EOFError)


@dataclass(frozen=True)
class PoolEvidence:
    """All that the cluster stores about the health of one pool."""

    key: str
    """The end of the names of the pool's ConfigMaps."""
    run: Record | None
    tests: NodeTests
    outranked_by: tuple[Mapping[str, str], ...] = ()
    """The selectors of other records that decide the taints of the nodes that they match."""


def record_key(records: Mapping[str, Record], spec: GateSpec) -> str:
    """The pool's name, unless another owner's pool of that name came first. A renamed stack keeps its records."""
    named = {key: record.spec for key, record in records.items() if record.spec.pool == spec.pool}
    if spec.belongs_to_a_stack:
        own = [key for key, other in named.items() if spec.stack and other.stack == spec.stack]
        own += [key for key, other in named.items() if other.selector == spec.selector]
    else:
        own = [key for key, other in named.items() if not other.belongs_to_a_stack]
    if own or spec.pool not in records:
        return next(iter(own), spec.pool)
    return f"{spec.pool[:21]}-{digest([spec.stack, spec.selector])[:8]}"


def recorded_spec(kube: Kube, spec: GateSpec) -> GateSpec | None:
    """The pool's settings as the cluster has them now."""
    records = read_records(kube)
    return record.spec if (record := records.get(record_key(records, spec))) else None


def read_pool_evidence(kube: Kube, spec: GateSpec) -> PoolEvidence:
    records = read_records(kube)
    key = record_key(records, spec)
    run = records.pop(key, None)
    # A run with --selector gives way to a stack's gate, and to a later run of its own kind.
    since = run.verdict.measured_at or "" if run else ""
    outranked_by = tuple(
        other.spec.selector
        for other in ([] if spec.belongs_to_a_stack else records.values())
        if other.spec.belongs_to_a_stack or (other.verdict.measured_at or "") > since
    )
    return PoolEvidence(key, run, read_document(kube, "tested", key, NodeTests).opened(run), outranked_by)


def read_records(kube: Kube) -> dict[str, Record]:
    """By key. A damaged record counts as absent, so that its pool is measured again."""
    found = {name_of(item).removeprefix("verdict-"): item for item in kube.items(CONFIG_MAPS, labelSelector=_LABEL)}
    return {key: record for key, item in found.items() if (record := _record_in(item))}


def write_record(kube: Kube, key: str, record: Record) -> None:
    parts = {f"{part}.json": getattr(record, part).model_dump_json() for part in ("spec", "verdict", "measured")}
    put(kube, {"name": f"verdict-{key}", "labels": {_LABEL: "true"}}, parts, record.logs)


def read_document(kube: Kube, kind: DocumentKind, key: str, model: type[Model]) -> Model:
    """An empty document if the cluster has none."""
    found = kube.get(f"{CONFIG_MAPS}/{kind}-{key}")
    try:
        return model.model_validate_json(_parts(found)[f"{kind}.json"]) if found else model()
    except _DAMAGE:
        raise GpuyardError(f"The ConfigMap {GATE_NAMESPACE}/{kind}-{key} is damaged. Delete it.") from None


def write_document(kube: Kube, kind: DocumentKind, key: str, document: BaseModel) -> None:
    put(kube, {"name": f"{kind}-{key}"}, {f"{kind}.json": document.model_dump_json()})


def delete_record(kube: Kube, key: str) -> None:
    """With the cluster's last record, also delete everything else that the gate added to the cluster."""
    for kind in ("verdict", *get_args(DocumentKind)):
        kube.delete(f"{CONFIG_MAPS}/{kind}-{key}")
    kube.delete(CONFIG_MAPS, labelSelector=f"{EVIDENCE_LABEL}={key}")
    delete_namespace_if_unused(kube)


def delete_namespace_if_unused(kube: Kube) -> None:
    if not kube.items(CONFIG_MAPS, labelSelector=_LABEL):
        kube.delete(f"{_PRIORITY_CLASSES}/{manifests.PRIORITY_CLASS}")
        if (found := kube.get(_NAMESPACE)) and labels_of(found).get(manifests.MANAGED_BY) == "gpuyard":
            kube.delete(_NAMESPACE)


def ensure_namespace(kube: Kube) -> None:
    """Create the gate's namespace and priority class. Each is read first, since the watch may not create them."""
    if not kube.get(f"{_PRIORITY_CLASSES}/{manifests.PRIORITY_CLASS}"):
        kube.create(_PRIORITY_CLASSES, manifests.priority_class())
    deadline = time.monotonic() + 120
    # An earlier destroy may still be deleting the namespace.
    while (found := kube.get(_NAMESPACE)) and "deletionTimestamp" in found["metadata"] and time.monotonic() < deadline:
        time.sleep(0.5)
    if not found:
        kube.create("/api/v1/namespaces", manifests.namespace())


def put(kube: Kube, metadata: Object, parts: dict[str, str], logs: dict[str, str] | None = None) -> None:
    packed = {}
    if sum(map(len, parts.values())) > _MAX_PLAIN_BYTES:
        packed, parts = {f"{part}.gz": gzip.compress(text.encode(), mtime=0) for part, text in parts.items()}, {}
    room = _MAX_BYTES - sum(map(len, [*parts.values(), *packed.values()]))
    if room < 100:
        raise GpuyardError(f"The ConfigMap {metadata['name']} would exceed Kubernetes' limit of 1 MiB. Split the pool.")
    if logs is not None:
        packed["logs.json.gz"] = _packed(logs, min(room, _MAX_LOG_BYTES))
    encoded = {part: base64.b64encode(data).decode() for part, data in packed.items()}
    body = {"metadata": metadata, "data": parts, "binaryData": encoded}
    if kube.create(CONFIG_MAPS, body) is None:
        kube.send("PUT", f"{CONFIG_MAPS}/{metadata['name']}", body)


def _packed(logs: dict[str, str], limit: int) -> bytes:
    """If the logs are too large, the launchers' logs are the last to be dropped."""
    kept = sorted(logs.items(), key=lambda item: not item[0].endswith("-0.log"))
    while len(data := gzip.compress(json.dumps(dict(kept)).encode(), 3, mtime=0)) > limit:
        kept = kept[: int(len(kept) * 0.8 * limit / len(data))]
    return data


def _parts(config_map: Object) -> dict[str, str | bytes]:
    packed = config_map.get("binaryData", {}).items()
    unpacked = {key.removesuffix(".gz"): gzip.decompress(base64.b64decode(text)) for key, text in packed}
    return config_map.get("data", {}) | unpacked


def _record_in(config_map: Object) -> Record | None:
    try:
        data = _parts(config_map)
        return Record(
            GateSpec.model_validate_json(data["spec.json"]),
            Verdict.model_validate_json(data["verdict.json"]),
            Measured.model_validate_json(data["measured.json"]),
            json.loads(data["logs.json"]),
        )
    except _DAMAGE:
        return None
