"""`gpuyard rehearse`, as a user runs it."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support import ROOT, gpuyard, gpuyard_process, processes_under

pytestmark = pytest.mark.bench
STACK = "eks-b200-training"


def rehearse(*arguments):
    done = gpuyard_process("rehearse", STACK, "--format", "json", *arguments)
    assert "Traceback" not in done.stderr
    report = json.loads(done.stdout)
    assert (report["simulated"], report["left_behind"]) == (True, [])
    return done, report, {step["name"]: step["ok"] for step in report["steps"]}


def project_files():
    return {
        path: path.stat().st_mtime_ns
        for pattern in ("Pulumi*", "stacks/*.yaml", ".gpuyard")
        for path in ROOT.glob(pattern)
    }


def test_the_main_job(tmp_path):
    before = project_files()
    done, report, steps = rehearse("--export", tmp_path / "state.json")
    assert done.returncode == 0, done.stderr
    assert steps == {"preview": True, "up": True, "up-again": True, "destroy": True}
    assert report["steps"][2]["changes"] == 0
    verdict = report["validation"]
    assert (verdict["status"], verdict["simulated"], verdict["fabric_measured"]) == ("passed", True, True)
    assert (len(verdict["nodes"]), verdict["rounds"], verdict["threshold"], report["cost_per_hour"]) == (
        2,
        1,
        350,
        228.4,
    )
    assert {check["status"] for check in verdict["checks"]} == {"passed"}
    state = (tmp_path / "state.json").read_text()
    assert "efa-only" in state
    assert "PRIVATE KEY" not in state
    assert project_files() == before


@pytest.mark.promise("No healthy node is blamed")
def test_a_slow_node_fails_the_update_is_named_and_is_still_destroyed():
    done, report, steps = rehearse("--set", "pools.gpu.nodes=4", "--fault", "slow-node=1")
    assert (done.returncode, steps) == (1, {"preview": True, "up": False, "destroy": True})
    assert report["validation"]["suspects"] == [report["faults"][0]["node"]]
    for part in (
        "low-bandwidth",
        "terminate-instance-in-auto-scaling-group",
        "update-kubeconfig --region us-east-2 --name gpuyard-",
    ):
        assert part in done.stderr


@pytest.mark.promise("A setting takes effect or is refused")
def test_bad_config_exits_2_with_every_error():
    done, report, steps = rehearse(
        "--set", "pools.gpu.nodes=many", "--set", "pools.gpu.instanceType=p9", "--set", "colour=red"
    )
    assert (done.returncode, steps, report["validation"]) == (2, {"preview": False}, None)
    assert all(f"  {path}: " in done.stderr for path in ("pools.gpu.nodes", "pools.gpu.instanceType", "colour"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["eks-b200-trainig"], "Did you mean 'eks-b200-training'"),
        ([STACK, "--fault", "slow"], "slow-node"),
        ([STACK, "--set", "x"], "KEY=VALUE"),
    ],
)
def test_bad_arguments_are_refused_before_anything_starts(arguments, message):
    result = gpuyard("rehearse", *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_command_cannot_see_the_users_credentials_and_its_status_is_returned():
    real = {
        "AWS_PROFILE": "prod",
        "AWS_ACCESS_KEY_ID": "AKIAREAL",
        "AWS_ENDPOINT_URL_EC2": "x",
        "PULUMI_ACCESS_TOKEN": "pul-real",
    }
    script = "env; pulumi stack --show-name; gpuyard doctor; exit 7"
    done = gpuyard_process("rehearse", STACK, "--", "sh", "-c", script, env=os.environ | real)
    assert done.returncode == 7
    assert not any(f"{name}={value}" in done.stdout for name, value in real.items())
    assert f"\n{STACK}\n" in done.stdout
    assert "ok       on-demand vCPU quota: 384 on-demand P vCPUs" in done.stdout
    assert all(
        line.split("=")[1].startswith("http://127.0.0.1:")
        for line in done.stdout.splitlines()
        if line.startswith(("AWS_ENDPOINT_URL=", "HTTPS_PROXY="))
    )


def test_ctrl_c_stops_every_server_and_removes_every_file(tmp_path):
    command = [sys.executable, "-m", "gpuyard", "rehearse", STACK]
    with subprocess.Popen(
        command, cwd=ROOT, env=os.environ | {"TMPDIR": str(tmp_path)}, stderr=subprocess.PIPE, text=True
    ) as process:
        assert any(line.startswith("preview") for line in process.stderr)
        assert len(processes_under(tmp_path)) >= 4
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("Interrupted.\n", 130)
    assert (processes_under(tmp_path), list(tmp_path.iterdir())) == ([], [])
