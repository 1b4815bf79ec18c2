"""The emitted command, in real processes that stand for pods, with a stand-in for torchrun."""

import json
import os
import signal
import subprocess
import sys
from contextlib import chdir, suppress

import psutil
import pytest

from gpuyard.support.processes import free_ports
from gpuyard.training.supervisor import GAVE_UP, Referee
from tests.support import gpuyard
from tests.validation.pools import eventually

# It ends with the code that the test leaves for it.
TORCHRUN = """#!/bin/sh
echo "started $*"
until [ -s "code-$PET_NODE_RANK" ]; do sleep 0.05; done
code=$(cat "code-$PET_NODE_RANK"); rm "code-$PET_NODE_RANK"; exit "$code"
"""
PACE = "_BEAT, _SILENCE = 1.0, 60.0"


class Job:
    def __init__(self, folder):
        self.folder, self.pods, self.port = folder, {}, free_ports(1)[0] - 1
        (folder / "torchrun").write_text(TORCHRUN)
        (folder / "torchrun").chmod(0o755)
        flags = ["--model=8b", "--nodes=2", "--sequence=8k", "--emit=job", "--restarts=1", "--format=json"]
        with chdir(folder):
            job = json.loads(gpuyard("plan", *flags, "--", "train.py", "a b").stdout)["items"][-1]
        _, *words = job["spec"]["template"]["spec"]["containers"][0]["command"]
        assert any(PACE in word for word in words)
        self.command = [sys.executable, *(word.replace(PACE, "_BEAT, _SILENCE = 0.1, 5.0") for word in words)]

    def start(self, rank):
        place = {"NNODES": 2, "NODE_RANK": rank, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self.port}
        env = {f"PET_{key}": str(value) for key, value in place.items()} | {"PATH": f"{self.folder}:{os.defpath}"}
        with (self.folder / f"log-{rank}").open("w") as log:
            self.pods[rank] = subprocess.Popen(
                self.command, cwd=self.folder, env=env, stdout=log, stderr=log, start_new_session=True
            )

    def log(self, rank):
        return (self.folder / f"log-{rank}").read_text()

    def await_starts(self, *counts):
        eventually(lambda: tuple(self.log(rank).count("started -- train.py a b") for rank in (0, 1)) == counts)

    def end_torchrun(self, rank, code):
        (self.folder / f"code-{rank}").write_text(str(code))

    def unplug(self, rank):
        with suppress(psutil.NoSuchProcess):
            pod = psutil.Process(self.pods[rank].pid)
            for process in [pod, *pod.children()]:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        self.pods[rank].wait()

    def exit_codes(self):
        return [pod.wait(60) for pod in self.pods.values()]


@pytest.fixture
def job(tmp_path):
    made = Job(tmp_path)
    made.start(0)
    made.start(1)
    try:
        made.await_starts(1, 1)
        yield made
    finally:
        for rank in made.pods:
            made.unplug(rank)


def test_crashes_restart_every_node_until_the_budget_is_spent(job):
    job.end_torchrun(1, 1)
    job.await_starts(2, 2)
    job.end_torchrun(0, 1)
    assert job.exit_codes() == [GAVE_UP, GAVE_UP]
    assert "first seen on node 0. No restart is left." in job.log(1)


@pytest.mark.parametrize(("lost", "survivor"), [(0, 1), (1, 0)])
@pytest.mark.bench
def test_a_lost_node_and_the_crash_that_it_causes_are_free(job, lost, survivor):
    job.end_torchrun(1, 1)
    job.await_starts(2, 2)
    job.unplug(lost)
    job.end_torchrun(survivor, 1)
    eventually(lambda: "uses no restart" in job.log(survivor))
    assert job.log(survivor).count("started") == 2
    job.start(lost)
    job.await_starts(*(1 if rank == lost else 3 for rank in (0, 1)))
    assert "1 of 1 restarts used" in job.log(lost)
    for rank in (0, 1):
        job.end_torchrun(rank, 0)
    assert job.exit_codes() == [0, 0]


def test_ranks_that_hang_on_an_evicted_peer_are_stopped_and_started_again(job):
    job.pods[1].terminate()
    assert job.pods[1].wait(60) == 143
    job.start(1)
    job.await_starts(2, 1)
    assert "0 of 1 restarts used" in job.log(1)


def test_nothing_starts_until_every_node_is_there_and_one_finished_node_is_not_the_end():
    referee, idle = Referee(2, 0), {"pod": "a", "run": None, "code": None, "crashes": 0}
    assert referee.hear({**idle, "rank": 1}, 0)["run"] is None
    assert referee.hear({**idle, "rank": 0}, 30)["run"] is None
    run = referee.hear({**idle, "rank": 1}, 31)["run"]
    assert run
    assert referee.hear({**idle, "rank": 0, "run": run, "code": 0}, 32)["exit"] is None
    assert referee.hear({**idle, "rank": 1, "run": run, "code": 0}, 33)["exit"] == 0


def test_the_referee_of_a_large_job_judges_a_few_times_in_a_beat_and_still_starts_it():
    referee, looks = Referee(4096, 0), []
    referee._reports = type("Counted", (dict,), {"items": lambda self: looks.append(1) or dict.items(self)})()
    for rank in range(4096):
        order = referee.hear({"pod": "a", "run": None, "code": None, "crashes": 0, "rank": rank}, 0)
    assert order["run"]
    assert len(looks) <= 32
