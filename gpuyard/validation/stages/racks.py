"""The stages for racks: each rack over NVLink, each over its adapters alone, and then all racks together."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from gpuyard.errors import some
from gpuyard.kube.client import labels_of, name_of
from gpuyard.labels import CLIQUE_LABEL
from gpuyard.validation.model.findings import GateFinding, fault, warning
from gpuyard.validation.model.reasons import reason
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Rack, Reason
from gpuyard.validation.stages.all_reduce import judge_group
from gpuyard.validation.stages.context import Inspection
from gpuyard.validation.stages.node_health import fabric_use
from gpuyard.validation.stages.node_speed import SLOW
from gpuyard.validation.stages.occupancy import obstacles_to
from gpuyard.validation.test_pods.jobs import GroupResult
from gpuyard.validation.test_pods.manifests import RunManifests
from gpuyard.validation.test_pods.pod_checks import CHANNEL, GPUS_BEFORE

# NVLink inside each node flatters a run over the adapters of fewer nodes than this.
_RING = 4
# Across racks, a rack of one node gives about 0.57 of what a rack of two gives over its adapters.
_SLOW_ACROSS = 0.5


def over_adapters(manifests: RunManifests) -> RunManifests:
    return replace(manifests, spec=manifests.spec.without_rack_nvlink(NCCL_NVLS_ENABLE="0"))


def judge_membership(inspection: Inspection) -> Iterator[GateFinding]:
    """Whether each node has an IMEX channel, and has its GPUs in the clique of its rack."""
    if not inspection.readings.racks:
        return
    labels = {name_of(node): labels_of(node).get(CLIQUE_LABEL, "").lower() for node in inspection.live_nodes()}
    cliques = {pod.node: report.cliques for pod in inspection.pods if (report := pod.read(GPUS_BEFORE))}
    for pod in (pod for pod in inspection.pods if pod.read(CHANNEL)):
        yield fault("no-channel", "its test pod has no /dev/nvidia-caps-imex-channels/channel0", pod.node)
    for rack in inspection.readings.racks.values():
        counts = Counter(clique for node in rack.nodes for clique in cliques.get(node, ()))
        usual = next((clique for clique, count in counts.items() if count > len(rack.nodes) / 2), "")
        for node in (node for node in rack.nodes if node in cliques):
            own, wanted = cliques[node], labels.get(node) or usual
            if not own:
                yield warning("health-unknown", "nvidia-smi does not give its NVLink clique", node)
            elif len(own) > 1 or (wanted and own != {wanted}):
                yield fault(
                    "wrong-clique", f"its GPUs are in {some(sorted(own))}, and its rack is {wanted or rack.name}", node
                )
    yield from _strays(inspection)


def _strays(inspection: Inspection) -> Iterator[GateFinding]:
    """The label follows the GPUs out of their clique. Jobs are placed by that label, so none of them suffers."""
    racks = inspection.spec.racks
    members = racks.members(inspection.pool_nodes()) if racks and racks.label == CLIQUE_LABEL else {}
    larger = {name.partition(".")[0]: name for name, own in members.items() if len(own) > 1}
    for name, own in members.items():
        if len(own) == 1 and name in inspection.readings.racks and (rack := larger.get(name.partition(".")[0])):
            yield warning("wrong-clique", f"it is alone in its clique, in the NVLink domain of rack {rack}", own[0])


def judge_nvlink(inspection: Inspection) -> Iterator[GateFinding]:
    spec, readings, runs = inspection.spec, inspection.readings, []
    if not (spec.racks and spec.crosses_fabric):
        return
    for rack, group in zip(readings.racks.values(), inspection.groups, strict=True):
        is_alone = len(rack.nodes) == 1
        run, reasons = judge_group(group, spec, None if is_alone else spec.threshold)
        yield from (GateFinding(item, rack=rack.name) for item in reasons)
        if not is_alone:
            rack.nvlink_busbw = run.busbw if run.complete else None
            runs.append(run)
    readings.run = min(runs, key=lambda run: run.busbw or 0, default=None)


def measure_adapters(inspection: Inspection) -> Iterator[GateFinding]:
    """The run over NVLink puts no data on the adapters. No figure is published for them, so racks are compared."""
    racks = [rack for rack in inspection.readings.racks.values() if rack.nvlink_busbw]
    if not racks:
        return
    manifests = over_adapters(inspection.manifests)
    inspection.say(f"all-reduce over the adapters alone in each of {len(racks)} racks")
    groups = inspection.rounds.run([rack.nodes for rack in racks], partial(manifests.job, checks=()))
    yield from obstacles_to(inspection, groups)
    for rack, group in zip(racks, groups, strict=True):
        if group.obstacles:
            continue
        run, reasons = judge_group(group, manifests.spec, None)
        if any(pod.evidence.clique_sizes for pod in group.pods):
            reasons.append(
                reason(
                    "transport-unproven",
                    "NCCL still used NVLink between the nodes.",
                    "Find what sets NCCL_MNNVL_ENABLE.",
                )
            )
        rack.fabric_busbw = run.busbw if run.complete else None
        reasons = reasons or _unproven(group)
        yield from (
            GateFinding(_said_of("Over the adapters alone", item), rack=rack.name, is_of_adapters=True)
            for item in reasons
        )
        yield from _of_nodes(group, manifests.spec)
    yield from _slow_racks(racks)


def compare_pairs(inspection: Inspection) -> Iterator[GateFinding]:
    """A rack may have no peer of its size, and a retest has only part of one. Any two pairs can be compared."""
    readings, manifests = inspection.readings, over_adapters(inspection.manifests)
    faulty = {found.rack or found.node for found in inspection.faults}
    racks = [
        rack for rack in readings.racks.values() if rack.fabric_busbw and faulty.isdisjoint([rack.name, *rack.nodes])
    ]
    speeds = {tuple(rack.nodes): rack.fabric_busbw for rack in racks if len(rack.nodes) == 2}
    larger = [rack.nodes for rack in racks if len(rack.nodes) > 2]
    even = [own[index : index + 2] for own in larger for index in range(0, len(own) - 1, 2)]
    for pairs in filter(None, [even, [own[-2:] for own in larger if len(own) % 2]]):
        inspection.say(f"all-reduce over the adapters alone in {len(pairs)} pairs")
        groups = inspection.rounds.run(pairs, partial(manifests.job, checks=()))
        yield from obstacles_to(inspection, groups)
        for pair, group in zip(pairs, groups, strict=True):
            if not (group.obstacles or any(pod.log_error for pod in group.pods)):
                run, reasons = judge_group(group, manifests.spec, None)
                speeds[tuple(pair)] = 0 if reasons else run.busbw
    known = [*filter(None, speeds.values()), *filter(None, (peer.pair_busbw for peer in inspection.peers))]
    usual, rack_of = statistics.median_high(known or [0]), {node: rack.name for rack in racks for node in rack.nodes}
    for (first, second), speed in speeds.items():
        if speed and speed >= usual * SLOW:
            readings.of(first).pair_busbw = readings.of(second).pair_busbw = speed
        else:
            said = f"{first} and {second} reach {speed or 0:.0f} GB/s over the adapters, and other pairs {usual:.0f}."
            yield GateFinding(reason("slow-rack-fabric", said), rack=rack_of[first], is_of_adapters=True)


def measure_across_racks(inspection: Inspection) -> Iterator[GateFinding]:
    """It has no threshold, since its figure falls as racks are added."""
    spec, readings = inspection.spec, inspection.readings
    if len(readings.racks) < 2 or inspection.faults or not spec.crosses_fabric:
        return
    inspection.say(f"all-reduce across {len(readings.racks)} racks")
    nodes = [node for rack in readings.racks.values() for node in rack.nodes]
    (group,) = inspection.rounds.run([nodes], partial(inspection.manifests.job, checks=()))
    if group.obstacles:
        yield from obstacles_to(inspection, [group])
        return
    run, reasons = judge_group(group, spec, None, readings.rack_members.values())
    yield from (GateFinding(_said_of("Across the racks", item)) for item in reasons or _unproven(group))
    yield from _of_nodes(group, spec)
    readings.across_racks_busbw = busbw = run.busbw if run.complete else None
    slowest = min(filter(None, (rack.fabric_busbw for rack in readings.racks.values())), default=0)
    if busbw and busbw < slowest * _SLOW_ACROSS:
        yield fault(
            "slow-across-racks",
            f"The racks reach {busbw:g} GB/s together, and each at least {slowest:g} over its adapters.",
        )


def _of_nodes(group: GroupResult, spec: GateSpec) -> list[GateFinding]:
    return [
        *fabric_use(group, spec),
        *(fault("log-unread", pod.log_error, pod.node) for pod in group.pods if pod.log_error),
    ]


def _unproven(group: GroupResult) -> list[Reason]:
    """NCCL opens the adapters even if it sends nothing through them. Only a channel shows that they carry data."""
    is_shown = any(pod.evidence.channels or pod.evidence.transport == "socket" or pod.log_error for pod in group.pods)
    return [] if is_shown else [reason("transport-unproven", "NCCL's log shows no channel through the adapters.")]


def _said_of(run: str, about: Reason) -> Reason:
    return about.model_copy(update={"message": f"{run}: {about.message}"})


def _slow_racks(racks: list[Rack]) -> Iterator[GateFinding]:
    alike = defaultdict(dict)
    for rack in (rack for rack in racks if rack.fabric_busbw):
        alike[min(len(rack.nodes), _RING)][rack.name] = rack.fabric_busbw
    for speeds in alike.values():
        usual = statistics.median_high(speeds.values())
        for name, speed in speeds.items():
            if speed < usual * SLOW:
                said = f"{speed:.0f} GB/s over its adapters, where its peers reach {usual:.0f}."
                yield GateFinding(reason("slow-rack-fabric", said), rack=name, is_of_adapters=True)
