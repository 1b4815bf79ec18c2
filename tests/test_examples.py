import os
import shutil
import subprocess
import sys

import pytest

from gpuyard.rehearsal.supplied import supply
from gpuyard.rehearsal.tools import tools_folder
from tests.support import LINTERS, ROOT

pytestmark = pytest.mark.bench


def test_the_workflows_pass_actionlint():
    tools = tools_folder(packages=LINTERS)
    workflows = [*ROOT.glob("examples/workflows/*.yml"), *ROOT.glob(".github/workflows/*.yml")]
    done = subprocess.run(
        [tools / "actionlint", f"-shellcheck={tools}/shellcheck", *workflows], capture_output=True, text=True
    )
    assert (len(workflows), done.returncode) == (3, 0), done.stdout


def test_the_neocloud_installs_and_passes_the_contract(tmp_path):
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
    supply(bench, theirs)
    up = bench.pulumi("up")
    assert up.ok, up.output
    assert bench.outputs()["validation"]["status"] == "passed"
