"""Record the faults that a node's status shows. That takes no GPU, so it works on busy nodes too."""

from contextlib import suppress

from gpuyard.kube.client import Kube
from gpuyard.kube.lease import LEASE_SECONDS, LeaseTaken
from gpuyard.support.timestamps import rfc3339
from gpuyard.validation import gate
from gpuyard.validation.health import PoolHealth, read_health
from gpuyard.validation.model.findings import GateFinding, fault
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.nodes.status import has_settled
from gpuyard.validation.records.config_maps import read_pool_evidence, write_document
from gpuyard.validation.records.pool_run import Measured, Record
from gpuyard.validation.stages.context import Progress, Readings
from gpuyard.validation.stages.run_stages import new_run, verdict_of


def observe(kube: Kube, spec: GateSpec, say: Progress) -> Verdict:
    """Returns what the nodes' status shows now. A fault that most nodes share is in that verdict, and blames none."""
    health = read_health(kube, spec)
    seen = observation(health)
    if seen.verdict.suspects or _is_count_news(health):
        # A gate that is running sees the same faults, and the next look tries again.
        with suppress(LeaseTaken), gate.turn_at(kube, new_run(spec), say, LEASE_SECONDS + 2):
            health = read_health(kube, spec)
            gate.store_tests(kube, spec, observation(health))
            evidence = read_pool_evidence(kube, spec)
            tests = evidence.tests.model_copy(update={"short_since": _short_since(health)})
            write_document(kube, "tested", evidence.key, tests)
    return seen.verdict


def has_news(health: PoolHealth, seen: Verdict) -> bool:
    """Whether `observe` would record or report anything. `seen` is the verdict of the pool's `observation`."""
    return bool(seen.suspects) or "common-fault" in seen.codes or _is_count_news(health)


def _is_count_news(health: PoolHealth) -> bool:
    return _short_since(health) != health.evidence.tests.short_since


def _short_since(health: PoolHealth) -> str | None:
    is_short = "missing-node" in health.verdict.codes and len(health.nodes) < health.spec.nodes
    return health.evidence.tests.short_since or rfc3339(health.now) if is_short else None


def observation(health: PoolHealth) -> Record:
    """A record of the nodes that are not suspects yet, and show a lasting fault."""
    spec, objects = health.spec, health.objects
    readings = Readings.of_nodes(spec, list(objects.values()))
    verdict = verdict_of(spec.model_copy(update={"nodes": len(objects)}), _lasting_faults(health), readings)
    new = [item for item in verdict.suspect_details if not health.nodes[item.node].suspect]
    names = [item.node for item in new]
    verdict = verdict.replacing(nodes=names, suspects=names, suspect_details=new)
    return Record(spec, verdict, Measured.of(spec, [objects[name] for name in names]))


def _lasting_faults(health: PoolHealth) -> list[GateFinding]:
    nodes = {name: own for name, own in health.nodes.items() if not own.set_aside}
    # The kubelet taints a node that is short of disk, and lifts that taint by itself.
    found = [
        item
        for own in nodes.values()
        for item in own.faults
        if item.reason.code not in ("node-not-ready", "disk-pressure")
        and (has_settled(own.node, item, health.spec) or (own.test is None and health.has_had_time_to_start(own.node)))
    ]
    silent = sorted(health.long_silent & nodes.keys())
    if not health.is_silence_shared:
        return [*found, *(fault("node-not-ready", "not Ready", name) for name in silent)]
    if len(silent) > len(health.nodes) / 2:
        found.append(fault("common-fault", "Most of the pool's nodes have not been Ready for ten minutes."))
    return found
