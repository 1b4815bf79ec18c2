"""What the checks in a test pod would print on a simulated machine. A check is recognized by its command."""

import json
import shlex
import uuid
from collections.abc import Callable, Mapping

from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.cluster.nccl import SimulatedTest

_GPU = """\
<gpu id="00000000:5{index}:00.0">
<product_name>simulated GPU</product_name>
<uuid>GPU-{uuid}</uuid>
<gpu_recovery_action>{recovery}</gpu_recovery_action>
<fabric>
<state>{state}</state>
<status>{status}</status>
{clique}</fabric>
<max_link_width>16x</max_link_width>
<current_link_width>16x</current_link_width>
<clocks_event_reason_hw_slowdown>Not Active</clocks_event_reason_hw_slowdown>
<clocks_event_reasons_counters_hw_therm_slowdown>{slowed} us</clocks_event_reasons_counters_hw_therm_slowdown>
<volatile>
<dram_uncorrectable>0</dram_uncorrectable>
</volatile>
<aggregate>
<sram_threshold_exceeded>No</sram_threshold_exceeded>
</aggregate>
<remapped_row_pending>No</remapped_row_pending>
<remapped_row_failure>{failure}</remapped_row_failure>
</gpu>
"""


def checks_output(
    env: Mapping[str, str],
    phase: str,
    machine: Machine,
    gpus: int,
    run_nccl: Callable[[str], SimulatedTest],
    *,
    has_channel: bool = False,
) -> str:
    output = ""
    for name in (env.get(f"GPUYARD_{phase}") or "").split():
        command = env[f"GPUYARD_CHECK_{name}"]
        if "/dev/nvidia-caps-imex-channels/channel0" in command:
            code, text = int(not has_channel), ""
        else:
            code, text = run_nccl(command) if "$binary" in command else _run(command, machine, gpus, phase)
        output += f"gpuyard-begin: {name}\n{text}\ngpuyard-end: {name} {code}\n"
    return output


def _run(command: str, machine: Machine, gpus: int, phase: str) -> SimulatedTest:
    if command.startswith("settled_gpus"):
        return SimulatedTest(0, gpu_report(machine, gpus, after_load=phase == "AFTER"))
    if command.startswith("try_mount"):
        return SimulatedTest(0, "\n".join(f"ok {shlex.split(part)[1]}" for part in command.split("; ")))
    if "nvlink -s" in command:
        links = "".join(f"\t Link {link}: 50 GB/s\n" for link in range(18 if machine.reports_nvswitch else 12))
        return SimulatedTest(0, "".join(f"GPU {index}: simulated GPU\n{links}" for index in range(gpus)))
    if "/proc/driver/nvidia/params" in command:
        parameters = {"EnableGpuFirmware": "18", "GrdmaPciTopoCheckOverride": "0", **machine.module_parameters}
        return SimulatedTest(0, "\n".join(f"{name}: {value}" for name, value in parameters.items()))
    return SimulatedTest(127, "the rehearsal cannot run this command")


def gpu_report(machine: Machine, gpus: int, *, after_load: bool = False) -> str:
    state, status = ("Completed", "Success") if machine.nvswitch_is_up else ("In Progress", "N/A")
    cluster, _, clique = machine.gpu_clique.partition(".")
    entries = [
        _GPU.format(
            index=index,
            clique=f"<cliqueId>{clique}</cliqueId>\n<clusterUuid>{cluster}</clusterUuid>\n" if cluster else "",
            uuid=uuid.uuid5(uuid.UUID(machine.host), str(index)),
            recovery="Reset" if "gpu-needs-reset" in machine.faults and index == gpus // 2 else "None",
            failure="Yes" if "bad-gpu" in machine.faults and index == gpus // 2 else "No",
            slowed=41_000_000 * (after_load and "throttled" in machine.faults and index == gpus // 2),
            state=state if machine.reports_nvswitch else "N/A",
            status=status if machine.reports_nvswitch else "N/A",
        )
        for index in range(gpus)
    ]
    facts = {"driver_version": "580.0", "cuda_version": "13.0", "attached_gpus": gpus}
    header = "\n".join(f"<{tag}>{value}</{tag}>" for tag, value in facts.items())
    return f"<nvidia_smi_log>\n{header}\n{''.join(entries)}</nvidia_smi_log>"


def dcgm_output(machine: Machine) -> SimulatedTest:
    """Made up from DCGM 4's field names. Only this check finds the weak-memory fault."""
    is_bad = "weak-memory" in machine.faults
    warnings = (
        [{"error_id": 58, "error_severity": 2, "warning": "a memory mismatch was detected (simulated)"}]
        if is_bad
        else []
    )
    test = {
        "name": "memory",
        "results": [{"entity_id": 0, "status": "Fail" if is_bad else "Pass", "warnings": warnings}],
    }
    return SimulatedTest(226 * is_bad, json.dumps({"DCGM Diagnostic": {"test_categories": [{"tests": [test]}]}}))
