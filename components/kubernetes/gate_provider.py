"""The dynamic provider behind the gate. State stores this module's path and the property names used here."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

from pulumi import dynamic

from gpuyard.errors import GpuyardError
from gpuyard.kube.client import Kube
from gpuyard.repair.planning import Limits
from gpuyard.repair.repairer import Repairer, turn_to_repair
from gpuyard.validation.gate import validate
from gpuyard.validation.model.reasons import reason
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.records.config_maps import Record, delete_record, read_records, write_record
from gpuyard.validation.records.current_verdict import current_verdict

_INPUTS = ("kubeconfig", "spec", "pool")


class GateProvider(dynamic.ResourceProvider):
    """A failed verdict is a result, not an error: it is stored, and the Gate component fails the update."""

    serialize_as_secret_always = False

    def check(self, _olds: dict[str, Any], news: dict[str, Any]) -> dynamic.CheckResult:
        _allow_more_gates()
        return dynamic.CheckResult(news, [])

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=not _is_settled(_olds, _news))

    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        outputs = _outputs(props)
        return dynamic.CreateResult(GateSpec.model_validate_json(props["spec"]).pool, outputs)

    def update(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_outputs(_news))

    def delete(self, _id: str, _props: dict[str, Any]) -> None:
        # The GPU nodes are deleted next. No error here, such as a cluster that is gone, may keep them running.
        with suppress(Exception):
            delete_record(Kube(_props["kubeconfig"], patient=False), _id)


@cache
def _allow_more_gates() -> None:
    """Pulumi gives all dynamic providers four threads, with no setting for it, and a gate uses one for minutes."""
    for item in gc.get_objects():
        if type(item) is ThreadPoolExecutor and item._max_workers == 4:
            item._max_workers = 256


def _is_settled(olds: dict[str, Any], news: dict[str, Any]) -> bool:
    # In a preview, what is not known yet arrives as another type.
    if not all(isinstance(news[name], str) for name in _INPUTS):
        return False
    if any(olds.get(name) != news[name] for name in ("kubeconfig", "pool")):
        return False
    spec, verdict = GateSpec.model_validate_json(news["spec"]), Verdict.model_validate_json(olds["verdict"])
    if GateSpec.model_validate_json(olds["spec"]) != spec:
        return False
    if spec.skipped or spec.pending:
        return True
    standing = _standing_pass(Kube(news["kubeconfig"]), spec) if verdict.status == "passed" else None
    return standing is not None and standing.verdict == verdict


def _standing_pass(kube: Kube, spec: GateSpec) -> Record | None:
    """The cluster's record decides, since `gpuyard validate` may have run since the last update."""
    if not (spec.skipped or spec.pending):
        with suppress(GpuyardError):
            record = read_records(kube).get(spec.pool)
            if record and current_verdict(kube, record, spec).status == "passed":
                return record
    return None


def _outputs(props: dict[str, Any]) -> dict[str, Any]:
    kube, spec = Kube(props["kubeconfig"]), GateSpec.model_validate_json(props["spec"])
    if record := _standing_pass(kube, spec):
        record.spec, verdict = spec, record.verdict
        with suppress(GpuyardError):
            write_record(kube, record)
    else:
        verdict = _measure(kube, spec)
    return {**{name: props[name] for name in _INPUTS}, "verdict": verdict.model_dump_json()}


def _measure(kube: Kube, spec: GateSpec) -> Verdict:
    def say(message: str) -> None:
        print(f"{spec.pool}: {message}", file=sys.stderr, flush=True)

    if not spec.repair_budget or spec.repairs_itself or spec.skipped or spec.pending:
        return validate(kube, spec, say)
    verdict = None
    try:
        with turn_to_repair(kube, spec.pool, say) as turn:
            repairer = Repairer(kube, spec, Limits(spec.repair_budget), say)
            repairer.resume()
            verdict = validate(kube, spec, say)
            if not verdict.suspects:
                return verdict
            outcome = repairer.run(turn)
        verdict = outcome.verdict
        stops = [f"{step.suspect.node}: {step.why}" for step in outcome.steps if step.action == "quarantine"]
        stops += filter(None, [outcome.error])
        # A node is gone, and nothing has been measured in its place.
        if outcome.error and verdict.status != "passed":
            verdict.status = "failed"
    except GpuyardError as error:
        verdict, stops = verdict or validate(kube, spec, say), [str(error)]
    if verdict.status != "passed":
        verdict.warnings += [reason("repair-stopped", f"The repair stopped. {why}") for why in stops]
    return verdict
