"""Repairs act only on a fault that shows just then, a few nodes are not the pool, and nothing stays stuck."""

import uuid
from contextlib import ExitStack, nullcontext
from dataclasses import replace

import pytest

from gpuyard.errors import InputError
from gpuyard.stacks.eks.fabric import EFA
from gpuyard.validation import gate
from gpuyard.validation.calibration.threshold import repeated_runs
from gpuyard.validation.model.reasons import reason
from gpuyard.validation.reconcile import forget_pool
from gpuyard.validation.records.config_maps import read_records, write_record
from gpuyard.watch.loop import Watch
from gpuyard.watch.notices import Teller
from tests.repair.world import World

SILENT = Teller(None, print, print)


@pytest.fixture
def passed():
    """Makes a pool that has just passed."""
    with ExitStack() as exits:

        def make(size=4, **settings):
            world = exits.enter_context(World(size, **settings).running())
            assert world.up().status == "passed"
            return world

        yield make


def give_jobs(world, count):
    for index in range(count):
        world.host(index).has_job = True


def test_a_lasting_fault_is_repaired_once(passed):
    world = passed()
    world.set_fault(world.host(1), "lost-device")
    assert ("NodeReplaced", "n1") in world.look(1)
    assert ([touch[:2] for touch in world.touched], world.status().status) == ([("terminate", "i-1")], "passed")


@pytest.mark.parametrize("is_busy", [False, True])
def test_devices_that_are_back_before_the_repair(passed, is_busy):
    world = passed()
    world.set_fault(host := world.host(1), "lost-device")
    assert (world.look(), host.takes_work) == ([("NodeQuarantined", "n1")], False)
    world.set_fault(host, None)
    host.has_job = is_busy
    world.repair(evict=True)
    assert (world.touched, world.wrongs, host.takes_work) == ([], [], not is_busy)


@pytest.mark.parametrize(
    "resources", [{"nvidia.com/gpu": "32"}, {"nvidia.com/gpu": "7", "nvidia.com/mig-1g.23gb": "7"}]
)
def test_time_sliced_and_split_gpus_are_no_fault(passed, resources):
    world = passed()
    world.host(1).resources = resources
    assert (world.look(1), world.validate().suspects, world.repair().steps, world.touched) == ([], [], [], [])


@pytest.mark.parametrize("fault", [None, "lost-device", "silent"])
def test_a_node_that_its_owner_has_cordoned_is_left_alone(passed, fault):
    world = passed()
    world.cordon(world.host(1))
    world.set_fault(world.host(1), fault)
    world.wait(hours=1)
    assert world.look(1) == []
    world.validate()
    world.repair()
    assert (world.touched, world.wrongs) == ([], [])


def test_nodes_that_all_go_silent_one_after_another(passed):
    world, notices = passed(), []
    for index in range(30):
        if index < 4:
            world.set_fault(world.host(index), "silent")
        notices += world.look(4)
        world.wait(seconds=25)
    assert (world.touched, set(notices)) == ([], {("PoolFailed", None)})


def test_when_a_replacement_fails_as_its_predecessor_did_the_repair_stops(passed):
    world = passed(3)
    give_jobs(world, 3)
    world.is_fabric_closed, world.size = True, 4
    world.add()
    for _ in range(5):
        world.look(3)
        world.wait(hours=1)
    assert len(world.touched) <= 1


def test_a_run_with_changed_flags_is_not_evidence(passed):
    world = passed()
    trial = world.validate(world.host(0), fabric=EFA.model_copy(update={"image": "another"}))
    assert (trial.status, trial.warnings[-1].code) == ("failed", "trial-run")
    assert (world.status().status, world.look(1), world.host(0).takes_work) == ("passed", [], True)


def test_a_failed_run_on_two_nodes_outweighs_the_pools_pass(passed):
    world = passed()
    give_jobs(world, 2)
    world.is_fabric_closed = True
    assert world.validate(world.host(2), world.host(3)).status == "failed"
    assert (world.status().status, ("PoolFailed", None) in world.look(), world.up().status) == (
        "failed",
        True,
        "failed",
    )
    world.is_fabric_closed = False
    assert world.validate(world.host(2), world.host(3)).status == "passed"
    assert world.status().status != "failed"


