"""Our trees and hostlists in a real slurmctld: the installed one, and 24.11."""

import random
import re
from contextlib import ExitStack

import pytest

from gpuyard.topology.hostlist import compress
from tests.topology.nodes import node, topology
from tests.topology.slurm import INSTALLED, UNPACKED, StoppedError, slurm

pytestmark = pytest.mark.bench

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


def named(*indexes):
    return {f"gpu-{index:02}" for index in indexes}


@pytest.fixture(params=["installed", "24.11"])
def start(request, tmp_path):
    installed = request.param == "installed"
    if not (INSTALLED if installed else UNPACKED):
        pytest.skip("slurmctld is not installed" if installed else "Slurm 24.11 needs root and GPUYARD_SLURM")
    with ExitStack() as exits:

        def started(conf):
            folder = tmp_path / ("with" if conf else "without")
            try:
                return exits.enter_context(slurm(folder, named(*range(9)), conf, None if installed else UNPACKED))
            except StoppedError as error:
                if installed and "Unable to resolve" in str(error):
                    pytest.skip("Slurm cannot resolve loopback on a host with no other address")
                raise

        yield started


def test_our_tree_keeps_a_job_under_one_leaf_and_lets_one_span_the_cluster(start):
    ours = start(topology(NODES).stdout)
    assert ours.place("-N3") == named(*LEAVES["a"])
    assert ours.place("-N9") == named(*range(9))
    assert not re.search(r"error.*(switch|topology)", ours.log.read_text(), re.IGNORECASE)
    assert start("").place("-N3") == named(0, 1, 2)


def test_slurm_expands_our_hostlists_as_we_do(start):
    chance = random.Random(0)
    prefixes = ["gpu-", "n", "10.0.1.", "ip-10-0-1-", "x" + "9" * 15]
    run = start("").run
    for _ in range(20):
        names = {
            f"{chance.choice(prefixes)}{chance.randint(0, 14) + 90 * chance.randint(0, 1):0{chance.randint(1, 4)}}"
            for _ in range(80)
        }
        assert sorted(run("scontrol", "show", "hostnames", compress(names)).split()) == sorted(names)
