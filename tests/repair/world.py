"""A pool in memory, under the real gate, watch and repairer. Only the test pods, the waits and the locks are faked."""

import itertools
import json
import uuid
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from gpuyard.kube.client import KubeError
from gpuyard.repair import during_update
from gpuyard.repair.node_actions import Capacity
from gpuyard.repair.planning import Limits
from gpuyard.repair.repairer import Repairer
from gpuyard.stacks.eks.fabric import EFA
from gpuyard.support.timestamps import rfc3339
from gpuyard.validation import gate
from gpuyard.validation.health import read_health
from gpuyard.validation.model.findings import fault
from gpuyard.validation.model.spec import GateSpec, Threshold
from gpuyard.validation.model.verdict import NodeResult
from gpuyard.validation.nodes import status
from gpuyard.validation.records.pool_run import Measured, Record
from gpuyard.validation.stages.context import Readings
from gpuyard.validation.stages.run_stages import verdict_of
from gpuyard.watch.look import look

START = datetime(2027, 1, 1, tzinfo=UTC)
TURN = SimpleNamespace(is_ours=lambda: True)
# The faults that only a test pod can see. The others, "silent" and "lost-device", show in the node's status.
MEASURED = ("gpu-memory-failed", "gpu-needs-reset")


class Crash(BaseException):
    """The process is killed."""


