"""The Job's own command, under real sshd and Open MPI, in two network namespaces.

Only all_reduce_perf and nvidia-smi are replaced.
"""

import os
import secrets
import shutil
import subprocess
import time

import pytest

from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.cluster.nccl import nccl_tests_log
from gpuyard.rehearsal.cluster.pod_output import gpu_report
from gpuyard.stacks.eks.fabric import EFA
from gpuyard.validation.model.findings import conclude
from gpuyard.validation.model.spec import GateSpec, Threshold
from gpuyard.validation.stages.all_reduce import judge_all_reduce
from gpuyard.validation.stages.context import Inspection
from gpuyard.validation.stages.node_health import judge_nodes
from gpuyard.validation.stages.node_speed import compare_nodes
from gpuyard.validation.test_pods.jobs import GroupResult, PodResult
from gpuyard.validation.test_pods.manifests import RunManifests
from tests.support import codes, write_files

MISSING = [tool for tool in ("/usr/sbin/sshd", "ssh", "mpirun", "ip", "unshare") if not shutil.which(tool)]
pytestmark = [
    pytest.mark.bench,
    pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root"),
    pytest.mark.skipif(bool(MISSING), reason=f"not installed: {', '.join(MISSING)}"),
]

GPUS = 2
THRESHOLD = Threshold(busbw=350, source="a test")
NVIDIA_SMI = """#!/bin/bash
here=$(dirname "$0")
[[ $1 == nvlink ]] && exec printf 'GPU %s: B200\\n Link 0: 50 GB/s\\n' 0 1
[[ -f $here/$(hostname).stuck ]] && exec sed 's/Completed/In Progress/' "$here/gpus.xml"
cat "$here/gpus.xml"
"""
ALL_REDUCE_PERF = """#!/bin/bash
here=$(dirname "$0")
rank=$OMPI_COMM_WORLD_RANK
if [[ $NCCL_DEBUG == WARN ]]; then
  echo "$(hostname) $OMPI_COMM_WORLD_SIZE ${NCCL_P2P_DISABLE:-0} ${NCCL_TESTS_SPLIT_MASK:-0}" >>"$here/side-tests"
  ((rank > 0)) || rm "$here/$(hostname).stumbles" 2>/dev/null || cat "$here/table"
  exit 0
fi
[[ -z $NCCL_P2P_DISABLE$NCCL_TESTS_SPLIT_MASK ]] || exit 9
debug=${NCCL_DEBUG_FILE/\\%h/$(hostname)}
echo "x:1:1 [0] NCCL INFO NET/OFI Selected provider is $FI_PROVIDER (found 8 nics)" >"${debug/\\%p/$$}"
cat "$here/$(hostname).says" >>"${debug/\\%p/$$}" 2>/dev/null
printf '%s' "$ODD_VALUE" >"$here/odd.$rank"
echo "#  Rank $rank Group 0 Pid $$ on $(hostname) device $OMPI_COMM_WORLD_LOCAL_RANK [0x1] B200" >"$here/rank.$rank"
[[ -f $here/hang ]] && exec sleep 600
((rank == 0)) || exit 0
until [[ $(cat "$here"/rank.* | wc -l) == "$OMPI_COMM_WORLD_SIZE" ]]; do sleep 0.05; done
head -n 3 "$here/table"; cat "$here"/rank.*; tail -n +4 "$here/table"
[[ ! -f $here/fail ]] || exit 7
"""
# What the kubelet and the image provide: a host name, DNS, a private /run, and a root that is not locked.
CONTAINER = """hostname "$1" && mount -t tmpfs none /run && mount -t tmpfs none ~root &&
mount --bind "$2/hosts" /etc/hosts && mount --bind "$2/shadow" /etc/shadow && shift 2 && exec "$@"
"""
ODD_VALUE = "two words $(HOME) $$ 'quoted'"


def as_the_kubelet_expands(text):
    assert "$(" not in text.replace("$$", "")
    return text.replace("$$", "$")