def test_two_bad_nodes_of_six_are_no_common_fault(passed):
    world = passed(6)
    give_jobs(world, 4)
    for host in (world.host(4), world.host(5)):
        world.restart(host)
        world.set_fault(host, "gpu-memory-failed")
    assert world.look() == [("NodeQuarantined", "n4"), ("NodeQuarantined", "n5")]


@pytest.mark.parametrize(("fault", "status"), [("gpu-memory-failed", "failed"), (None, "busy")])
def test_growing_a_busy_pool_tests_the_new_nodes_together(passed, fault, status):
    world = passed(2)
    give_jobs(world, 2)
    world.size, good, other = 4, world.add(), world.add(fault=fault)
    assert (world.up().status, world.runs[-1]) == (status, ["n2", "n3"])
    assert (good.takes_work, other.takes_work) == (True, not fault)


def test_an_attached_node_loses_its_taint_when_it_passes(passed):
    world = passed(quarantines=False)
    world.set_fault(host := world.host(0), "lost-device")
    world.look()
    world.set_fault(host, None)
    assert not host.takes_work
    assert (world.validate().status, host.takes_work) == ("passed", True)


def test_a_node_that_registers_again_is_released(passed):
    world = passed(holds_untested=True)
    old = world.hosts.pop("n0")
    again = world.add(name=old.name, instance=old.instance, boot=old.boot)
    assert not again.takes_work
    world.look()
    assert again.takes_work


def test_a_replacement_with_the_same_name_and_instance_is_not_blamed(passed):
    world = passed(holds_untested=True)
    world.set_fault(world.host(0), "gpu-memory-failed")
    assert world.validate().suspects == ["n0"]
    del world.hosts["n0"]
    new = world.add(name="n0", instance="i-0")
    assert (world.status().suspects, ("NodePassed", "n0") in world.look(1), new.takes_work) == ([], True, True)


def test_a_destroy_lifts_the_taints_and_a_watch_does_not_put_them_back(passed, monkeypatch):
    world = passed(quarantines=False)
    world.set_fault(host := world.host(0), "lost-device")
    world.look()
    forget_pool(world, world.spec)
    assert (host.takes_work, world.config_maps) == (True, {})
    assert Watch([world.spec], lambda _: False, None, SILENT, print)._pools(world) == []


def test_an_old_run_with_a_selector_does_not_release_a_bad_node(passed):
    world = passed()
    selected = world.spec.model_copy(update={"pool": "selected", "stack": ""})
    assert gate.validate(world, selected).status == "passed"
    world.set_fault(host := world.host(0), "gpu-memory-failed")
    world.validate()
    Watch([selected], lambda _: False, None, SILENT, print).once(world)
    assert not host.takes_work


def test_a_repair_does_not_wait_for_a_node_that_a_scale_in_has_cancelled(passed, monkeypatch):
    def terminate_and_scale_in(instance):
        world.remove(world.host(0))
        monkeypatch.setattr(world, "size_of", lambda _: 3)

    world = passed()
    world.set_fault(world.host(0), "gpu-memory-failed")
    world.validate()
    monkeypatch.setattr(world, "terminate", terminate_and_scale_in)
    result = world.repair()
    assert (result.error, [step.done for step in result.steps]) == (None, [True])


def test_a_node_that_vanishes_shows_at_once_is_told_later_and_clears(passed):
    world = passed(node_wait_seconds=600)
    world.remove(world.host(0))
    (said, *_) = world.status().reasons
    assert (said.code, "3 of 4" in said.message, world.look()) == ("missing-node", True, [])
    world.wait(minutes=11)
    assert (world.look(), world.status().status) == ([("PoolFailed", None)], "failed")
    world.add()
    assert (world.look(), world.status().status) == ([("NodePassed", "n4")], "passed")


