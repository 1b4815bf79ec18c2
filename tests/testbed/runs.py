"""Run `gpuyard testbed` on a bench."""

import json
import subprocess

import pytest

UP = ("up", "eks-b200-training", "--id", "pr-1", "--ttl", "4h")


def command(bench, *arguments, status=0):
    done = bench.run("gpuyard", "testbed", *arguments)
    assert done.returncode == status, done.stderr[-3000:]
    assert "Traceback" not in done.stderr
    return json.loads(done.stdout)


def running(bench, *arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return bench.start(["gpuyard", "testbed", *arguments], **pipes)


def read_until(process, text):
    seen = []
    for line in process.stderr:
        if text in line:
            return
        seen.append(line)
        if "COMMAND BEGAN" in line:  # It would now wait for ever.
            break
    pytest.fail("".join(seen[-40:]))


def gpus(bench):
    return [machine.name for machine in bench.account.fleet.gpu_machines]


def stacks(bench):
    return sorted(path.stem for path in bench.folder.glob("state/**/stacks/**/*.json"))


def assert_torn_down(bench, result, *, failed, logs):
    """After `up --junit gate.xml -- COMMAND`."""
    assert bench.run("pulumi", "stack", "--show-name").stdout.strip() == "eks-b200-training"
    assert (result["teardown"]["ok"], bench.account.store.resources) == (True, {})
    assert ("<failure" in (bench.project.root / "gate.xml").read_text()) == failed
    assert len(list(bench.project.root.glob(".gpuyard/logs/testbed-pr-1/*.log"))) == logs
