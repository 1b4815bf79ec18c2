"""A suspect is neither forgotten, nor hidden by another, nor kept after it has recovered."""

import pytest

from gpuyard.repair.retesting import retest
from gpuyard.validation.gate import validate
from gpuyard.validation.health import read_health
from gpuyard.validation.model.findings import fault
from gpuyard.validation.nodes import status
from gpuyard.validation.test_pods import pod_failures
from gpuyard.validation.test_pods.manifests import RunManifests
from tests.validation.pools import Pool, use_a_gpu


def node_with(ready_since="2027-01-01T00:00:00Z", **agent):
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": ready_since}
    conditions = [ready, {"type": "AcceleratedHardwareReady", "status": "False", **agent}]
    return {"metadata": {"name": "n"}, "spec": {}, "status": {"conditions": conditions}}


@pytest.mark.parametrize(
    ("why", "message", "is_harmless"),
    [
        ("NvidiaXID63Error", "detected XID-63 on the instance", True),
        ("NvidiaNVLinkError", "detected XID-63 on the instance; detected NVLink errors", False),
        ("NvidiaXID63Error", "detected double bit errors; detected XID-63 on the instance", False),
        ("DCGMError", "detected NVLink errors; no answer", False),
        ("InterfaceNotUp", "ibp1s0 is not up; ibp2s0 is not up", True),
        ("InterfaceNotUp", "ibp1s0 is not up; ens5 is not up", False),
    ],
)
def test_a_harmless_message_hides_no_other(why, message, is_harmless):
    assert [found.is_warning for found in status.agent_findings(node_with(reason=why, message=message))] == [
        is_harmless
    ]


@pytest.mark.parametrize(("heard", "is_final"), [("2026-12-31T23:58:00Z", False), ("2027-01-01T00:01:00Z", True)])
def test_what_the_agent_said_before_a_reboot_is_waited_out(heard, is_final):
    spec = Pool(type("Kubelet", (), {"kube": None}), None).spec(nodes=1)
    node = node_with(lastHeartbeatTime=heard)
    assert bool(status.lasting_faults([node], [fault("node-condition", node="n")], spec)) == is_final


@pytest.mark.bench
def test_a_silent_node_hides_no_other_suspect_and_is_let_back_when_it_answers(pool, monkeypatch):
    def set_ready(status):
        conditions = [{"type": "Ready", "status": status}]
        pool.kube.send("PATCH", f"/api/v1/nodes/{silent}/status", {"status": {"conditions": conditions}})

    def due():
        return [name for name, own in read_health(pool.kube, pool.spec()).nodes.items() if own.is_due and own.suspect]

    monkeypatch.setattr(pod_failures, "_PATIENCE_SECONDS", 1)
    pool.add(4).add(faults=["bad-gpu"]).settle()
    silent, later, bad = (machine.name for machine in pool.machines[2:])
    assert pool.validate(quarantines=True).suspects == [bad]
    set_ready("Unknown")
    assert pool.validate(quarantines=True).suspects == [silent, bad]
    pool.machines[3].faults.add("gpu-needs-reset")
    assert pool.validate(quarantines=True).suspects == [silent, later, bad]
    assert due() == []
    set_ready("True")
    assert due() == [silent]
    assert retest(pool.kube, pool.spec(), print, pool.folder).status == "passed"
    assert pool.standing().quarantined == [later, bad]


@pytest.mark.bench
def test_a_host_that_fails_only_in_pairs_does_not_come_back_on_a_test_of_its_own(pool):
    (suspect,) = pool.add(3).add(faults=["hang"]).validate().suspect_details
    assert suspect.codes == ["bad-node"]
    pool.kubelet.remove(suspect.node)
    new = pool.add(host=pool.machines[3].host).machines[-1].name
    own = pool.spec(nodes=4)
    (again,) = validate(pool.kube, own.narrowed_to([new]), log_folder=pool.folder, own_spec=own).suspect_details
    assert (again.node, again.gpu_uuids[0] in suspect.gpu_uuids) == (new, True)


@pytest.mark.bench
def test_a_run_on_chosen_nodes_puts_one_pod_on_each_and_lists_no_node_in_its_job(pool):
    own = pool.add(5).settle().spec()
    chosen = [machine.name for machine in pool.machines[1:]]
    assert chosen[0] not in str(RunManifests(own.narrowed_to(chosen), "run").job("job", chosen, 60))
    verdict = validate(pool.kube, own.narrowed_to(chosen), log_folder=pool.folder, own_spec=own)
    assert (verdict.status, list(verdict.node_results)) == ("passed", chosen)


@pytest.mark.bench
def test_a_lone_new_node_behind_a_closed_security_group_is_not_one_to_replace(pool):
    is_open = [True]
    assert pool.add(3, fabric_is_open=lambda: is_open[0]).validate().status == "passed"
    is_open[0] = False
    for index in range(3):
        use_a_gpu(pool, index)
    new = pool.add(fabric_is_open=lambda: False).settle().machines[-1].name
    verdict = retest(pool.kube, pool.spec(), print, pool.folder)
    assert [(item.node, item.action) for item in verdict.suspect_details] == [(new, "none")]
