"""The dynamic provider behind the gate. State stores this module's path and the property names used here."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Any

from pulumi import dynamic

from gpuyard.kube.client import Kube
from gpuyard.repair.during_update import is_busy_and_proven, standing_pass, verdict_for_update
from gpuyard.repair.leaving import cordoned_by_an_update
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.model.verdict import Verdict
from gpuyard.validation.reconcile import forget_pool, patches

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
            forget_pool(Kube(_props["kubeconfig"], patient=False), GateSpec.model_validate_json(_props["spec"]))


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
    if verdict.status == "busy":
        return is_busy_and_proven(Kube(news["kubeconfig"]), spec)
    health = standing_pass(Kube(news["kubeconfig"]), spec) if verdict.status == "passed" else None
    return bool(health and health.verdict == verdict and not (patches(health) or cordoned_by_an_update(health.objects)))


def _outputs(props: dict[str, Any]) -> dict[str, Any]:
    kube, spec = Kube(props["kubeconfig"]), GateSpec.model_validate_json(props["spec"])
    verdict = verdict_for_update(kube, spec, partial(print, f"{spec.pool}:", file=sys.stderr, flush=True))
    return {**{name: props[name] for name in _INPUTS}, "verdict": verdict.model_dump_json()}
