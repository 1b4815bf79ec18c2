"""Debian's slurmctld on loopback, with no slurmd. It knows trees, but not blocks or topology.yaml."""

import getpass
import os
import random
import re
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest

from gpuyard.processes import free_ports, server
from gpuyard.topology.hostlist import compress, expand
from tests.topology.nodes import node, topology

SLURMCTLD = shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin")
pytestmark = [pytest.mark.bench, pytest.mark.skipif(not SLURMCTLD, reason="slurmctld is not installed")]

LEAVES = {"a": (0, 3, 6), "b": (1, 4), "c": (2, 5)}
NODES = [
    *(
        node(f"gpu-{index:02}.ec2.internal", f"top-{leaf == 'c'}", "1", leaf)
        for leaf in LEAVES
        for index in LEAVES[leaf]
    ),
    node("gpu-07", "top-True", "1"),
    node("gpu-08"),
]


@contextmanager
def slurm(folder, conf):
    folder.mkdir()
    port, worker = free_ports(2)
    settings = f"""ClusterName=test SlurmctldHost=localhost(127.0.0.1) SlurmctldPort={port} SlurmdPort={worker}
        CommunicationParameters=NoCtldInAddrAny,NoInAddrAny SlurmUser={getpass.getuser()} AuthType=auth/none
        CredType=cred/none StateSaveLocation={folder} SlurmctldPidFile={folder}/pid SlurmdTimeout=0 MailProg=/bin/true
        SelectType=select/cons_tres TopologyPlugin=topology/{"tree" if conf else "none"}""".split()
    settings += [f"NodeName=gpu-{index:02} NodeAddr=127.0.0.1 Port={worker} State=IDLE" for index in range(9)]
    (folder / "slurm.conf").write_text("\n".join([*settings, "PartitionName=all Nodes=ALL Default=YES"]))
    (folder / "topology.conf").write_text(conf)

    def run(*command):
        done = subprocess.run(
            command, env=os.environ | {"SLURM_CONF": f"{folder}/slurm.conf"}, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    with server([SLURMCTLD, "-D", "-c", "-f", folder / "slurm.conf"], folder / "log") as process:
        deadline = time.monotonic() + 30
        while "Running as primary controller" not in (log := (folder / "log").read_text()):
            if "Unable to resolve" in log:
                pytest.skip("Slurm cannot resolve loopback on a host with no other address")
            assert process.poll() is None, log
            assert time.monotonic() < deadline, log
            time.sleep(0.05)
        yield run


def placed(run, *flags):
    answer = run("sbatch", "--test-only", *flags, "--wrap", "true")
    return {int(name[4:]) for name in expand(re.search(r"on nodes (\S+)", answer)[1])}


def test_our_tree_keeps_a_job_under_one_leaf_and_lets_one_span_the_cluster(tmp_path):
    with slurm(tmp_path / "with", topology(NODES).stdout) as run:
        assert placed(run, "-N3") == set(LEAVES["a"])
        assert placed(run, "-N9") == set(range(9))
        assert not re.search(r"error.*(switch|topology)", (tmp_path / "with/log").read_text(), re.IGNORECASE)
    with slurm(tmp_path / "without", "") as run:
        assert placed(run, "-N3") == {0, 1, 2}


def test_slurm_expands_our_hostlists_as_we_do(tmp_path):
    chance = random.Random(0)
    prefixes = ["gpu-", "n", "10.0.1.", "ip-10-0-1-", "x" + "9" * 15]
    with slurm(tmp_path / "slurm", "") as run:
        for _ in range(20):
            names = {
                f"{chance.choice(prefixes)}{chance.randint(0, 14) + 90 * chance.randint(0, 1):0{chance.randint(1, 4)}}"
                for _ in range(80)
            }
            assert sorted(run("scontrol", "show", "hostnames", compress(names)).split()) == sorted(names)
