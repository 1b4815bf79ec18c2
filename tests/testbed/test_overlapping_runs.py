"""Runs of `gpuyard testbed` that meet each other, on the real engine."""

import json
import os
import shutil

import pytest

from gpuyard.project.files import Project
from gpuyard.rehearsal.tools import tools_folder
from gpuyard.testbed.lifecycle import Testbed
from gpuyard.testbed.lock import RunLock
from gpuyard.testbed.workspace import private_workspace
from tests.testbed.runs import UP, assert_torn_down, command, gpus, read_until, running, stacks

pytestmark = pytest.mark.bench


def stack_files(bench):
    return {path.name: path.read_bytes() for path in bench.project.stack_folder.glob("Pulumi.*")}


def pause_before_the_first_update(bench):
    """That is between writing the config and reading it. Returns the call that lets it go on."""
    script, gate = bench.folder / "bin/pulumi", bench.folder / "gate"
    os.mkfifo(gate)
    pause = f'echo " $* " | grep -q " up " && mkdir {gate}.used 2>/dev/null && echo PAUSED && cat {gate}'
    script.write_text(script.read_text().replace("\n", f"\n{pause}\n", 1))
    return lambda: gate.write_text("\n")


@pytest.mark.long
def test_a_second_run_is_locked_out_from_the_first_ones_config_to_its_teardown(start_bench):
    bench = start_bench()
    store, files, go_on = bench.account.store, stack_files(bench), pause_before_the_first_update(bench)
    script = 'grep -q get-token "$KUBECONFIG" && echo COMMAND BEGAN && read line'
    with running(bench, *UP, "--junit", "gate.xml", "--", "sh", "-c", script) as first:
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
        down = ("gpuyard", "testbed", "down", "--id", "pr-1", "--owner", "b")
        assert "not to b" in bench.run("env", "PULUMI_CONFIG_PASSPHRASE=another", *down).stderr
        second = command(bench, *UP, "--", "true", status=1)
        assert (second["outcome"], "teardown" in second) == ("locked", False)
        assert "has been running its command" in second["summary"]
        assert command(bench, "extend", "--id", "pr-1", "--by", "1h")["expires_at"] > second["expires_at"]
        assert gpus(bench) == nodes
        bench.project = ours

        result = json.loads(first.communicate("\n")[0])
    assert (first.returncode, result["outcome"], result["command_status"]) == (0, "ready", 0)
    assert_torn_down(bench, result, failed=False, logs=2)
    assert (stack_files(bench), stacks(bench)) == (files, ["eks-b200-training"])
    assert list(bench.project.root.glob(".gpuyard/runs/*")) == []


def test_a_run_that_lost_its_hold_leaves_the_next_ones_alone_on_a_relative_backend(tmp_path, monkeypatch):
    (tmp_path / "state").mkdir()
    (tmp_path / "Pulumi.yaml").write_text("name: lab\nruntime: python\nbackend: {url: 'file://./state'}\n")
    monkeypatch.setenv("PATH", str(tools_folder()), prepend=":")
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PULUMI_SKIP_UPDATE_CHECK", "true")
    bed = Testbed(Project(tmp_path), "a", print)
    with private_workspace(Project(tmp_path)) as workspace:
        later = RunLock(workspace, "lab", "a")
        with bed.one_run():
            assert (bed.begin_command(), later.take("updating")) == (True, False)
            later.seize("updating")
            assert "was not torn down" in bed.down("us-east-2", "gpuyard", force=False).errors[0]
        assert later.is_ours()
        assert list(tmp_path.glob("state/**/gpuyard-hold-a.json"))
        later.release()
        assert later.signed() is None
