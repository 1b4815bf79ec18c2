"""A roll's next move, and the holds on its nodes, with no cluster."""

from datetime import UTC, datetime, timedelta

import pytest

from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.repair.leaving import work_on
from gpuyard.repair.node_actions import Capacity
from gpuyard.roll.node_groups import NodeGroup
from gpuyard.roll.planning import Situation, next_move
from gpuyard.stacks.eks.fabric import EFA
from gpuyard.validation.health import assess
from gpuyard.validation.model.spec import GateSpec, Roll
from gpuyard.validation.nodes.status import DRIVER_VERSION
from gpuyard.validation.reconcile import patches
from gpuyard.validation.records.config_maps import PoolEvidence
from gpuyard.validation.records.node_tests import NodeTest, NodeTests

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def situation(old, new, nodes=4, free_slots=0, ends_at=None, **roll):
    """Each node is given as words: busy, untested, held, leaving, cordoned, r595 or four-gpus."""
    roll = Roll(label="group", source="old", target="new", changes=["pools.gpu.image"], **roll)
    spec = GateSpec(pool="gpu", selector={}, nodes=nodes, gpus_per_node=8, devices_per_node=0, fabric=EFA, roll=roll)
    objects, tests, work = {}, {}, {}
    for group, described in (("old", old), ("new", new)):
        for number, words in enumerate(described):
            name = f"{group}{number}"
            labels = {"group": group, DRIVER_VERSION: "595.1" if "r595" in words else "580.1"}
            gpus = 4 if "four-gpus" in words else 8
            node = objects[name] = Machine(name, name, labels, gpus=gpus, has_device_plugin=True, boot_id="").node(0)
            node["metadata"] |= {"uid": name, "resourceVersion": "1"}
            if mark := "untested" if "held" in words else "roll" if "leaving" in words else None:
                node["metadata"]["annotations"] = {"gpuyard/cordon": "ours", "gpuyard/cordon-for": mark}
            node["spec"]["unschedulable"] = bool(mark) or "cordoned" in words
            if "untested" not in words:
                tests[name] = NodeTest(instance=name, boot="", at=NOW.isoformat(), outcome="passed")
            work |= {name: ["ml/train"]} if "busy" in words else {}
    health = assess(spec, PoolEvidence("gpu", None, NodeTests(nodes=tests)), objects, NOW)
    groups = [NodeGroup(len(own), [n for n in objects if n.startswith(it)]) for it, own in (("old", old), ("new", new))]
    return Situation(roll, health, *groups, Capacity(True, ends_at, None, free_slots), work)


@pytest.mark.parametrize(
    ("old", "new", "cordoned", "terminated"),
    [
        (["busy", "", "", ""], [], ["old1"], ["old1"]),
        (["busy", "", ""], [""], ["old1", "old2"], ["old1", "old2"]),
        (["busy"] * 4, [], ["old0"], []),
        (["busy leaving", "busy", "", "busy"], [], ["old2"], ["old2"]),
        (["cordoned", "busy", "busy", "busy"], [], ["old1"], []),
    ],
)
def test_idle_nodes_go_first_one_alone_and_then_by_the_batch(old, new, cordoned, terminated):
    move = next_move(situation(old, new), 2, evict=False)
    assert (move.kind, move.nodes, move.instances) == ("take", cordoned, terminated)


def test_under_a_full_queue_the_cordon_stays_where_it_is_and_only_evict_ends_the_job():
    full = situation(["busy", "busy", "busy leaving", "busy"], [])
    assert next_move(full, 1, evict=False).why == "waiting for ml/train"
    assert next_move(full, 1, evict=True).instances == ["old2"]


@pytest.mark.parametrize(
    ("new", "options", "kind"),
    [
        ([], {}, "await-cloud"),
        ([], {"free_slots": 1}, "grow"),
        (["untested held"], {}, "test"),
        (["untested held busy"], {}, "test"),
        ([""], {"ends_at": NOW + timedelta(minutes=50)}, "stop"),
    ],
)
def test_no_old_node_goes_until_the_pool_is_whole_and_proven(new, options, kind):
    assert next_move(situation(["", "", ""], new, **options), 4, evict=False).kind == kind


@pytest.mark.parametrize(("words", "roll"), [("held", {"is_apart": True}), ("held r595", {})])
def test_groups_that_cannot_share_a_job_are_never_both_open(words, roll):
    assert patches(situation(["busy", "busy", "busy"], [words], **roll).health) == {}
    assert next_move(situation(["busy", "busy"], [words] * 2, **roll), 1, evict=False).nodes == ["old0", "old1"]
    assert sorted(patches(situation(["busy leaving"] * 2, [words] * 2, **roll).health)) == ["new0", "new1"]


def test_a_node_that_passes_takes_jobs_beside_old_nodes_of_its_kind():
    assert patches(situation(["busy"] * 3, ["held"]).health)["new0"]["spec"]["unschedulable"] is None


def test_old_nodes_of_another_instance_type_show_no_fault():
    assert situation(["four-gpus"], [], changes_hardware=True).health.nodes["old0"].faults == []
    assert situation(["four-gpus"], []).health.nodes["old0"].faults


@pytest.mark.parametrize(
    ("owner", "is_work"),
    [
        ("Job", True),
        ("RayCluster", True),
        ("StatefulSet", True),
        (None, True),
        ("ReplicaSet", False),
        ("DaemonSet", False),
    ],
)
def test_a_launcher_with_no_gpu_is_work(owner, is_work):
    owners = {"ownerReferences": [{"kind": owner, "name": "x"}]} if owner else {}
    pod = {"metadata": {"name": "a", "namespace": "ml", **owners}, "spec": {"nodeName": "n", "containers": [{}]}}
    assert work_on([pod], {"n": Machine("n").node(0)}, "gpu-operator") == (
        {"n": ["ml/x" if owner == "Job" else "ml/a"]} if is_work else {}
    )


def test_a_roll_that_stops_gives_its_cordoned_node_back():
    def move(old):
        return next_move(situation([old, "busy", "busy"], [""], ends_at=NOW + timedelta(minutes=50)), 1, evict=False)

    assert (move("leaving").kind, move("leaving").nodes, move("leaving").instances) == ("take", [], [])
    assert move("").kind == "stop"
