"""The script from `plan --emit sbatch`: run by bash, and placed by Slurm 24.11 in the blocks that the stack gives."""

import json
import os
import re
import subprocess
from collections import Counter, defaultdict

import pytest
import yaml
from ClusterShell.NodeSet import expand

from gpuyard.repair.slurm_nodes import outdated
from tests.racks.stacks import CLIQUE, PLACE, nodes_in, rack_stack, spec_of, values_of
from tests.support import gpuyard, write_files
from tests.topology.slurm import UNPACKED, slurm

PLAN = ["plan", "--model=8b", "--sequence=8k", "--emit=sbatch"]
ON_RACKS = ["--gpu=gb200", "--image=registry.example.com/train:1"]
ODD = "a b'\"$(touch hacked)\n`c`"
TOOLS = {
    "scontrol": "#!/bin/sh\nprintf 'NodeName=%s Arch=x Topology=block:%s\\n' a two b one c two d one\n",
    "srun": """#!/bin/bash
printf '%s\\n' "$@" | grep '^--' >flags
while [[ $1 == --* ]]; do shift; done
for node in a b c d; do SLURMD_NODENAME=$node "$@" || exit; done
""",
    "torchrun": """#!/usr/bin/env python3
import json, os, sys
print(json.dumps([sys.argv[1:], dict(os.environ)]))
sys.exit(int(os.environ.get("STATUS", 0)))
""",
}


@pytest.fixture(autouse=True)
def outside_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(folder, *flags):
    write_files(folder, {**TOOLS, "job": gpuyard(*PLAN, "--nodes=4", *flags).stdout})
    for name in TOOLS:
        (folder / name).chmod(0o755)
    env = {"PATH": f"{folder}:{os.environ['PATH']}", "SLURM_JOB_NODELIST": "a,b,c,d"}
    done = subprocess.run(["bash", "job"], cwd=folder, env=env, capture_output=True, text=True)
    return done.returncode, list(map(json.loads, done.stdout.splitlines()))


def test_ranks_follow_the_racks_and_get_the_fabrics_settings_and_the_users_text(tmp_path):
    code, started = run(tmp_path, *ON_RACKS, f"--env=ODD={ODD}", "--", "train.py", ODD)
    assert (code, [(env["PET_NODE_RANK"], env["PET_MASTER_ADDR"]) for _, env in started]) == (
        0,
        [(rank, "b") for rank in "2031"],
    )
    arguments, env = started[0]
    assert (arguments, env["ODD"], (tmp_path / "hacked").exists()) == (["--", "train.py", ODD], ODD, False)
    assert (env["FI_PROVIDER"], env["NCCL_MNNVL_ENABLE"], env["PET_NPROC_PER_NODE"]) == ("efa", "1", "4")
    flags = dict(line.partition("=")[::2] for line in (tmp_path / "flags").read_text().splitlines())
    assert (flags["--container-image"], flags["--container-mounts"]) == (
        "registry.example.com#train:1",
        "/shared:/shared",
    )
    assert {"FI_PROVIDER", "ODD", "MASTER_ADDR"} <= set(flags["--container-env"].split(","))
    assert "--constraint=gpu&pyxis" in (tmp_path / "job").read_text()


def test_a_crash_uses_the_restarts_and_then_fails_the_job(tmp_path):
    code, started = run(tmp_path, "--restarts=2", "--env=STATUS=7")
    assert (code, len(started)) == (7, 3)
    assert "--segment" not in (tmp_path / "job").read_text(), "a tree has no segments"
    assert "--secret: no effect with --emit sbatch" in gpuyard(*PLAN, "--nodes=2", "--secret=A=b/c").stderr


def marked(nodes, racks):
    for name, place in outdated(nodes, [node["metadata"]["name"] for node in nodes], racks).items():
        (metadata,) = [node["metadata"] for node in nodes if node["metadata"]["name"] == name]
        metadata["annotations"], metadata["labels"]["gpuyard/slurm"] = {PLACE: place}, "worker"
    return nodes


def test_a_rack_keeps_its_block_when_an_earlier_rack_goes():
    edits, nodes = {"recipe.platform": "slurm", "pools.gpu.nodes": 6}, nodes_in(2, 2, 2)
    marked(nodes, spec_of(rack_stack(edits, nodes=nodes)).racks)
    staying = [node for node in nodes if node["metadata"]["labels"][CLIQUE] == "uuid.2"]
    racks = spec_of(rack_stack(edits | {"pools.gpu.nodes": 2}, nodes=staying)).racks
    assert (outdated(staying, [], racks), racks.slurm_blocks[-1], racks.slurm_block_size) == ({}, "gpu-rack003", 9)


@pytest.mark.bench
@pytest.mark.skipif(not UNPACKED, reason="Slurm 24.11 needs root and GPUYARD_SLURM")
def test_real_slurm_loads_the_stacks_blocks_and_places_the_script_by_rack(tmp_path):
    nodes = nodes_in(18, 6, 18)
    program = rack_stack({"recipe.platform": "slurm", "pools.gpu.nodes": len(nodes)}, nodes=nodes)
    (topology,) = yaml.safe_load(values_of(program, "slurm")["configFiles"]["topology.yaml"])
    members, rack_of = defaultdict(list), {}
    for metadata in (node["metadata"] for node in marked(nodes, spec_of(program).racks)):
        members[metadata["annotations"][PLACE].removeprefix(f"{topology['topology']}:")].append(metadata["name"])
        rack_of[metadata["name"]] = metadata["labels"][CLIQUE]
    # 24.11 reads only topology.conf, and takes no short block. So the absent trays are listed, and kept out of the job.
    (size,), absent = topology["block"]["block_sizes"], [f"absent-{index:02}" for index in range(12)]
    blocks = [(item["block"], [*members[item["block"]], *absent][:size]) for item in topology["block"]["blocks"]]
    conf = "".join(f"BlockName={name} Nodes={','.join(own)}\n" for name, own in blocks) + f"BlockSizes={size}\n"
    worker = f"{program.one('NodeSet').inputs['spec']['extraConf']},gpu CPUs=4"  # Slinky adds the pool as a feature.

    with slurm(tmp_path / "slurm", [*rack_of, *absent], conf, UNPACKED, worker) as scheduler:

        def spread(count):
            (tmp_path / "slurm/job").write_text(gpuyard(*PLAN, *ON_RACKS, f"--nodes={count}").stdout)
            answer = scheduler.run("sbatch", "--test-only", f"--exclude={','.join(absent)}", "/etc/slurm/job")
            assert "on nodes" in answer, answer
            return list(Counter(rack_of[name] for name in expand(re.search(r"on nodes (\S+)", answer)[1])).values())

        assert [spread(count) for count in (4, 16, 18, 32, 36)] == [[4], [16], [18], [16, 16], [18, 18]]