def test_a_watch_outlasts_any_error_says_that_it_fails_and_finds_new_pools(passed, monkeypatch):
    world, warnings = passed(), []
    monkeypatch.setattr("gpuyard.watch.loop.look", lambda *_: {}["status"])
    monkeypatch.setattr("gpuyard.watch.glance.node_actions_for", lambda *_: None)
    watch = Watch([world.spec], lambda _: True, None, SILENT, lambda _, said: warnings.append(said))
    world.add()
    gate.validate(world, world.spec.model_copy(update={"pool": "new", "selector": {"pool": "new"}}))
    watch.one_round(world)
    for worker in watch._workers.values():
        worker.join()
    assert ([*watch.views], "KeyError" in warnings[0], watch.views["gpu"].is_look_failing) == (
        ["gpu", "new"],
        True,
        True,
    )


def test_a_repair_waits_for_a_jobs_launcher(passed):
    world = passed()
    host = world.host(1)
    launcher = {"metadata": {"name": "launcher", "namespace": "ml"}, "status": {}}
    host.has_job, host.job = True, lambda: launcher | {"spec": {"nodeName": host.name, "containers": [{}]}}
    world.set_fault(host, "lost-device")
    assert (world.look(1), world.touched, world.wrongs) == ([("NodeQuarantined", "n1")], [], [])


def test_a_node_is_not_blamed_for_the_time_that_our_hold_kept_its_driver_off(passed):
    world = passed(holds_new_nodes=True)
    world.remove(world.host(0))
    host = world.add(resources={"nvidia.com/gpu": "0"}, spec={"taints": [{"key": "gpuyard/untested"}]})
    assert (world.look(), world.look(), host.spec) == ([], [], {"taints": [], "unschedulable": True})
    world.wait(hours=1)
    assert world.look() == [("NodeQuarantined", host.name)]


@pytest.mark.parametrize("during", ["terminate", "_inspect"])
def test_settings_that_an_update_stores_meanwhile_are_kept(passed, monkeypatch, during):
    def after_an_update(*arguments):
        if during == "terminate" or not arguments[1].spec.only:
            record = read_records(world)["gpu"]
            write_record(world, "gpu", replace(record, spec=record.spec.model_copy(update={"timeout_seconds": 2460})))
        return original(*arguments)

    world = passed()
    original = getattr(world, during)
    monkeypatch.setattr(*((world, during) if during == "terminate" else (gate, "inspect")), after_an_update)
    world.set_fault(world.host(1), "lost-device")
    assert ("NodeReplaced", "n1") in world.look(1)
    assert read_records(world)["gpu"].spec.timeout_seconds == 2460


def test_a_refused_repair_saves_no_evidence_and_tests_nothing(passed, monkeypatch):
    world = passed()
    world.set_fault(world.host(0), "gpu-memory-failed")
    world.validate()
    world.host(0).has_job, runs = True, len(world.runs)
    with monkeypatch.context() as context:
        context.delattr("gpuyard.repair.repairer.Repairer._save_evidence")
        assert [world.look(1)[-1] for _ in range(3)] == [("NodeQuarantined", "n0")] * 3
    assert len(world.runs) == runs


def test_calibrate_measures_a_block_that_has_started_since_the_update(passed):
    world = passed()
    world.settings["pending"] = reason("no-record", "The block has not started.")
    assert next(repeated_runs(world, world.spec, 3, print)).status == world.status().status == "passed"


def test_the_wait_for_a_turn_and_every_run_share_one_timeout(passed, monkeypatch):
    def spend(seconds):
        elapsed[0] += seconds

    def inspect(kube, manifests, *rest):
        spend(manifests.spec.timeout_seconds * 0.4)
        ends.append(elapsed[0] + manifests.spec.timeout_seconds * 0.6)
        return world._inspect(kube, manifests, *rest)

    world, elapsed, ends = passed(2, timeout_seconds=1000, node_wait_seconds=100), [0], []
    give_jobs(world, 2)
    world.size, _ = 3, world.add()
    monkeypatch.setattr("time.monotonic", lambda: elapsed[0])
    with monkeypatch.context() as context:
        context.setattr(gate, "turn_at", lambda *given: nullcontext(spend(given[-1] / 5)))
        context.setattr(gate, "inspect", inspect)
        world.up()
    assert ends == [pytest.approx(1000)] * 2


