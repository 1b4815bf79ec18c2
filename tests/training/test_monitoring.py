"""The monitoring mixin's rules and dashboard, in Prometheus's own tool."""

import json
import shutil
import subprocess

import pytest
import yaml

from tests.support import ROOT, write_files

MANIFESTS = ROOT / "overlays/components/kube-prometheus-stack/manifests"
HEALTHY = {
    "DEV_GPU_UTIL": "100x40",
    "PROF_PIPE_TENSOR_ACTIVE": "0.6x40",
    "PROF_DRAM_ACTIVE": "0.3x40",
    "DEV_SM_CLOCK": "1965x10 1500x30",
    "DEV_XID_ERRORS": "0x40",
}
IDLE = {"DEV_GPU_UTIL": "0x40", "PROF_PIPE_TENSOR_ACTIVE": "0x40", "PROF_DRAM_ACTIVE": "0x40", "DEV_SM_CLOCK": "120x40"}

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")


def promtool(folder, files, *arguments):
    done = subprocess.run(["promtool", *arguments], cwd=write_files(folder, files), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("last_gpu", "alerts"),
    [
        ({}, []),
        (IDLE, []),
        ({"PROF_PIPE_TENSOR_ACTIVE": "0.3x40"}, ["GpuStraggler"]),
        ({"PROF_PIPE_TENSOR_ACTIVE": "0.6x30 0.1x3 0.6x7"}, []),
        ({"PROF_PIPE_TENSOR_ACTIVE": "0.3x40", "pod": "other-0-x7k2p"}, []),
        ({"PROF_PIPE_TENSOR_ACTIVE": "0.6x25 0x15", "PROF_DRAM_ACTIVE": "0.3x25 0x15"}, ["GpuHang"]),
        ({"DEV_SM_CLOCK": "1965x10 700x30"}, ["GpuThrottled"]),
        ({"DEV_XID_ERRORS": "0x35 79x5"}, ["GpuXid"]),
        ({"DEV_XID_ERRORS": "0x35 31x5"}, []),
    ],
)
def test_only_the_faulty_gpu_alerts(tmp_path, last_gpu, alerts):
    def labels(number):
        pod = last_gpu["pod"] if number == 3 and "pod" in last_gpu else f"train-{number}-x7k2p"
        return f'UUID="GPU-{number}",modelName="NVIDIA B200",exported_namespace="ml",exported_pod="{pod}"'

    series = [
        {"series": f"DCGM_FI_{name}{{{labels(number)}}}", "values": (last_gpu if number == 3 else {}).get(name, values)}
        for number in range(4)
        for name, values in HEALTHY.items()
    ]
    firing = {
        "expr": 'count by (alertname, UUID) (ALERTS{alertstate="firing"})',
        "eval_time": "40m",
        "exp_samples": [{"labels": f'{{alertname="{name}",UUID="GPU-3"}}', "value": 1} for name in alerts],
    }
    files = {
        "rules.yaml": yaml.safe_load((MANIFESTS / "gpu-alerts.yaml").read_text())["spec"],
        "test.yaml": {
            "rule_files": ["rules.yaml"],
            "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [firing]}],
        },
    }
    promtool(tmp_path, files, "test", "rules", "test.yaml")


def test_every_panel_has_a_query_that_prometheus_accepts(tmp_path):
    (text,) = yaml.safe_load((MANIFESTS / "gpu-dashboard.yaml").read_text())["data"].values()
    rules = [
        {"record": f"panel{item['id']}", "expr": item["targets"][0]["expr"]} for item in json.loads(text)["panels"]
    ]
    promtool(tmp_path, {"rules.yaml": {"groups": [{"name": "panels", "rules": rules}]}}, "check", "rules", "rules.yaml")
