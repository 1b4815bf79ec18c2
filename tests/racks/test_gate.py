"""The gate on simulated racks. The control plane is real, and its scheduler hands out the IMEX channels."""

import pytest

from gpuyard import INSTANCE_TYPES, Hardware
from gpuyard.errors import InputError
from gpuyard.fabric.job_settings import JobSettings
from gpuyard.fabric.racks import Racks, domains_path
from gpuyard.rehearsal.cluster.backend import KubernetesBackend
from gpuyard.rehearsal.cluster.charts import Release
from gpuyard.rehearsal.cluster.control_plane import control_plane
from gpuyard.rehearsal.cluster.kubelet import running_kubelet
from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.tools import tools_folder
from gpuyard.repair.retesting import run_on_nodes
from gpuyard.stacks.eks.fabric import EFA_ARM64
from gpuyard.training.job_pool import JobPool
from gpuyard.validation.health import read_health
from gpuyard.validation.model.spec import Published, Threshold
from gpuyard.validation.nodes.gpu_health import read_report
from gpuyard.validation.reports.page import as_html
from gpuyard.validation.reports.text import as_text
from gpuyard.validation.requested_run import pool_of
from gpuyard.validation.test_pods.pod_failures import pod_obstacle
from tests.support import codes
from tests.validation.pools import TAINT, Pool, eventually

pytestmark = [pytest.mark.bench, pytest.mark.xdist_group("racks")]


class RackPool(Pool):
    racks = Racks()

    def rack(self, *faults_by_node, **fields):
        clique = f"{len(self.machines):04}-{self.name}.1"
        for faults in faults_by_node:
            self.add(
                1,
                faults.split(),
                gpus=4,
                fabric_devices=4,
                full_fabric_devices=4,
                link_speed=0.5,
                clique=clique,
                **fields,
            )
        return self

    def names(self, *indexes):
        return [self.machines[index].name for index in indexes]

    def spec(self, **changes):
        fields = {
            "gpus_per_node": 4,
            "devices_per_node": 4,
            "fabric": EFA_ARM64.model_copy(update={"env": self.racks.env}),
            "threshold": Threshold(busbw=650, source="a test"),
            "published": Published(node=663),
            "hardware": Hardware.of(INSTANCE_TYPES["p6e-gb200.36xlarge"]),
            "racks": self.racks,
        }
        return super().spec(**fields | changes)

    def leftovers(self):
        claims = self.kube.items("/apis/resource.k8s.io/v1/resourceclaims")
        return [*super().leftovers(), *claims, *self.kube.items(domains_path("gpuyard"))]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with (
        control_plane(tools_folder(), tmp_path_factory.mktemp("racks") / "plane") as plane,
        running_kubelet(plane) as kubelet,
    ):
        kubelet.join(Machine("system"))
        kubelet.kube.create("/api/v1/namespaces", {"metadata": {"name": "gpu-operator"}})
        for chart, version, values in (
            ("gpu-operator", "v26.7.0", {"driver": {"enabled": False}}),
            ("aws-efa-k8s-device-plugin", "v0.5.30", {"tolerations": [TAINT]}),
            ("dra-driver-nvidia-gpu", "0.4.1", {"resources": {"gpus": {"enabled": False}}}),
        ):
            KubernetesBackend(plane).install(Release(chart, "gpu-operator", chart, version, values))
        yield kubelet


@pytest.fixture
def pool(cluster, tmp_path):
    made = RackPool(cluster, tmp_path)
    yield made
    for machine in made.machines:
        cluster.remove(machine.name)


