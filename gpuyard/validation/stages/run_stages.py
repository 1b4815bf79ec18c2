"""Run the gate's stages once, and turn what they find into a verdict. Nothing is recorded here."""

import secrets
import shlex
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuyard.kube.client import Kube, KubeError
from gpuyard.kube.watching import Watcher
from gpuyard.support import clock
from gpuyard.support.timestamps import rfc3339
from gpuyard.validation.model.findings import Conclusion, GateFinding, conclude, fault, warning
from gpuyard.validation.model.reasons import reason
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Check, NodeResult, Suspect, Verdict
from gpuyard.validation.nccl import judge
from gpuyard.validation.nodes.recipe_checks import OF_THE_RUN
from gpuyard.validation.nodes.status import instance_id
from gpuyard.validation.records.pool_run import Record, unmeasured
from gpuyard.validation.stages.all_reduce import judge_all_reduce
from gpuyard.validation.stages.context import Inspection, Progress, Readings
from gpuyard.validation.stages.dcgm import run_dcgm
from gpuyard.validation.stages.environment import note_environment
from gpuyard.validation.stages.load import run_load
from gpuyard.validation.stages.node_health import judge_nodes
from gpuyard.validation.stages.node_speed import compare_nodes
from gpuyard.validation.stages.occupancy import require_idle
from gpuyard.validation.stages.pair_search import search_pairs
from gpuyard.validation.stages.racks import (
    compare_pairs,
    judge_membership,
    judge_nvlink,
    measure_across_racks,
    measure_adapters,
)
from gpuyard.validation.stages.readiness import await_readiness
from gpuyard.validation.stages.same_nodes import confirm_same_nodes
from gpuyard.validation.stages.storage import claim_volumes, judge_mounts
from gpuyard.validation.test_pods.cleanup import deleted_on_exit
from gpuyard.validation.test_pods.log_files import save_logs
from gpuyard.validation.test_pods.manifests import RUN_LABEL, RunManifests


class Stage(NamedTuple):
    run: Callable[[Inspection], Iterable[GateFinding]]
    is_needed: bool = False
    """Whether the later stages are skipped if there is a fault once this stage has run."""


# The cheapest come first. Each takes the run's Inspection, and returns its findings.
STAGES = (
    Stage(claim_volumes),
    Stage(await_readiness, is_needed=True),
    Stage(require_idle, is_needed=True),
    Stage(run_load, is_needed=True),
    Stage(note_environment),
    Stage(judge_nodes),
    Stage(judge_membership),
    Stage(judge_all_reduce),
    Stage(judge_nvlink),
    Stage(compare_nodes),
    Stage(measure_adapters),
    Stage(compare_pairs),
    Stage(measure_across_racks),
    Stage(confirm_same_nodes),
    Stage(search_pairs),
    Stage(judge_mounts),
    Stage(run_dcgm),
)


def new_run(spec: GateSpec) -> RunManifests:
    return RunManifests(spec, f"nccl-{secrets.token_hex(4)}")


def inspect(
    kube: Kube, manifests: RunManifests, say: Progress, log_folder: Path, peers: Sequence[NodeResult] = ()
) -> Record:
    """Run the stages in order. The caller must have the pool's lease."""
    folder = log_folder / manifests.run
    with Watcher(kube) as watcher:
        inspection = Inspection(kube, watcher, manifests, say, peers)
        findings = inspection.findings

        def note_leftovers(error: KubeError) -> None:
            findings.append(warning("not-cleaned-up", f"The test's objects could not be deleted: {error}"))

        try:
            with deleted_on_exit(kube, f"{RUN_LABEL}={manifests.run}", folder, note_leftovers):
                for stage in STAGES:
                    findings += list(stage.run(inspection))
                    if stage.is_needed and inspection.faults:
                        note_environment(inspection)
                        break
        except KubeError as error:
            findings.append(fault("cluster-error", str(error)))
        finally:
            is_saved = _keep_logs(inspection, folder)
    verdict = _verdict(inspection)
    verdict = verdict.replacing(usable=_usable(inspection, verdict), logs=str(folder) if is_saved else None)
    return Record(manifests.spec, verdict, inspection.readings.measured, inspection.rounds.logs)


def _keep_logs(inspection: Inspection, folder: Path) -> bool:
    try:
        if inspection.rounds.logs:
            save_logs(inspection.rounds.logs, folder)
    except OSError as error:
        inspection.findings.append(warning("logs-not-saved", f"{folder} cannot be written: {error.strerror}."))
        return False
    return bool(inspection.rounds.logs)


