"""The tutorial's own commands, typed into one rehearsal's shell. A comment on the page gives any exit code but 0."""

import re
import shlex
import subprocess
import sys
from collections import defaultdict

import pytest

from tests.support import ROOT

HALVES = (ROOT / "docs/tutorial.md").read_text().replace("\\\n", "").split("\n## A year")
(INSTALL, OPEN, *TYPED, LEAVE), YEAR = (
    "".join(re.findall(r"```sh\n(.*?)```", half, re.DOTALL)).splitlines() for half in HALVES
)
ENDED = "The command ended with"


def promised_status(line):
    return int(found[1]) if (found := re.search(r"# exits (\d+)", line)) else 0


@pytest.mark.bench
def test_the_tutorial_goes_from_a_failed_gate_to_a_destroy():
    program, *arguments = shlex.split(OPEN)
    assert (INSTALL, program) == ("make rehearse", ".venv/bin/gpuyard")
    # Before the shell is left, one more command asks what the stack still holds.
    lines = [*TYPED, "pulumi stack export"]
    script = "".join(f'{{ {line}\n}} </dev/null 2>&1; echo "{ENDED} $?"\n' for line in lines) + LEAVE
    done = subprocess.run(
        [sys.executable, "-m", "gpuyard", *arguments], input=script, cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    results = re.findall(rf"(.*?){ENDED} (\d+)\n", done.stdout, re.DOTALL)
    for line, (output, status) in zip(lines, results, strict=True):
        assert int(status) == promised_status(line), f"{line}\n{output}"

    def printed(start):
        return next(output for line, (output, _) in zip(lines, results, strict=True) if line.startswith(start))

    taints = dict(row.split() for row in printed("kubectl get nodes").splitlines()[1:])
    (bad,) = [node for node, keys in taints.items() if "gpuyard/quarantined" in keys]
    assert len(taints) == 4
    assert "gpu-memory-failed" in printed("pulumi up")
    assert all(bad in printed(command) for command in ("pulumi up", "gpuyard status", "gpuyard repair"))
    training = {row.split()[6] for row in printed("kubectl get pods").splitlines() if " Running " in row}
    assert len(training) == 4
    assert taints.keys() - training == {bad}
    assert "busy" in printed("gpuyard validate")
    assert "urn:pulumi" not in printed("pulumi stack export")


@pytest.mark.bench
@pytest.mark.long
def test_a_year_ends_no_job_and_leaves_nothing(start_bench):
    opening, *lines, destroy, _ = YEAR
    bench = start_bench(*(f"gpuyard:{item}" for item in re.findall(r"--set (\S+)", opening)), stack=opening.split()[2])
    pods_of, transcript = defaultdict(set), []

    def running():
        jobs = defaultdict(set)
        for pod in bench.kubelet.kube.items("/api/v1/pods", labelSelector="job-name in (long,short,last)"):
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]:
                jobs[pod["metadata"]["labels"]["job-name"]].add(pod["metadata"]["uid"])
        return jobs

    def type_in(line):
        # Each line has a shell of its own, so that it can be given a time limit. A file carries the variables.
        script = f". ~/variables 2>&-; trap 'declare -p NODE INSTANCE >~/variables 2>&-' EXIT\n{line}"
        done = bench.run("timeout", "400", "bash", "-c", script)
        transcript.append(f"$ {line}\n{done.stdout}{done.stderr}")
        print(transcript[-1])
        assert done.returncode == promised_status(line), transcript[-1]

    for line in lines:
        before = running()
        type_in(line)
        after = running()
        ended = {job for job, pods in before.items() if not pods <= after[job]}
        allowed = re.findall(r"delete job (\w+)", line) + ["short"] * ("INSTANCE##" in line or "$NODE" in line)
        assert ended <= set(allowed), line
        for job, pods in after.items():
            pods_of[job] |= pods
    assert {job: len(pods) for job, pods in pods_of.items()} == {"long": 2, "short": 3, "last": 2}
    (group,) = [
        item for item in bench.account.store.find("NodeGroup") if item.inputs["nodeGroupName"].startswith("gpu_")
    ]
    assert (group.inputs["releaseVersion"], len(bench.account.fleet.gpu_machines)) == ("1.36.2-20261220", 4)
    assert "Pool gpu passed" in transcript[-1]

    type_in(destroy)
    assert not bench.account.store.resources