def test_each_rack_is_measured_twice_and_then_all_together(pool):
    verdict = pool.rack("", "", "").rack("", "").rack("").validate()
    assert (verdict.status, verdict.warnings, verdict.fabric_measured, verdict.busbw) == ("passed", [], True, 830)
    figures = [(len(rack.nodes), rack.nvlink_busbw, rack.fabric_busbw) for rack in verdict.racks]
    assert (figures, verdict.across_racks_busbw) == ([(3, 830, 188), (2, 830, 337.5), (1, None, None)], 790)
    assert all(rack.name in report for rack in verdict.racks for report in (as_text(verdict), as_html([verdict])))

    moved = {"metadata": {"labels": {pool.racks.label: verdict.racks[1].name}}}
    pool.kube.send("PATCH", f"/api/v1/nodes/{pool.machines[0].name}", moved)
    assert "has another rack" in pool.standing().reasons[0].message


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("nvlink-fallback", "nvlink-fallback"),
        ("slow-adapters", "slow-fabric"),
        ("no-channel", "no-channel"),
        ("wrong-clique", "wrong-clique"),
    ],
)
def test_a_fault_is_named_with_its_node_and_the_other_rack_stays_usable(pool, fault, cause):
    verdict = pool.rack("", fault, "", "").rack("", "").validate()
    assert (verdict.status, cause in codes(verdict), verdict.suspects) == ("failed", True, pool.names(1))
    assert set(pool.names(4, 5)) <= set(verdict.usable)
    assert all(set(pair.nodes) <= set(verdict.racks[0].nodes) for pair in verdict.pairs)
    assert f"It is in rack {verdict.racks[0].name}" in as_text(verdict)


@pytest.mark.parametrize(
    ("faults", "causes"),
    [
        (["slow-rack", "", "", ""], {"low-bandwidth", "common-fault"}),
        (["slow-adapters"] * 4, {"slow-fabric", "slow-rack-fabric", "common-fault"}),
        (["wrong-clique"] * 4, {"wrong-clique", "common-fault"}),
    ],
)
def test_a_fault_of_a_whole_rack_blames_no_node(pool, faults, causes):
    verdict = pool.rack(*faults).rack("", "", "", "").validate()
    assert (verdict.status, set(codes(verdict)), verdict.suspects) == ("failed", causes, [])
    assert verdict.usable == pool.names(4, 5, 6, 7)
    assert verdict.racks[0].name in verdict.reasons[codes(verdict).index("common-fault")].message


def test_a_node_on_which_the_driver_does_not_start_is_named_before_any_pod_waits(pool):
    pool.rack("", "", "").settle()
    slices = "/apis/resource.k8s.io/v1/resourceslices"
    offered = eventually(lambda: pool.kube.items(slices, fieldSelector=f"spec.nodeName={pool.machines[1].name}"))
    pool.kube.delete(f"{slices}/{offered[0]['metadata']['name']}")
    verdict = pool.validate(node_wait_seconds=3)
    assert (codes(verdict), verdict.suspects, verdict.rounds) == (["no-channel"], pool.names(1), 0)


def test_the_host_may_supply_the_channel(pool):
    pool.racks = Racks(claims_channel=False)
    assert pool.rack("", "", host_runs_imex=True).validate().status == "passed"


def test_a_node_that_failed_in_its_rack_is_cleared_only_there(pool):
    pool.rack("", "nvlink-fallback", "", "").rack("", "").validate()
    suspect, others = pool.names(1), pool.names(4, 5)
    with pytest.raises(InputError, match="failed beside the nodes of its own rack"):
        pool_of([*suspect, *others], [pool.spec()], pool.kube)

    def retest(idle):
        return run_on_nodes(pool.kube, read_health(pool.kube, pool.spec()), suspect, idle, print, pool.folder)

    assert codes(retest([*suspect, *others])) == ["needs-partner"]
    pool.machines[1].faults.clear()
    verdict = retest(pool.names(0, 1, 4, 5))
    assert (verdict.status, verdict.nodes, pool.standing().suspects) == ("passed", pool.names(0, 1), [])


def test_a_real_report_gives_the_clique_and_the_tray(reference):
    report = read_report((reference / "gpu-health/nvidia-smi-q-x-gb200.xml").read_text())
    assert report.cliques == {"00000001-0000-0000-0000-000000000001.2"}
    assert report.tray == "chassis 1820000000001, slot 14, tray 4"


def slow_between_nodes(machine):
    machine.leaf = "another"
    machine.faults.add("slow-switch")