def verdict_of(spec: GateSpec, findings: list[GateFinding], readings: Readings) -> Verdict:
    """Build a verdict from findings, without the figures that test pods measure."""
    conclusion = conclude(
        findings, max(spec.nodes, len(readings.nodes)), is_partial=bool(spec.only), racks=readings.rack_members
    )
    suspects = sorted(conclusion.against)
    return unmeasured(spec, conclusion.status, conclusion.reasons).replacing(
        warnings=conclusion.warnings,
        nodes=readings.nodes,
        placement=readings.placement,
        racks=list(readings.racks.values()),
        suspects=suspects,
        suspect_details=[_suspect(node, conclusion, readings, spec) for node in suspects],
        is_partial=bool(spec.only),
        measured_at=rfc3339(clock.now()),
    )


def _usable(inspection: Inspection, verdict: Verdict) -> list[str]:
    """The nodes with no fault, if the pool-wide tests passed. Empty if DCGM is required, since a fault skips DCGM."""
    racks = inspection.readings.racks
    faulty = {node for found in inspection.faults for node in (racks[found.rack].nodes if found.rack else [found.node])}
    # A rack of one node meets other nodes only in the run across racks, which any fault skips.
    faulty |= {node for rack in racks.values() if not rack.fabric_busbw for node in rack.nodes}
    is_shown = (
        (verdict.suspects or (racks and verdict.found_a_fault))
        and inspection.groups
        and None not in faulty
        and not inspection.spec.dcgm_level
    )
    return [node for node in verdict.nodes if node not in faulty] if is_shown else []


def _verdict(inspection: Inspection) -> Verdict:
    spec, readings = inspection.spec, inspection.readings
    verdict = verdict_of(spec, inspection.findings, readings)
    known = dict(readings.checks)
    if inspection.groups and verdict.status in ("passed", "failed"):
        known |= {name: Check(name=name, status=verdict.status) for name in OF_THE_RUN}
        if spec.only and not spec.crosses_fabric:
            known |= {name: Check(name=name, status="not-run", detail="it takes two nodes") for name in OF_THE_RUN[:2]}
    verdict = verdict.replacing(
        checks=[known.get(check.name, check) for check in verdict.checks],
        pairs=readings.pairs,
        node_results=readings.node_results,
        environment=readings.environment,
        rounds=max((pair.round for pair in readings.pairs), default=int(bool(inspection.groups))),
        rail_busbw=readings.rail_busbw,
        fingerprint=readings.measured.fingerprint,
    )
    if readings.run:
        verdict = judge.with_figures(verdict, readings.run, len(inspection.groups[0].nodes), spec.published)
    if readings.racks:
        faulty = {found.rack or found.node for found in inspection.faults} if verdict.found_a_fault else set()
        for rack in verdict.racks:
            rack.has_failed = bool(faulty & {rack.name, *rack.nodes}) and set(rack.nodes).isdisjoint(verdict.suspects)
        figures = [readings.across_racks_busbw, *(rack.fabric_busbw for rack in verdict.racks)]
        is_measured = any(figures) and not verdict.codes & judge.OFF_FABRIC
        verdict = verdict.replacing(fabric_measured=is_measured, across_racks_busbw=readings.across_racks_busbw)
    missed = [check.name for check in verdict.checks if check.status == "not-run"]
    if verdict.status == "passed" and missed and not spec.only:
        message = f"These checks were not run, and the pass says nothing about them: {', '.join(missed)}."
        return verdict.with_warnings(reason("checks-not-run", message))
    return verdict


def _suspect(node: str, conclusion: Conclusion, readings: Readings, spec: GateSpec) -> Suspect:
    instance = instance_id(readings.measured.nodes.get(node, {}).get("instance", ""))

    def filled(command: str) -> str:
        return command.replace("{node}", shlex.quote(node)).replace("{instance_id}", shlex.quote(instance))

    return Suspect(
        node=node,
        instance_id=instance,
        evidence=conclusion.against[node][0].reason.message,
        action=conclusion.action(node),
        replace_command=filled(spec.replace_command),
        reboot_command=filled(spec.reboot_command),
        codes=list(dict.fromkeys(found.reason.code for found in conclusion.against[node])),
        gpu_uuids=readings.gpu_uuids.get(node, []),
    )
