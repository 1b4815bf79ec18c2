"""Run NVIDIA's `dcgmi diag` on each node, where the stack asks for it. It needs a second pod, with another image."""

import json
from collections.abc import Iterator
from dataclasses import replace

from gpuyard.validation.model.findings import GateFinding, fault, warning
from gpuyard.validation.model.verdict import Action
from gpuyard.validation.stages.context import Inspection

# Keyed by DCGM's severity. Other severities mark things to watch, and settings such as persistence mode.
_ACTIONS: dict[int, Action] = {2: "replace", 6: "reboot"}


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
        results = [(test["name"], result) for test in tests for result in test["results"]]
    except (ValueError, LookupError, TypeError):
        return [fault("dcgm-unread", f"dcgmi diag gave no result: {log.strip()[-300:]}")]
    found = []
    for name, result in results:
        for item in result.get("warnings", []):
            said, action = (
                f"DCGM's {name} test: {item.get('warning', '')[:300]}",
                _ACTIONS.get(item.get("error_severity")),
            )
            is_fault = action and result.get("status") == "Fail"
            found.append(fault("dcgm-failed", said, action=action) if is_fault else warning("gpu-warning", said))
    if skipped := sorted({name for name, result in results if result.get("status") in ("Skip", "Not Run")}):
        found.append(warning("health-unknown", f"DCGM did not run {', '.join(skipped)}"))
    return found
