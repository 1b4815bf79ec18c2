import json
import subprocess

import pytest

from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.cluster.pod_output import gpu_report
from gpuyard.validation.nodes.gpu_health import (
    before_and_after,
    gpu_findings,
    nvlink_findings,
    read_report,
    throttling_between,
)
from gpuyard.validation.stages.dcgm import dcgm_findings
from gpuyard.validation.test_pods.pod_checks import GPUS_BEFORE
from tests.support import gpuyard

HEALTHY = gpu_report(Machine("a"), 8)


def judged(text):
    result = gpuyard("gpu", "judge", "--format", "json", input=text)
    return result.exit_code, json.loads(result.stdout)


def spoilt(text, tag, value, count=1):
    old = text.partition(f"<{tag}>")[2].partition("<")[0]
    return text.replace(f"<{tag}>{old}<", f"<{tag}>{value}<", count)


@pytest.mark.parametrize(("name", "gpus"), [("b200", 8), ("h100", 8), ("gb200", 4)])
def test_real_captures_pass_whole_and_as_the_pod_cuts_them(reference, name, gpus):
    file = reference / f"gpu-health/nvidia-smi-q-x-{name}.xml"
    assert judged(file.read_text()) == (
        0,
        {"status": "passed", "action": "none", "gpus": gpus, "reasons": [], "warnings": []},
    )
    script = f'settled_gpus() {{ cat "$0"; }}; {GPUS_BEFORE.command(None)}'
    cut = subprocess.run(["bash", "-c", script, file], capture_output=True, text=True).stdout
    assert (read_report(cut), len(cut) < 30_000) == (read_report(file.read_text()), True)


@pytest.mark.parametrize(
    ("tag", "value", "code", "action"),
    [
        ("gpu_recovery_action", "Drain and Reset", "gpu-needs-reset", "reboot"),
        ("remapped_row_pending", "Yes", "gpu-needs-reset", "reboot"),
        ("remapped_row_pending", "GPU requires reset", "gpu-needs-reset", "reboot"),
        ("remapped_row_failure", "Yes", "gpu-memory-failed", "replace"),
        ("sram_threshold_exceeded", "Yes", "gpu-memory-failed", "replace"),
        ("dram_uncorrectable", "2", "gpu-ecc", "reboot"),
        ("clocks_event_reason_hw_slowdown", "Active", "gpu-slowdown", "replace"),
        ("current_link_width", "8x", "pcie-width", "replace"),
        ("state", "In Progress", "fabric-manager", "reboot"),
        ("attached_gpus", "9", "missing-gpu", "reboot"),
    ],
)
def test_a_fault_gives_its_action(tag, value, code, action):
    status, report = judged(spoilt(HEALTHY, tag, value))
    assert (status, [item["code"] for item in report["reasons"]], report["action"]) == (1, [code], action)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (spoilt(HEALTHY, "remapped_row_failure", "N/A"), "health-unknown"),
        (HEALTHY.replace("<gpu_recovery_action>None</gpu_recovery_action>", ""), "health-unknown"),
        (spoilt(HEALTHY, "current_link_width", "8x", -1), "gpu-warning"),
    ],
)
def test_what_is_unknown_or_unconfirmed_warns(text, code):
    status, report = judged(text)
    assert (status, {item["code"] for item in report["warnings"]}) == (0, {code})


@pytest.mark.parametrize(
    "text", ["", HEALTHY[:900], "GPU 0\n  Recovery Action : None", "<nvidia_smi_log>&a;</nvidia_smi_log>"]
)
def test_what_is_no_report_is_refused(text):
    result = gpuyard("gpu", "judge", input=text)
    assert (result.exit_code, "nvidia-smi -q -x" in result.stderr) == (2, True)


def test_a_slowdown_must_last():
    slow = gpu_findings(read_report(spoilt(HEALTHY, "clocks_event_reason_hw_slowdown", "Active")))
    assert [[found.is_warning for found in before_and_after(slow, after)] for after in ([], slow)] == [[True], [False]]


def test_nvlinks_in_real_captures(reference):
    up, down = ((reference / f"gpu-health/nvidia-smi-nvlink-s-{name}.txt").read_text() for name in ("h200", "inactive"))
    one_down = up.replace("Link 3: 26.562 GB/s", "Link 3: <inactive>")
    cases = [(up, 18), (one_down, 18), (up + one_down, None), (down, 12), (down, None)]
    assert [len(list(nvlink_findings(*case))) for case in cases] == [0, 1, 1, 1, 0]


def test_dcgm_does_not_fail_a_healthy_gpu_over_a_setting(reference):
    found = dcgm_findings((reference / "gpu-health/dcgmi-diag-r1-gb10-fail.json").read_text())
    assert [item.is_warning for item in found] == [True]


P8 = "<performance_state>P8</performance_state>"


def with_field(xml):
    return HEALTHY.replace("<volatile>", f"{xml}<volatile>", 1)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (with_field("<pending_retirement>Yes</pending_retirement>"), "gpu-needs-reset"),
        (with_field("<reset_required>Yes</reset_required>"), "gpu-needs-reset"),
        (with_field("<reset_required>Requested functionality has been deprecated</reset_required>"), None),
        (HEALTHY.replace("<volatile>", "<volatile><double_bit><total>1</total></double_bit>", 1), "gpu-ecc"),
        (HEALTHY.replace("<aggregate>", "<aggregate><double_bit><total>1</total></double_bit>", 1), None),
        (
            HEALTHY.replace("<fabric>", "<fabric><health><route_unhealthy>True</route_unhealthy></health>", 1),
            "fabric-manager",
        ),
        (
            spoilt(
                with_field("<max_link_gen>5</max_link_gen><current_link_gen>1</current_link_gen>"),
                "current_link_width",
                "1x",
            ),
            "pcie-width",
        ),
        (spoilt(HEALTHY, "status", "Unknown Error"), "fabric-manager"),
        ("NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.", "missing-gpu"),
        (f"Unable to determine the device handle for GPU8: 0000:5A:00.0: Unknown Error\n{HEALTHY}", "missing-gpu"),
        (
            spoilt(
                with_field(f"<max_link_gen>5</max_link_gen><current_link_gen>1</current_link_gen>{P8}"),
                "current_link_width",
                "8x",
            ),
            None,
        ),
    ],
    ids=lambda value: value and value[-16:],
)
def test_the_fields_and_errors_of_other_drivers(text, code):
    status, report = judged(text)
    assert (status, [item["code"] for item in report["reasons"]]) == ((1, [code]) if code else (0, []))


def test_a_host_without_nvswitch_may_give_every_gpu_half_its_lanes_and_a_link_may_sleep():
    small = spoilt(gpu_report(Machine("a", reports_nvswitch=False), 4), "current_link_width", "8x", -1)
    assert (
        gpu_findings(read_report(small)) == list(nvlink_findings("GPU 0:\n Link 0: 50 GB/s\n Link 1: Sleep", 2)) == []
    )


@pytest.mark.parametrize(("microseconds", "are_warnings"), [(0, []), (900, [True]), (2_000_000, [False])])
def test_only_throttling_between_the_two_readings_counts(microseconds, are_warnings):
    tag, earlier = "clocks_event_reasons_counters_hw_therm_slowdown", 7 * 10**12
    before, after = (read_report(spoilt(HEALTHY, tag, f"{count} us")) for count in (earlier, earlier + microseconds))
    assert [found.is_warning for found in throttling_between(before, after)] == are_warnings
