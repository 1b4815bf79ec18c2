"""What `gpuyard submit` builds, and its command under real torchrun on CPU."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec

import pytest
import yaml

from gpuyard.errors import InputError
from gpuyard.fabric.job_settings import JobSettings
from gpuyard.kube.client import Kube
from gpuyard.kube.kubeconfig import kubectls_files, load_kubeconfig
from gpuyard.stacks.eks.fabric import EFA
from gpuyard.support.processes import free_ports, server
from gpuyard.training.job_pool import JobPool
from gpuyard.validation.model.spec import GateSpec
from tests.support import gpuyard, passed_health, write_files

# torchrun would listen on every address, so the first node is handed a store that listens on loopback.
TORCHRUN = f"""#!{sys.executable}
import os, socket, torch.distributed.run
if os.environ["PET_NODE_RANK"] == "0":
    place = os.environ["PET_MASTER_ADDR"], int(os.environ["PET_MASTER_PORT"])
    listening = socket.create_server(place).detach()
    store = torch.distributed.TCPStore(*place, is_master=True, multi_tenant=True, master_listen_fd=listening)
torch.distributed.run.main()
"""
# A rank that lets Python shut down beside gloo's threads aborts now and then, so each leaves at once.
SUM = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
dist.barrier()
os.write(1, f"sum {total.item()}\\n".encode())
os._exit(0)
"""
# The supervisor listens one port above torchrun, and on 127.0.0.1 any outgoing connection may hold that port.
FIRST_NODE = "127.0.0.77"


@pytest.fixture
def submit(monkeypatch):
    def dry_run(*words, **changes):
        shape = {"pool": "gpu", "selector": {"a": "b"}, "nodes": 2, "gpus_per_node": 8, "devices_per_node": 8}
        pool = JobPool(GateSpec(**shape | changes, fabric=EFA), JobSettings(), "default", lambda: None)
        monkeypatch.setattr("gpuyard.cli.submit.connect_as_kubectl", lambda *_: None)
        monkeypatch.setattr(JobPool, "in_cluster", lambda *_: pool)
        monkeypatch.setattr("gpuyard.training.job_pool.read_health", passed_health)
        return gpuyard("submit", "--image=x", "--dry-run", *words)

    return dry_run


def job_and_container(done):
    *_, job = yaml.safe_load_all(done.stdout)
    return job["spec"], job["spec"]["template"]["spec"]["containers"][0]


def test_a_shell_gets_a_terminal_a_time_limit_and_no_fabric(submit):
    job, container = job_and_container(submit("--gpus=1", "--", "bash"))
    assert (container["command"], container["tty"], job["activeDeadlineSeconds"]) == (["bash"], True, 4 * 3600)
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "1"}


@pytest.mark.parametrize(("restarts", "code"), [(1, 86), (2, 0)])
def test_one_node_counts_its_crashes_without_python(submit, tmp_path, restarts, code):
    third_time_lucky = 'echo >> tries; [ "$(wc -l < tries)" = 3 ]'
    _, container = job_and_container(submit(f"--restarts={restarts}", "--", "sh", "-c", third_time_lucky))
    done = subprocess.run([word.replace("$$", "$") for word in container["command"]], cwd=tmp_path)
    assert (done.returncode, len((tmp_path / "tries").read_text())) == (code, restarts + 1)


def test_a_team_gets_no_more_than_its_guarantee_and_what_it_may_borrow():
    spec = GateSpec(pool="gpu", selector={}, nodes=4, gpus_per_node=8, devices_per_node=8, fabric=EFA)
    settings = JobSettings(teams={"ml": {"groups": [], "pool": "gpu", "nodes": 2, "borrow": 1}})
    pool = JobPool(spec, settings, "ml", lambda: Kube("", patient=False))
    assert pool.target(3, print).queue == "default"
    with pytest.raises(InputError, match="3 nodes of pool gpu at most"):
        pool.target(4, print)


def test_accelerate_is_told_its_place_and_the_users_words_stay_text(submit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = ["--", "accelerate", "launch", "x.py", "$(HOME)"]
    planned = gpuyard("plan", "--model=8b", "--nodes=2", "--sequence=8k", "--emit=job", "--restarts=0", *words)
    for done in (submit("--nodes=2", *words), planned):
        command = job_and_container(done)[1]["command"][5:]
        assert command[:4] == ["accelerate", "launch", "--num_machines=2", "--num_processes=16"]
        assert ("--machine_rank=$(PET_NODE_RANK)" in command, command[-2:]) == (True, ["x.py", "$$(HOME)"])


@pytest.mark.parametrize(
    ("flags", "changes", "said"),
    [
        ([], {"runs_slurm": True}, "Use sbatch"),
        (["--nodes=3"], {}, "has 2 nodes"),
        (["--gpus=9"], {}, "up to 8"),
        (["--priority=high"], {}, "no priorities"),
        (["--name=My Job"], {}, "lower-case"),
    ],
)
def test_a_job_that_could_never_start_is_refused(submit, flags, changes, said):
    done = submit(*flags, "--", "true", **changes)
    assert (done.exit_code, done.stdout, said in done.stderr) == (2, "", True)


def test_several_kubeconfigs_merge_as_in_kubectl(tmp_path, monkeypatch):
    def named(kind, name, **fields):
        return [{"name": name, kind: fields}]

    first = {"current-context": "lab", "users": named("user", "me", tokenFile="token")}
    second = {
        "current-context": "other",
        "contexts": named("context", "lab", cluster="lab", user="me"),
        "clusters": named("cluster", "lab", server="https://127.0.0.1:1"),
        "users": named("user", "me", token="loses"),
    }
    write_files(tmp_path, {"a/config.yaml": first, "empty": "", "b.yaml": second})
    monkeypatch.setenv(
        "KUBECONFIG", os.pathsep.join(f"{tmp_path}/{name}" for name in ("absent", "a/config.yaml", "empty", "b.yaml"))
    )
    assert json.loads(load_kubeconfig(kubectls_files()))["users"] == named(
        "user", "me", tokenFile=f"{tmp_path}/a/token"
    )


@pytest.mark.bench
@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch, which .ci/run installs")
def test_a_command_in_a_shell_runs_on_two_nodes_under_real_torchrun(submit, tmp_path):
    write_files(tmp_path, {"torchrun": TORCHRUN, "sum.py": SUM})
    (tmp_path / "torchrun").chmod(0o755)
    _, container = job_and_container(submit("--nodes=2", "--", "sh", "-c", "torchrun sum.py; exit $?", gpus_per_node=2))
    variables = {entry["name"]: entry["value"] for entry in container["env"] if "value" in entry}
    variables |= {"PET_MASTER_ADDR": FIRST_NODE, "PET_MASTER_PORT": str(free_ports(1)[0]), "GLOO_SOCKET_IFNAME": "lo"}
    variables["PATH"] = f"{tmp_path}:{os.defpath}"
    words = [sys.executable, *(word.replace("$$", "$") for word in container["command"][1:])]
    logs = {rank: tmp_path / f"log-{rank}" for rank in "01"}
    with ExitStack() as running:
        pods = [
            running.enter_context(server(words, log, variables | {"PET_NODE_RANK": rank})) for rank, log in logs.items()
        ]
        codes = [pod.wait(300) for pod in pods]
    said = [log.read_text() for log in logs.values()]
    assert (codes, [text.count("sum 10") for text in said]) == ([0, 0], [2, 2]), "\n".join(said)
