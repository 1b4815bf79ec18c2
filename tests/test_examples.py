import json
import os
import shutil
import subprocess
import sys

import pytest

from gpuyard.rehearsal.supplied import supply
from gpuyard.rehearsal.tools import tools_folder
from tests.support import LINTERS, ROOT, gpuyard_process, up

pytestmark = pytest.mark.bench


def test_the_workflows_pass_actionlint():
    tools = tools_folder(packages=LINTERS)
    workflows = [*ROOT.glob("examples/workflows/*.yml"), *ROOT.glob(".github/workflows/*.yml")]
    done = subprocess.run(
        [tools / "actionlint", f"-shellcheck={tools}/shellcheck", *workflows], capture_output=True, text=True
    )
    assert (len(workflows), done.returncode) == (3, 0), done.stdout


def test_the_neocloud_installs_passes_the_contract_and_rehearses(tmp_path):
    source = shutil.copytree(ROOT / "examples/neocloud", tmp_path / "source")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--target", tmp_path / "site", source], check=True
    )
    shutil.rmtree(source / "gpuyard_neocloud")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), str(ROOT)])}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=source, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout

    script = "gpuyard doctor --format json; pulumi up --yes --skip-preview >&2; gpuyard status --format json"
    arguments = ["rehearse", "neocloud", "--fault", "slow-node=1", "--", "sh", "-c", script]
    done = gpuyard_process(*arguments, cwd=source, env=environment)
    doctor, end = json.JSONDecoder().raw_decode(done.stdout)
    assert (doctor["findings"][-1]["check"], doctor["cost_per_hour"]) == ("node limit", 160)
    assert json.loads(done.stdout[end:])["suspects"] == ["gpu-1"], done.stderr


def test_a_workload_of_ones_own_waits_for_a_pass_and_a_failure_still_saves_the_outputs(start_bench):
    bench = start_bench(stack="example", project=ROOT / "examples/own-workload", faults=["tcp-fallback"])

    def jobs():
        return bench.kubelet.kube.items("/apis/batch/v1/namespaces/default/jobs")

    assert up(bench, ok=False).stop == "gate"
    outputs = bench.outputs()
    assert (outputs["validation"]["status"], jobs()) == ("failed", [])
    assert outputs["cluster"]["oidc_issuer"].startswith("https://")
    bench.account.fleet.terminate(outputs["validation"]["suspect_details"][0]["instance_id"])
    up(bench)
    assert jobs()[0]["spec"]["template"]["spec"]["containers"][0]["command"] == ["echo", bench.outputs()["results"]]


def test_the_pool_and_the_gate_work_alone(start_bench):
    bench = start_bench(stack="example", project=ROOT / "examples/pool-and-gate")
    theirs = {
        "aws:region": "us-east-2",
        "gpuyard:cluster": {"name": "shared"},
        "gpuyard:network": {"subnetIds": ["subnet-0123456789abcdef0"]},
        "gpuyard:iam": {"roles": {"node": "nodes"}},
        "gpuyard:recipe": {
            "service": "eks",
            "overrides": {name: {"enabled": False} for name in ("gpu-operator", "aws-efa")},
        },
    }
    bench.configure(supply(bench.rig, bench.stand_ins, theirs))
    up = bench.pulumi("up")
    assert up.ok, up.output
    assert bench.outputs()["validation"]["status"] == "passed"