@dataclass
class Host:
    name: str
    instance: str
    uid: str
    boot: str
    fault: str | None = None
    ready_since: datetime = START - timedelta(days=1)
    has_job: bool = False
    is_cordoned_by_owner: bool = False
    is_known_bad: bool = False
    """Whether a run that ended has shown its present fault."""
    resources: dict = field(default_factory=dict)
    spec: dict = field(default_factory=dict)
    annotations: dict = field(default_factory=dict)
    version: int = 0

    @property
    def takes_work(self):
        return not (self.spec.get("taints") or self.spec.get("unschedulable") or self.fault == "silent")

    @cached_property
    def gpu_uuids(self):
        return [f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{self.uid}/{gpu}')}" for gpu in range(8)]

    def node(self):
        ready = {"type": "Ready", "status": "Unknown" if self.fault == "silent" else "True"}
        devices = {"nvidia.com/gpu": "8", EFA.device_resource: "7" if self.fault == "lost-device" else "8"}
        metadata = {"name": self.name, "uid": self.uid, "resourceVersion": self.version, "labels": {"pool": "gpu"}}
        return {
            "metadata": metadata | {"annotations": dict(self.annotations)},
            "spec": {"providerID": f"aws:///zone/{self.instance}", **self.spec},
            "status": {
                "allocatable": devices | self.resources,
                "conditions": [ready | {"lastTransitionTime": rfc3339(self.ready_since)}],
                "nodeInfo": {"bootID": self.boot},
            },
        }

    def job(self):
        container = {"resources": {"limits": {"nvidia.com/gpu": "8"}}}
        metadata = {"name": f"job-{self.name}", "namespace": "ml"}
        return {"metadata": metadata, "spec": {"nodeName": self.name, "containers": [container]}, "status": {}}


class World:
    """It is the pool's Kubernetes client and its cloud too."""

    server = "https://model"

    def __init__(self, size, **settings):
        self.now, self.hosts, self.config_maps, self.serial = START, {}, {}, itertools.count()
        self.size, self.settings, self.is_fabric_closed, self.writes_until_crash = size, settings, False, None
        self.touched, self.wrongs, self.runs, self.gone = [], [], [], set()
        for _ in range(size):
            self.add()

    @property
    def spec(self):
        fields = {"pool": "gpu", "stack": "model", "selector": {"pool": "gpu"}, "nodes": self.size, "fabric": EFA}
        fields |= {"gpus_per_node": 8, "devices_per_node": 8, "threshold": Threshold(busbw=350, source="a test")}
        return GateSpec(**fields | {"quarantines": True, "simulated": True} | self.settings)

    def host(self, index):
        return list(self.hosts.values())[index]

    # What happens to the pool.

    def add(self, **fields):
        number = next(self.serial)
        made = Host(
            **{"name": f"n{number}", "instance": f"i-{number}", "uid": f"u{number}", "boot": f"b{number}"} | fields
        )
        if self.settings.get("holds_untested"):
            made.spec["taints"] = [{"key": "gpuyard/untested", "value": "true", "effect": "NoSchedule"}]
        self.hosts[made.name] = made
        return made

    def remove(self, host):
        del self.hosts[host.name]
        self.gone.add(host.instance)

    def set_fault(self, host, name):
        if (host.fault == "silent") != (name == "silent"):
            host.ready_since = self.now
        host.fault, host.is_known_bad = name, False

    def restart(self, host):
        host.boot, host.has_job = f"b{next(self.serial)}", False
        if host.fault != "gpu-memory-failed":
            self.set_fault(host, None)

    def cordon(self, host, *, lift=False):
        # kubectl changes nothing on a node that is cordoned already.
        host.is_cordoned_by_owner = not lift and (host.is_cordoned_by_owner or not host.spec.get("unschedulable"))
        host.spec["unschedulable"] = None if lift else True
        host.version += 1

    def wait(self, **time):
        self.now += timedelta(**time)

    # What people run.

    def up(self):
        return during_update.verdict_for_update(self, self.spec, lambda _: None)

    def validate(self, *hosts, **flags):
        spec = self.spec.model_copy(update=flags)
        spec = spec.narrowed_to([host.name for host in hosts]) if hosts else spec
        return gate.validate(self, spec, own_spec=self.spec)

    def look(self, budget=None):
        limits = Limits(budget) if budget else None
        return [(notice.kind, notice.node) for notice in look(self, self.spec, limits, lambda _: None)]

    def repair(self, **limits):
        return Repairer(self, self.spec, Limits(**limits)).run(TURN)

    def status(self):
        return read_health(self, self.spec).verdict

    # The Kubernetes API.

    def items(self, collection, **_):
        if collection.endswith("/nodes"):
            return [host.node() for host in self.hosts.values()]
        if collection.endswith("/pods"):
            return [host.job() for host in self.hosts.values() if host.has_job]
        return [item for name, item in self.config_maps.items() if name.startswith("verdict-")]

    def get(self, path):
        collection, _, name = path.rpartition("/")
        if collection.endswith("/nodes"):
            return self.hosts[name].node() if name in self.hosts else None
        return self.config_maps.get(name)

    def create(self, collection, body):
        return self.send("PUT", collection, body) if collection.endswith("/configmaps") else body

    def delete(self, path, **_):
        self.config_maps.pop(path.rpartition("/")[2], None)

    def send(self, method, path, body):
        self._may_crash()
        if method == "PUT":
            self.config_maps[body["metadata"]["name"]] = body
            return body
        host = self.hosts.get(path.rpartition("/")[2])
        if host is None or body["metadata"]["resourceVersion"] != host.version:
            raise KubeError("The node has changed.", 409)
        host.spec, host.version = json.loads(json.dumps(body["spec"])), host.version + 1
        annotations = host.annotations | body["metadata"]["annotations"]
        host.annotations = {key: value for key, value in annotations.items() if value}
        if host.is_cordoned_by_owner and not host.spec["unschedulable"]:
            self.wrongs.append(f"the owner's cordon of {host.name} was lifted")
        return body

    def _may_crash(self):
        if self.writes_until_crash is not None:
            self.writes_until_crash -= 1
            if self.writes_until_crash < 0:
                raise Crash

    # The cloud.

    def capacity(self):
        return Capacity(is_reserved=True)

    def group_of(self, instance):
        return "group"

    def size_of(self, group):
        return self.size

    def is_leaving(self, instance):
        return instance in self.gone

    def advance(self, group, instance):
        return "launching"

    def reboot(self, instance):
        self.restart(self._touch("reboot", instance))
        self._may_crash()

    def terminate(self, instance):
        self.remove(self._touch("terminate", instance))
        self.add()
        self._may_crash()

    def _touch(self, action, instance):
        (host,) = (host for host in self.hosts.values() if host.instance == instance)
        self.touched.append((action, instance, self.now))
        if host.has_job or host.is_cordoned_by_owner or not (host.fault or self.is_fabric_closed):
            self.wrongs.append(f"{action} of {host}")
        return host

    # What stands in for the test pods and the waits.

    def _inspect(self, kube, manifests, *_):
        spec = manifests.spec
        self.wait(minutes=2)
        hosts = [host for host in self.hosts.values() if host.name in spec.only or not spec.only]
        nodes = [host.node() for host in hosts]
        findings = list(filter(None, [status.count_fault(nodes, spec), *status.node_faults(nodes, spec)]))
        if not findings and any(host.has_job for host in hosts):
            findings = [fault("busy", "A job uses the GPUs.")]
        results = {} if findings else {host.name: NodeResult(gpu_uuid=min(host.gpu_uuids)) for host in hosts}
        if results:
            self.runs.append(list(results))
            findings = [fault(host.fault, "failed", host.name) for host in hosts if host.fault in MEASURED]
            findings += [
                fault(host.fault, "off", host.name) for host in hosts if host.fault == "gpudirect-off" and hosts[1:]
            ]
            if self.is_fabric_closed or spec.fabric != EFA:
                findings += [fault("slow-fabric", "nothing moved", host.name) for host in hosts]
        uuids = {name: self.hosts[name].gpu_uuids for name in results}
        readings = Readings([host.name for host in hosts], Measured.of(spec, nodes), gpu_uuids=uuids)
        verdict = verdict_of(spec, findings, readings)
        faulty = {found.node for found in findings}
        usable = [name for name in results if name not in faulty] if verdict.suspects else []
        for name in verdict.suspects if spec.fabric == EFA else ():
            self.hosts[name].is_known_bad |= bool(self.hosts[name].fault)
        return Record(
            spec, verdict.replacing(rounds=int(bool(results)), node_results=results, usable=usable), readings.measured
        )

    def _drain(self, kube, node, only=None):
        if self.hosts[node["metadata"]["name"]].has_job:
            self.wrongs.append(f"a job on {node['metadata']['name']} was evicted")
        self.hosts[node["metadata"]["name"]].has_job = False

    def _watch_nodes(self, kube, spec, say, is_back, progress, seconds):
        progress()
        is_over = is_back({host.instance: host.node() for host in self.hosts.values()})
        self.wait(seconds=60 if is_over else seconds)
        return is_over

    @contextmanager
    def running(self):
        fakes = {
            "support.clock.now": lambda: self.now,
            "kube.lease.Lease": lambda *_: SimpleNamespace(locked=lambda *_: nullcontext(TURN)),
            "validation.gate.turn_at": lambda *_: nullcontext(),
            "validation.gate.inspect": self._inspect,
            "repair.leaving._BINDING_SECONDS": 0,
            "repair.repairer.drain": self._drain,
            "repair.repairer.watch_nodes": self._watch_nodes,
            "repair.repairer.node_actions_for": lambda *_: self,
            "repair.repairer.Repairer._save_evidence": lambda *_: Path(),
        }
        with ExitStack() as patches:
            for name, fake in fakes.items():
                patches.enter_context(patch(f"gpuyard.{name}", fake))
            yield self

    def crashing(self, writes, command):
        self.writes_until_crash = writes
        with suppress(Crash):
            command()
        self.writes_until_crash = None
        # A run that was killed may have stored nothing.
        for host in self.hosts.values():
            host.is_known_bad &= not host.takes_work
