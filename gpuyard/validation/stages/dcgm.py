"""Run NVIDIA's `dcgmi diag` on each node, where the stack asks for it. It needs a second pod, with another image."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gpuyard.validation.model.findings import GateFinding, fault, warning
from gpuyard.validation.model.verdict import Action
from gpuyard.validation.stages.context import Inspection

_XID, _A_SETTING = 101, 5
# By the ids in DCGM's dcgm_errors.h, where the severity would give the wrong action.
_BY_ID: dict[int, Action | None] = {
    # Double-bit and uncontained errors, a GPU off the bus, and "reboot required". Their severity is "isolate".
    **dict.fromkeys((4, 57, 103, 106, 81, 120, 126), "reboot"),
    # An Xid or an SXid, and NVLinks that are down.
    **dict.fromkeys((_XID, 109, 14, 88, 99, 100), "reboot"),
    # A row remap that failed, and too many remapped rows.
    **dict.fromkeys((80, 132), "replace"),
    # A bad NVML library, another process on the GPU, and the IMEX service. None of them is the hardware's fault.
    **dict.fromkeys((24, 25, 122), None),
}
# A call to NVML, CUDA or DCGM failed, or memory could not be had, so the test says nothing of the GPU.
_BREAKDOWNS = {19, 44, 47, 51, 56, 59, 64, 65, 66, 67, 73, 108}
# Isolate, and reset. Other severities mark things to watch, and settings such as persistence mode.
_BY_SEVERITY: dict[int, Action] = {2: "replace", 6: "reboot"}


def run_dcgm(inspection: Inspection) -> Iterator[GateFinding]:
    if not inspection.spec.dcgm_level or inspection.faults:
        return
    inspection.say(f"dcgmi diag at level {inspection.spec.dcgm_level} on each node")
    for job in inspection.rounds.run([[node] for node in inspection.readings.nodes], inspection.manifests.dcgm_job):
        yield from job.obstacles
        for pod in [] if job.obstacles else job.pods:
            found = [fault("log-unread", pod.log_error)] if pod.log_error else dcgm_findings(pod.log)
            yield from (replace(item, node=pod.node) for item in found)


def dcgm_findings(log: str) -> list[GateFinding]:
    """Read findings from the JSON that DCGM 4 prints."""
    try:
        report = json.JSONDecoder().raw_decode(log[log.index("{") :])[0]["DCGM Diagnostic"]
        tests = [test for category in report["test_categories"] for test in category["tests"]]
        found = [item for test in tests for item in _of_test(test)]
    except (ValueError, LookupError, TypeError, AttributeError):
        tests, found = [], []
    return found if tests else [fault("dcgm-unread", f"dcgmi diag gave no result: {log.strip()[-300:]}")]


def _of_test(test: dict[str, Any]) -> Iterator[GateFinding]:
    """An error that belongs to no GPU is only in the summary, and a test that did not run has no results."""
    name, results, summary = test["name"], test.get("results", []), test.get("test_summary", {})
    parts = [*results, summary]
    for part in parts:
        for error in part.get("warnings", []):
            said, has_failed = f"DCGM's {name} test: {error.get('warning', '')[:300]}", part.get("status") == "Fail"
            id, severity = error.get("error_id"), error.get("error_severity")
            if (action := _BY_ID.get(id, _BY_SEVERITY.get(severity))) and (has_failed or id == _XID):
                yield fault("dcgm-failed", said, action=action)
            elif has_failed and (
                id in _BREAKDOWNS or (part is summary and severity != _A_SETTING and id not in _BY_ID)
            ):
                yield fault("dcgm-unread", said)  # The test itself broke down, which blames no GPU and passes none.
            else:
                yield warning("gpu-warning", said)
    statuses = {part.get("status") for part in parts}
    # The summary's Fail needs no reason of its own if a GPU's result has failed.
    failed = [part for part in results if part.get("status") == "Fail"] or [summary] * ("Fail" in statuses)
    if any(not (part.get("warnings") or summary.get("warnings")) for part in failed):
        yield fault("dcgm-failed", f"DCGM's {name} test failed, and gave no reason")
    elif statuses & {"Skip", "Not Run"} or statuses == {None}:
        yield warning("health-unknown", f"DCGM did not run its {name} test on every GPU")
