"""Our block files in Slurm 24.11. The racks are made up; the scheduler is real."""

from collections import Counter

import pytest

from tests.topology.nodes import CLIQUE, members, node, racks, topology
from tests.topology.slurm import UNPACKED, StoppedError, slurm

pytestmark = [pytest.mark.bench, pytest.mark.skipif(not UNPACKED, reason="Slurm 24.11 needs root and GPUYARD_SLURM")]

BLOCKS = ["--plugin", "block"]
VERSION = ["--slurm-version", "24.11"]
# Nodes are dealt to the racks in turn, and a rack's neighbour is not the next by name: only the network tells.
RACK = {f"gpu-{index:02}": index % 4 for index in range(72)}
NEIGHBOURS = [{0, 2}, {1, 3}]
NODES = [
    node(name, "core", f"spine-{rack % 2}", f"leaf-{rack}", **{CLIQUE: f"uuid.{rack}"}) for name, rack in RACK.items()
]


def names(nodes):
    return {item["metadata"]["name"] for item in nodes}


def spread(scheduler, *flags):
    """How many nodes a job gets in each rack."""
    return Counter(RACK[name] for name in scheduler.place(*flags))


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    conf = topology(NODES, *BLOCKS, *VERSION).stdout
    with slurm(tmp_path_factory.mktemp("blocks") / "slurm", RACK, conf, UNPACKED) as scheduler:
        assert " 24.11." in scheduler.run("sbatch", "--version")
        yield scheduler


def test_a_job_lands_in_one_rack_and_without_our_file_in_four(ours, tmp_path):
    for size in (2, 16, 18):
        assert list(spread(ours, f"-N{size}").values()) == [size]
    with slurm(tmp_path / "slurm", RACK, "", UNPACKED) as without:
        assert len(spread(without, "-N16")) == 4


def test_a_job_is_not_split_when_no_rack_has_room(ours):
    assert not spread(ours, "-N16", "--exclude=gpu-[00-11]")
    assert list(spread(ours, "-N16", "--segment=8", "--exclude=gpu-[00-11]").values()) == [8, 8]


def test_segments_span_neighbouring_racks_of_an_idle_cluster(ours):
    found = spread(ours, "-N32", "--segment=16")
    assert (set(found) in NEIGHBOURS, list(found.values())) == (True, [16, 16])


def test_only_a_job_without_segments_insists_on_neighbours(ours):
    assert set(spread(ours, "-N32", "--exclude=gpu-[00,04,08,12,16]")) == {1, 3}
    busy = "--exclude=" + ",".join(name for name, rack in RACK.items() if rack in (2, 3))
    assert spread(ours, "-N32", "--segment=16", busy) == {0: 16, 1: 16}
    assert not spread(ours, "-N32", busy)


def test_one_dead_tray_still_gives_whole_racks_and_segments_that_work(tmp_path):
    written = topology(NODES[1:], *BLOCKS, *VERSION)
    assert "--segment values: 1, 16, 17." in written.stderr
    with slurm(tmp_path / "slurm", names(NODES[1:]), written.stdout, UNPACKED) as scheduler:
        for size in (1, 16, 17):
            assert list(spread(scheduler, f"-N{size}").values()) == [size]
            assert not any(count % size for count in spread(scheduler, f"-N{2 * size}", f"--segment={size}").values())
            assert len(scheduler.place(f"-N{4 * size}", f"--segment={size}")) == 4 * size
        assert not scheduler.place("-N36", "--segment=18")
        assert len(spread(scheduler, "-N18", "--exclude=gpu-[01-03]")) == 2


@pytest.mark.parametrize(
    ("nodes", "flags"),
    [
        *((racks(*sizes), []) for sizes in [(18,), (17,), (18, 16, 17), (18, 1), (9, 8, 9, 18), (4,) * 9]),
        ([*racks(18, 18), node("cpu")], []),
        (racks(18, 18, 18, 18), ["--block-sizes", "18,72"]),
        (racks(18, 17), ["--block-sizes", "16,32,64"]),
    ],
)
def test_a_file_for_this_version_loads_and_one_for_no_version_loads_or_warns(tmp_path, nodes, flags):
    named, unnamed = topology(nodes, *BLOCKS, *flags, *VERSION), topology(nodes, *BLOCKS, *flags)
    with slurm(tmp_path / "named", names(nodes), named.stdout, UNPACKED) as scheduler:
        shown = scheduler.run("scontrol", "show", "topology")
        loaded = "\n".join(line for line in shown.splitlines() if line.startswith("BlockName="))
        assert members(loaded) == members(named.stdout)
        assert set().union(*members(loaded).values()) == names(nodes) - {"cpu"}
    if "needs Slurm 25.05" in unnamed.stderr:
        with (
            pytest.raises(StoppedError, match="children count lower"),
            slurm(tmp_path / "unnamed", names(nodes), unnamed.stdout, UNPACKED),
        ):
            pass
    else:
        assert unnamed.stdout == named.stdout