class Job:
    def __init__(self, folder, namespaces):
        self.folder, self.namespaces, self.pods = folder, namespaces, {}
        profile = {"binary": str(folder / "all_reduce_perf"), "mpirun": shutil.which("mpirun")}
        fabric = EFA.model_copy(update={**profile, "env": {**EFA.env, "ODD_VALUE": ODD_VALUE}})
        self.spec = GateSpec(
            pool="p", selector={}, nodes=2, gpus_per_node=GPUS, devices_per_node=8, fabric=fabric, threshold=THRESHOLD
        )
        manifests = RunManifests(self.spec, "run")
        (self.container,) = manifests.job("job", ["a", "b"], 3600)["spec"]["template"]["spec"]["containers"]
        table = [line for line in nccl_tests_log(["a", "b"], GPUS, 2**34, 680) if "Rank" not in line]
        files = {
            **manifests.secret()["stringData"],
            "table": "\n".join(table) + "\n",
            "hosts": "127.0.0.1 localhost\n192.0.2.1 job-0.run job-0\n192.0.2.2 job-1.run job-1\n",
            "shadow": "root:*:19000:0:99999:7:::\n",
            "gpus.xml": gpu_report(Machine("a"), GPUS),
            "nvidia-smi": NVIDIA_SMI,
            "all_reduce_perf": ALL_REDUCE_PERF,
        }
        for path in write_files(folder, files).iterdir():
            path.chmod(0o755)

    def start(self, index, **limits):
        env = {entry["name"]: as_the_kubelet_expands(entry["value"]) for entry in self.container["env"]}
        env |= {
            "PATH": f"{self.folder}:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": "/root",
            "GPUYARD_KEYS": str(self.folder),
        }
        env |= {
            "JOB_COMPLETION_INDEX": str(index),
            **{f"GPUYARD_{name.upper()}": str(value) for name, value in limits.items()},
        }
        isolate = [
            "ip",
            "netns",
            "exec",
            self.namespaces[index],
            "unshare",
            "--uts",
            "--mount-proc",
            "--pid",
            "--kill-child",
        ]
        command = [*isolate, "bash", "-c", CONTAINER, "-", f"job-{index}", self.folder]
        self.pods[index] = subprocess.Popen(
            [*command, *map(as_the_kubelet_expands, self.container["command"])],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self):
        """Every pod must end by itself."""
        logs = {index: pod.communicate(timeout=90)[0] for index, pod in self.pods.items()}
        print(*logs.values(), sep="\n----\n")
        pods = [PodResult(index, "ab"[index], self.pods[index].returncode, logs[index]) for index in sorted(logs)]
        inspection = Inspection(None, None, RunManifests(self.spec, "run"), print)
        inspection.groups, self.readings = [GroupResult("job", ["a", "b"], pods)], inspection.readings
        for stage in (judge_nodes, judge_all_reduce, compare_nodes):
            inspection.findings += list(stage(inspection))
        return [pod.exit_code for pod in pods], conclude(inspection.findings, 2)

    def run(self, **limits):
        self.start(0, **limits)
        self.start(1, **limits)
        return self.finish()

    def await_ranks(self):
        deadline = time.monotonic() + 60
        while len(list(self.folder.glob("rank.*"))) < 2 * GPUS:
            assert time.monotonic() < deadline
            time.sleep(0.05)


@pytest.fixture
def job(tmp_path):
    first, second = names = [f"gpuyard-{secrets.token_hex(4)}" for _ in range(2)]
    if subprocess.run(["ip", "netns", "add", first]).returncode:
        pytest.skip("this machine does not allow network namespaces")
    made = Job(tmp_path, names)
    try:
        commands = [f"netns add {second}", f"-n {first} link add eth0 type veth peer name eth0 netns {second}"]
        for number, name in enumerate(names, 1):
            commands += [
                f"-n {name} {rest}"
                for rest in (f"addr add 192.0.2.{number}/24 dev eth0", "link set eth0 up", "link set lo up")
            ]
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        yield made
    finally:
        for pod in made.pods.values():
            pod.kill()
            pod.wait()
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


def test_success(job):
    statuses, result = job.run()
    assert (statuses, result.status, result.warnings, job.readings.run.busbw) == ([0, 0], "passed", [], 680)
    assert {(own.in_node_busbw, own.own_fabric_busbw) for own in job.readings.node_results.values()} == {(680, 680)}
    assert job.readings.rail_busbw == 680
    # By host: how many ranks there were, whether NVLink was off, and the split.
    wanted = [f"job-{index} {test}" for index in (0, 1) for test in ("2 0 0", "2 1 0", "4 0 0x1") for _ in range(GPUS)]
    assert sorted((job.folder / "side-tests").read_text().splitlines()) == wanted
    assert {path.read_text() for path in job.folder.glob("odd.*")} == {ODD_VALUE}


def test_a_late_peer_is_waited_for(job):
    job.start(0)
    time.sleep(2)
    assert job.pods[0].poll() is None
    job.start(1)
    statuses, result = job.finish()
    assert (statuses, result.status) == ([0, 0], "passed")


def test_a_peer_that_never_comes_ends_the_launcher(job):
    job.start(0, peer_wait=2)
    statuses, result = job.finish()
    assert (statuses, codes(result)[0]) == ([1], "peer-unreachable")


def test_a_peer_that_dies_ends_the_run(job):
    (job.folder / "hang").touch()
    job.start(0, run_limit=8)
    job.start(1)
    job.await_ranks()
    job.pods[1].kill()
    statuses, result = job.finish()
    assert statuses[0] != 0
    assert "incomplete" in codes(result)


def test_a_hang_is_stopped_and_the_peer_released(job):
    (job.folder / "hang").touch()
    job.start(0, run_limit=4)
    job.start(1)
    statuses, result = job.finish()
    assert (statuses, codes(result)[0]) == ([124, 0], "hang")


def test_a_failing_exit_status_fails_a_perfect_table(job):
    (job.folder / "fail").touch()
    statuses, result = job.run()
    assert (statuses, codes(result)) == ([7, 0], ["exit-status"])


def test_a_peer_exits_though_the_launcher_is_dead(job):
    job.start(1, peer_wait=0, run_limit=0, check_limit=2)
    assert job.finish()[0] == [1]


def test_a_node_whose_nvswitch_fabric_is_down_says_so(job):
    (job.folder / "job-1.stuck").touch()
    _, result = job.run(fabric_wait=1)
    assert (list(result.against), codes(result)) == (["b"], ["fabric-manager"])


def test_a_check_gets_a_second_try_and_broken_nvlink_sharp_is_reported(job):
    (job.folder / "job-0.stumbles").touch()
    said = "NCCL INFO Failed to bind NVLink SHARP (NVLS) Multicast memory. Proceeding without NVLS support.\n"
    (job.folder / "job-1.says").write_text(said)
    statuses, result = job.run()
    assert (statuses, list(result.against), codes(result)) == ([0, 0], ["b"], ["nvls-broken"])
