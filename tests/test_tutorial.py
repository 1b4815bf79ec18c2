"""The tutorial's own commands, typed into one rehearsal's shell. A comment on the page gives any exit code but 0."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.support import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text().replace("\\\n", "")
INSTALL, OPEN, *TYPED, LEAVE = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines()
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
