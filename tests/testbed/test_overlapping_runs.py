"""Runs of `gpuyard testbed` that meet each other, or a full reservation, on the real engine."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from gpuyard.processes import kill_tree
from gpuyard.project import Project
from gpuyard.rehearsal.aws.store import Resource
from gpuyard.rehearsal.tools import tools_folder
from gpuyard.testbed.hold import Hold
from gpuyard.testbed.lifecycle import Testbed
from gpuyard.testbed.workspace import private_workspace
from tests.testbed.test_lifecycle import UP, command, gpus

pytestmark = pytest.mark.bench

RESERVATION = "cr-000000000000000d1"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@contextmanager
def running(bench, *arguments):
    with bench.start(["gpuyard", "testbed", *arguments], **PIPES) as process:
        yield process


def read_until(process, text):
    seen = []
    for line in process.stderr:
        if text in line:
            return
        seen.append(line)
        if "COMMAND BEGAN" in line:  # It would now wait for ever.
            break
    pytest.fail("".join(seen[-40:]))


def stacks(bench):
    return sorted(path.stem for path in bench.folder.glob("state/**/stacks/**/*.json"))


def stack_files(bench):
    return {path.name: path.read_bytes() for path in bench.project.stack_folder.glob("Pulumi.*")}


def pause_before_the_first_update(bench):
    """That is between writing the config and reading it. Returns the call that lets it go on."""
    script, gate = bench.folder / "bin/pulumi", bench.folder / "gate"
    os.mkfifo(gate)
    pause = f'echo " $* " | grep -q " up " && mkdir {gate}.used 2>/dev/null && echo PAUSED && cat {gate}'
    script.write_text(script.read_text().replace("\n", f"\n{pause}\n", 1))
    return lambda: gate.write_text("\n")


def test_a_second_run_is_locked_out_from_the_first_ones_config_to_its_teardown(start_bench):
    bench = start_bench()
    store, files, go_on = bench.account.store, stack_files(bench), pause_before_the_first_update(bench)
    with running(bench, *UP, "--", "sh", "-c", "echo COMMAND BEGAN; read line") as first:
        read_until(first, "PAUSED")
        assert command(bench, *UP, "--set", "pools.gpu.nodes=3", status=1)["outcome"] == "locked"
        assert command(bench, "extend", "--id", "pr-1", "--by", "1h", status=1)["outcome"] == "locked"
        go_on()

        read_until(first, "COMMAND BEGAN")
        (pool,), nodes = store.find("NodeGroup", nodeGroupName="gpu"), gpus(bench)
        assert (len(nodes), pool.inputs["tags"]["gpuyard:testbed"], len(store.find("Schedule"))) == (2, "pr-1", 1)
        assert bench.run("pulumi", "stack", "--show-name").stdout.strip() == "eks-b200-training"
        assert [row["id"] for row in command(bench, "list", "--format", "json")["testbeds"]] == ["pr-1"]

        ours, bench.project = bench.project, Project(shutil.copytree(bench.project.root, bench.folder / "b", True))
        second = command(bench, *UP, "--", "true", status=1)
        assert (second["outcome"], "teardown" in second) == ("locked", False)
        assert "has been running its command" in second["summary"]
        assert command(bench, "extend", "--id", "pr-1", "--by", "1h")["expires_at"] > second["expires_at"]
        assert gpus(bench) == nodes
        bench.project = ours

        result = json.loads(first.communicate("\n")[0])
    assert (first.returncode, result["teardown"]["ok"], store.resources) == (0, True, {})
    assert (stack_files(bench), stacks(bench)) == (files, ["eks-b200-training"])
    assert list(bench.project.root.glob(".gpuyard/runs/*")) == []


def test_a_full_reservation_builds_nothing_until_it_has_room_and_a_killed_run_is_cleared(start_bench, monkeypatch):
    bench = start_bench(f"gpuyard:pools.gpu.reservation={RESERVATION}")
    store, fleet, made = bench.account.store, bench.account.fleet, []
    ours, theirs = fleet.in_reservation, [3]
    monkeypatch.setattr(fleet, "in_reservation", lambda id: ours(id) + theirs[0])
    bench.account.observers.append(lambda _, item: made.append(item))
    refused = command(bench, *UP, "--wait", "1s", "--", "true", status=1)
    assert (refused["outcome"], made, stacks(bench)) == ("no-capacity", [], ["eks-b200-training"])
    assert f"{RESERVATION} has 1 of its 4 slots free for this testbed, which needs 2" in refused["summary"]

    with running(bench, *UP, "--wait", "1h") as waiting:
        read_until(waiting, "Waiting for slots")
        assert made == []
        freed, theirs[0] = datetime.now(UTC).replace(microsecond=0), 2
        result = json.loads(waiting.communicate()[0])
    assert (result["outcome"], len(gpus(bench))) == ("ready", 2)
    assert datetime.fromisoformat(result["expires_at"]) >= freed + timedelta(hours=4), "waiting uses up no TTL"

    # The reservation is now full, and half of it is this testbed's.
    assert command(bench, *UP[:3], "pr-2", status=1)["outcome"] == "no-capacity"
    assert "has 2 of its 4" in command(bench, *UP, "--set", "pools.gpu.nodes=3", status=1)["summary"]
    with running(bench, *UP, "--", "sh", "-c", "echo COMMAND BEGAN; read line") as killed:
        read_until(killed, "COMMAND BEGAN")
        kill_tree(killed.pid)
    assert command(bench, *UP, status=1)["outcome"] == "locked"

    (vpc,), subnet = store.find("Vpc"), store.find("Subnet")[0]
    added = {"vpcId": vpc.id, "tags": {"GuardDutyManaged": "true"}}
    group, endpoint = "sg-0000000000000000d", "vpce-1"
    store.resources |= {
        group: Resource("SecurityGroup", group, added),
        endpoint: Resource("VpcEndpoint", endpoint, {**added, "subnetIds": [subnet.id], "securityGroupIds": [group]}),
    }
    down = command(bench, "down", "--id", "pr-1")
    assert {f"security group {group}", f"vpc endpoint {endpoint}"} <= set(down["swept"])
    assert (store.resources, stacks(bench)) == ({}, ["eks-b200-training"])


def test_a_run_that_lost_its_hold_leaves_the_next_ones_alone_on_a_relative_backend(tmp_path, monkeypatch):
    (tmp_path / "state").mkdir()
    (tmp_path / "Pulumi.yaml").write_text("name: lab\nruntime: python\nbackend: {url: 'file://./state'}\n")
    monkeypatch.setenv("PATH", str(tools_folder()), prepend=":")
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PULUMI_SKIP_UPDATE_CHECK", "true")
    bed = Testbed(Project(tmp_path), "a", print)
    with private_workspace(Project(tmp_path)) as workspace:
        later = Hold(workspace, "lab", "a")
        with bed.one_run():
            assert (bed.begin_command(), later.take("updating")) == (True, False)
            later.seize("updating")
            assert "was not torn down" in bed.down("us-east-2", "gpuyard", force=False).errors[0]
        assert later.is_ours()
        assert list(tmp_path.glob("state/**/gpuyard-hold-a.json"))
        later.release()
        assert later.holder() is None