def test_two_stacks_keep_their_own_records_of_pools_with_one_name(passed):
    world = passed()
    other = world.spec.model_copy(update={"stack": "other", "selector": {"team": "b"}, "nodes": 9})
    assert gate.validate(world, other).status == "failed"
    assert (world.status().status, len([name for name in world.config_maps if "verdict-gpu" in name])) == ("passed", 2)
    forget_pool(world, other)
    assert world.status().status == "passed"


def test_the_largest_pool_can_be_recorded_with_half_of_its_nodes_failed():
    with World(0).running() as world:
        for index in range(4096):
            name = f"ip-10-{index % 7}-{index // 256}-{index % 256}.us-east-2.compute.internal"
            ids = {part: str(uuid.uuid5(uuid.NAMESPACE_OID, f"{part}{index}")) for part in ("uid", "boot", "instance")}
            ids["instance"] = f"i-{ids['instance'].replace('-', '')[:17]}"
            world.add(name=name, fault="gpu-memory-failed" if index % 2 else None, **ids)
        world.size, world.settings["replace_command"] = 4096, "aws ec2 terminate-instances --instance-ids {instance_id}"
        assert world.validate().warnings == []
        assert (len(world.status().suspects), len(world.status().usable)) == (2048, 2048)
        world.size = 4097
        with pytest.raises(InputError, match="limit of 4096"):
            world.status()


def test_a_bad_node_that_registers_again_is_still_bad(passed):
    world = passed()
    world.set_fault(host := world.host(3), "gpu-memory-failed")
    world.validate(host)
    del world.hosts["n3"]
    world.look()
    again = world.add(name="n3", instance=host.instance, boot=host.boot, fault=host.fault)
    assert (world.status().suspects, world.look(), again.takes_work) == (["n3"], [("NodeQuarantined", "n3")], False)


def test_passes_with_other_partners_do_not_clear_a_pair_that_failed(passed):
    world = passed()
    a, b, c, d = world.hosts.values()
    world.is_fabric_closed = True
    world.validate(a, d)
    world.is_fabric_closed = False
    assert [world.validate(*pair).status for pair in ((a, b), (c, d))] == ["passed", "passed"]
    assert world.status().status == "failed"
    world.validate(a, d)
    assert world.status().status == "passed"


def test_a_watch_tries_a_pool_that_failed_with_no_suspect_again_after_an_hour(passed):
    world = passed()
    world.is_fabric_closed = True
    world.validate()
    world.is_fabric_closed, statuses = False, []
    for minutes in (20, 45):
        world.wait(minutes=minutes)
        world.look()
        statuses.append(world.status().status)
    assert statuses == ["failed", "passed"]


def test_a_reboot_does_not_let_a_lone_test_clear_a_fault_that_showed_across_nodes(passed):
    world = passed(3)
    world.set_fault(host := world.host(2), "gpudirect-off")
    world.validate()
    give_jobs(world, 2)
    host.boot = "rebooted"
    for _ in range(2):
        world.look()
        world.wait(hours=1)
    assert not host.takes_work


def test_a_watch_does_not_wait_for_a_node_that_is_starting_and_blames_one_that_never_does(passed):
    world = passed(3, node_wait_seconds=600)
    world.size = 4
    world.add(resources={"nvidia.com/gpu": "0"}, ready_since=(before := world.now))
    assert (world.look(), world.now) == ([], before)
    world.wait(minutes=11)
    assert world.look() == [("NodeQuarantined", "n3")]


def test_a_node_that_is_rebooted_by_hand_during_its_drain_is_left_running(passed, monkeypatch):
    world = passed()
    world.set_fault(host := world.host(0), "gpu-needs-reset")
    world.validate()
    with monkeypatch.context() as context:
        context.setattr("gpuyard.repair.repairer.drain", lambda *_: world.restart(host))
        assert "changed while it was being drained" in world.repair().error
    assert world.touched == []