@pytest.mark.parametrize("size", [2, 4])
def test_a_retest_in_one_rack_is_compared_with_earlier_runs(pool, size):
    assert pool.rack(*[""] * 5).rack("", "").validate().status == "passed"
    slow_between_nodes(pool.machines[1])
    idle = pool.names(*range(size))
    verdict = run_on_nodes(pool.kube, read_health(pool.kube, pool.spec()), pool.names(1), idle, print, pool.folder)
    assert (verdict.status, "slow-rack-fabric" in codes(verdict)) == ("failed", True)


def test_the_adapters_of_a_pool_of_one_rack_are_judged_too(pool):
    slow_between_nodes(pool.rack(*[""] * 5).machines[4])
    assert pool.validate().suspects == pool.names(4)


def test_a_racks_failure_outlasts_a_change_elsewhere_and_jobs_avoid_that_rack(pool):
    assert pool.rack("", "", "").rack("", "", "").rack("", "", "").validate().status == "passed"
    pool.machines[0].faults.add("slow-rack")
    racks = [rack.name for rack in pool.validate().racks]
    pool.kube.send("PATCH", f"/api/v1/nodes/{pool.machines[3].name}", {"spec": {"unschedulable": True}})
    pool.kubelet.remove(pool.machines[4].name)
    pool.kubelet.join(pool.machines[4])
    standing = pool.standing()
    assert ("low-bandwidth" in codes(standing), standing.usable[-3:]) == (True, pool.names(6, 7, 8))
    assert not set(standing.usable) & set(pool.names(0, 1, 2))
    for settings in (JobSettings(), JobSettings(queue="gpu")):
        target = JobPool(pool.spec(), settings, "default", lambda: pool.kube).target(3, print)
        assert target.placement.too_small == racks[:2]


def test_one_node_is_not_held_to_the_floor_of_a_rack(pool):
    assert (pool.spec().bar_for(1), pool.spec().bar_for(2).busbw) == (None, 650)


def test_a_driver_that_is_gone_from_the_pool_blames_no_node(pool):
    pool.rack("", "", "").settle()
    slices = "/apis/resource.k8s.io/v1/resourceslices"
    eventually(lambda: len(pool.kube.items(slices)) == 3)
    pool.kube.delete(slices)
    health = read_health(pool.kube, pool.spec(node_wait_seconds=2))
    verdict = run_on_nodes(pool.kube, health, pool.names(1), [], print, pool.folder)
    assert (codes(verdict), verdict.suspects) == (["no-channel"], [])


def test_a_channel_that_cannot_be_prepared_is_an_obstacle():
    pod = {"spec": {"nodeName": "a"}, "status": {"phase": "Pending"}}
    found = pod_obstacle(pod, {"FailedPrepareDynamicResources": "label already exists for a different ComputeDomain"})
    assert (found.reason.code, found.node, "different ComputeDomain" in found.reason.message) == (
        "no-channel",
        "a",
        True,
    )


def test_a_suspect_in_a_rack_of_one_is_cleared_beside_another_rack(pool):
    assert pool.rack("", "", "").rack("gpudirect-off").validate().suspects == pool.names(3)
    pool.machines[3].faults.clear()
    health = read_health(pool.kube, pool.spec())
    verdict = run_on_nodes(pool.kube, health, pool.names(3), pool.names(0, 1, 3), print, pool.folder)
    assert (verdict.status, verdict.nodes, pool.standing().suspects) == ("passed", pool.names(0, 1, 3), [])


def test_a_node_whose_label_follows_it_out_of_its_clique_is_tested_again_and_pointed_out(pool):
    pool.rack("", "", "").validate()
    machine = pool.machines[2]
    machine.clique += "7"
    pool.kube.send(
        "PATCH", f"/api/v1/nodes/{machine.name}", {"metadata": {"labels": {pool.racks.label: machine.clique}}}
    )
    assert [name for name, own in read_health(pool.kube, pool.spec()).nodes.items() if own.is_due] == [machine.name]
    assert [(item.code, machine.name in item.message) for item in pool.validate().warnings] == [("wrong-clique", True)]
