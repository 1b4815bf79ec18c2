"""A busy Capacity Block in a rehearsal, and what its node groups show."""

import json
from datetime import UTC, datetime

from tests.support import start_job, up

BLOCK, NEXT_BLOCK, IMAGE = "cr-000000000000000a1", "cr-000000000000000f1", "1.36.2-20261220"
NEVER = datetime(2100, 1, 1, tzinfo=UTC)


def busy_block(start_bench, *settings, nodes=3, **options):
    """A job runs on the oldest node, and the block has no spare slot."""
    given = (f"pools.gpu.reservation={BLOCK}", f"pools.gpu.nodes={nodes}", "expiry.at=2099-01-01T00:00:00Z", *settings)
    bench = start_bench(*(f"gpuyard:{item}" for item in given), **options)
    bench.account.store.region.reservations[BLOCK].count = nodes
    bench.account.auto_scaling.delays.hook = 1800
    up(bench)
    start_job(bench.kubelet.kube, groups(bench)["gpu"][0])
    return bench


def groups(bench):
    fleet = bench.account.fleet
    own = [group for group in bench.account.store.find("NodeGroup") if group.inputs.get("taints")]
    return {group.inputs["nodeGroupName"]: [machine.name for machine in fleet.members(group.id)] for group in own}


def sizes(bench):
    return {name: len(members) for name, members in groups(bench).items()}


def closed(bench):
    """The GPU nodes that take no new job."""
    nodes = bench.kubelet.kube.items("/api/v1/nodes", labelSelector="gpuyard/pool")
    return sorted(
        node["metadata"]["name"] for node in nodes if node["spec"].get("unschedulable") or node["spec"]["taints"][1:]
    )


def roll(bench, *flags, code):
    done = bench.run("gpuyard", "roll", "--format=json", *flags)
    assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
    return json.loads(done.stdout or "{}") | {"stderr": done.stderr}


def undo(bench, path):
    assert bench.run("pulumi", "config", "rm", "--path", path).returncode == 0


def assert_settled(bench, group, nodes=3):
    assert (sizes(bench), closed(bench)) == ({group: nodes}, [])
    assert bench.pulumi("preview").steps == []
