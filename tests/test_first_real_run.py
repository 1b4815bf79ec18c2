"""The manual's first real run, typed line by line into a rehearsal that has no backend, stack or passphrase yet."""

import re
import subprocess

import pytest

from tests.support import ROOT

STACK = "eks-l4-training"
SECTION = (ROOT / "docs/building.md").read_text().partition("## A first real run")[2]
INSTALL, *TYPED = re.search(r"```sh\n(.*?)```", SECTION, re.DOTALL)[1].splitlines()
ENDED = "The command ended with"


@pytest.mark.bench
@pytest.mark.long
@pytest.mark.promise("The docs say what has run")
def test_every_line_works_and_nothing_is_left(start_bench):
    # The rehearsal already runs in the environment that this line makes.
    assert INSTALL == "make venv && . .venv/bin/activate"
    bench = start_bench(stack=STACK)
    bench.project.stack_file(STACK).write_text((ROOT / f"stacks/Pulumi.{STACK}.yaml").read_text())
    for name in ("PULUMI_CONFIG_PASSPHRASE", "PULUMI_BACKEND_URL"):
        del bench.environment[name]
    bench.environment["PULUMI_SKIP_CONFIRMATIONS"] = "true"  # Nobody is there to answer "yes".

    lines = [*TYPED[:-1], "kubectl get nodes --selector gpuyard/pool", TYPED[-1]]
    # --local takes the home folder from the password file, and so would write outside the rehearsal.
    lines = [line.replace("login --local", 'login "file://$HOME"') for line in lines]
    script = "".join(f'{{ {line}\n}} </dev/null 2>&1; echo "{ENDED} $?"\n' for line in lines)
    with bench.start(["bash"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        results = re.findall(rf"(.*?){ENDED} (\d+)\n", shell.communicate(script)[0], re.DOTALL)
    printed = {}
    for line, (output, status) in zip(lines, results, strict=True):
        assert status == "0", f"{line}\n{output}"
        printed[" ".join(line.split()[:2])] = output
    assert "Pool gpu passed" in printed["gpuyard status"]
    assert printed["kubectl get"].count(" Ready ") == 2
    assert not bench.account.store.resources
