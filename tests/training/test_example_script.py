"""examples/train under real torchrun, on CPU, with the variables and the command of an emitted Job."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import time
from array import array
from contextlib import contextmanager, suppress
from importlib.util import find_spec

import psutil
import pytest
import yaml

from gpuyard.training.kubernetes import DEFAULT_IMAGE
from gpuyard.training.models import MODELS, find_model
from tests.support import ROOT, gpuyard

EXAMPLE = ROOT / "examples/train"
TINY = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 64}
TINY |= {"num_attention_heads": 2, "num_key_value_heads": 1}
PLAN = ["plan", "--model=config.json", "--nodes=1", "--sequence=16", "--global-batch=16", "--tokens=1500"]
PLAN += ["--precision=bf16", "--eager", "--eager-loss"]
HYBRID = ["--shard=4", "--local-batch=1", "--checkpointing=selective-op"]
SCRIPT = [str(EXAMPLE / "train.py"), "--model=config.json", "--data=tokens.bin", "--cpu"]
SCRIPT += ["--save-every=2", "--warmup=4", "--learning-rate=0.01"]
# torchrun's own entry point. Its eight ranks are forked after the imports, which take seconds each time.
# It would listen on every address, so it is handed a store that listens on loopback.
TORCHRUN = """
import os, socket
import torch._dynamo, torch.distributed.checkpoint.state_dict, torch.distributed.fsdp, torch.distributed.run
server = socket.create_server(("127.0.0.1", 0))
host, port = server.getsockname()
store = torch.distributed.TCPStore(host, port, is_master=True, multi_tenant=True, master_listen_fd=server.detach())
os.environ.update(PET_MASTER_ADDR=host, PET_MASTER_PORT=str(port), PET_START_METHOD="fork", PET_RUN_PATH="1")
torch.distributed.run.main()
"""


@pytest.fixture(autouse=True)
def model_and_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(TINY))
    (tmp_path / "tokens.bin").write_bytes(array("i", [n * n // 7 % 61 for n in range(2000)]))
    for name in [name for name in os.environ if name.startswith("GPUYARD_")]:
        monkeypatch.delenv(name)


def emitted(*flags):
    done = gpuyard(*PLAN, *flags, "--emit=job", "--", *SCRIPT)
    (job,) = [item for item in yaml.safe_load_all(done.stdout) if item["kind"] == "Job"]
    (container,) = job["spec"]["template"]["spec"]["containers"]
    return container["command"], {entry["name"]: entry["value"] for entry in container["env"] if "value" in entry}


@contextmanager
def torchrun(folder, *flags):
    (program, *words), variables = emitted(*flags, f"--env=GPUYARD_CHECKPOINT_DIR={folder}")
    assert program == "torchrun"
    here = {"PET_NODE_RANK": "0", "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(EXAMPLE), "OMP_NUM_THREADS": "1"}
    env = os.environ | variables | {"GPUYARD_MEMORY_GIB": "1.5"} | here
    command = [sys.executable, "-c", TORCHRUN, *words]
    with psutil.Popen(command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for own in [*process.children(), process]:
                    own.kill()


def train(folder, *flags):
    with torchrun(folder, *flags) as process:
        log, _ = process.communicate(timeout=600)
    assert process.returncode == 0, log
    return log


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def losses(log):
    return {int(step): float(loss) for step, loss in re.findall(r"^step (\d+): loss ([\d.]+)", log, re.MULTILINE)}


@pytest.mark.bench
@pytest.mark.long
@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch, which .ci/run installs")
def test_a_run_killed_while_it_saves_resumes_to_the_loss_of_an_unbroken_one(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    log = train(whole, *HYBRID)
    unbroken = losses(log)
    assert list(unbroken) == [1, 2, 3, 4, 5, 6]
    assert unbroken[6] < unbroken[1] - 0.1
    assert f"{find_model('config.json').parameters} parameters" in log
    assert re.search(r"step 6: .* [1-9]\d* tokens/s, peak [\d.]+ GiB \(plan: [\d.]+ GiB\)", log)
    assert names(whole) == ["step-4", "step-6"]

    # A pipe in place of one rank's file holds the save open, so the kill always lands inside it.
    half = broken / "step-4.partial"
    half.mkdir(parents=True)
    os.mkfifo(half / "__3_0.distcp")
    with torchrun(broken, *HYBRID) as process:
        deadline = time.monotonic() + 600
        while len(names(half)) < 2 and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
        assert process.poll() is None, process.stdout.read()
        process.children()[-1].kill()
        log, _ = process.communicate(timeout=600)
    assert process.returncode != 0
    assert losses(log) == {step: unbroken[step] for step in (1, 2, 3, 4)}
    assert names(broken) == ["step-2", "step-4.partial"]
    (half / "__3_0.distcp").unlink()
    (half / "__3_0.distcp").write_text("cut short")
    other = shutil.copytree(broken, tmp_path / "other")

    rest = {step: unbroken[step] for step in (3, 4, 5, 6)}
    assert losses(train(broken, *HYBRID)) == rest
    assert names(broken) == ["step-4", "step-6"]
    # With no replicas, accumulation or recomputation, only rounding may differ.
    assert losses(train(other, "--local-batch=2", "--checkpointing=none")) == pytest.approx(rest, abs=0.003)


FAR_POSITIONS = """
import json, types, torch, llama, sharding
torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
plan = types.SimpleNamespace(precision="bf16", replicas=1, shard=1, checkpointing="none", eager=True)
model = sharding.build(json.load(open("config.json")), plan, torch.device("cpu"))
seen, llama.rotate = set(), lambda x, angles: seen.update(angles[:, 0].tolist()) or x
model(torch.zeros(1, 1024, dtype=torch.long))
print(len(seen))
"""


@pytest.mark.bench
@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch, which .ci/run installs")
def test_mixed_precision_keeps_far_positions_apart():
    env = os.environ | {"PYTHONPATH": str(EXAMPLE), "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([sys.executable, "-c", FAR_POSITIONS], env=env, capture_output=True, text=True)
    assert done.stdout.split()[-1:] == ["1024"], done.stdout + done.stderr


def read_plan(monkeypatch, *flags, **changed):
    for name, value in (emitted(*flags)[1] | {"GPUYARD_CHECKPOINT_DIR": "/shared/run"} | changed).items():
        monkeypatch.setenv(name, value)
    return runpy.run_path(str(EXAMPLE / "plan.py"))["read_plan"](8)


def test_every_emitted_variable_is_read_and_a_services_are_not(monkeypatch):
    others = {"GPUYARD_X_SERVICE_HOST": "x", "GPUYARD_X_PORT_80_TCP": "x", "GPUYARD_CHECKPOINTS": "s3://lab/run"}
    plan = read_plan(monkeypatch, *HYBRID, **others)
    assert (plan.replicas, plan.shard, plan.accumulation, plan.steps) == (2, 4, 2, 6)
    assert (plan.checkpointing, str(plan.checkpoint_dir)) == ("selective-op", "/shared/run")


@pytest.mark.parametrize(
    ("flags", "changed", "named"),
    [
        (["--cp=2"], {}, "GPUYARD_CP=2"),
        (["--precision=mxfp8"], {}, "GPUYARD_PRECISION=mxfp8"),
        (["--nodes=2"], {}, "GPUYARD_SHARD=8"),
        ([], {"GPUYARD_TP": "2"}, "GPUYARD_TP=2"),
        ([], {"GPUYARD_PIPELINE": "2"}, "GPUYARD_PIPELINE=2"),
        ([], {"GPUYARD_GLOBAL_BATCH": "17"}, "GPUYARD_GLOBAL_BATCH=17"),
        ([], {"GPUYARD_STEPS": "1e3"}, "GPUYARD_STEPS=1e3"),
        ([], {"GPUYARD_CHECKPOINT_DIR": "", "GPUYARD_CHECKPOINTS": "s3://lab/a"}, "GPUYARD_CHECKPOINTS=s3://lab/a"),
        ([], {"GPUYARD_CHECKPOINT_DIR": ""}, "GPUYARD_CHECKPOINT_DIR"),
        (
            [],
            {"GPUYARD_CHECKPOINT_DIR": "", "GPUYARD_CHECKPOINTS": "/opt/ml/checkpoints", "LOCAL_WORLD_SIZE": "4"},
            "GPUYARD_CHECKPOINTS=/opt/ml/checkpoints",
        ),
    ],
)
def test_what_cannot_be_applied_is_named(monkeypatch, flags, changed, named):
    with pytest.raises(SystemExit, match=f"^{named}"):
        read_plan(monkeypatch, *flags, **changed)


def test_the_image_and_the_model_are_those_that_the_planner_assumes():
    assert f"FROM {DEFAULT_IMAGE}\n" in (EXAMPLE / "Dockerfile").read_text()
    assert find_model(str(EXAMPLE / "llama3-8b.json")).parameters == MODELS["llama3-8b"].parameters
