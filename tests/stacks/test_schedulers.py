import pytest
import yaml

from gpuyard.errors import InputError
from gpuyard.recipes.catalog import Catalog
from gpuyard.recipes.resolver import resolve
from gpuyard.validation.records.config_maps import read_records
from tests.aws_mocks import eks_stack
from tests.racks.stacks import values_of
from tests.support import ROOT

KUEUE = {"recipe.mixins": ["kueue", "monitoring"], "pools.spare": {"nodes": 1}}
SLURM = {"recipe.os": "ubuntu", "recipe.platform": "slurm"}
EXAMPLE = yaml.safe_load((ROOT / "examples/kueue-job.yaml").read_text())
PLACE = "topology.slinky.slurm.net/spec"


@pytest.fixture(scope="module")
def queued():
    return eks_stack(KUEUE)


def of_pool(program, kind, pool="gpu"):
    (item,) = [item for item in program.all(kind) if item.inputs["metadata"]["name"].startswith(pool)]
    return item.inputs


def test_kueue_installs_last_and_alone_and_its_queues_before_the_gpus(queued):
    kueue = queued.one("Release", "gpuyard-kueue")
    assert all(queued.waits_for(kueue, item) for item in queued.all("Release") if item is not kueue)
    assert all(queued.waits_for(queued.one("NodeGroup", "gpu-nodes"), item) for item in queued.all("LocalQueue"))


def test_the_queue_fits_the_pool_and_the_example_job(queued):
    topology, flavor, queue, local = (
        of_pool(queued, kind) for kind in ("Topology", "ResourceFlavor", "ClusterQueue", "LocalQueue")
    )
    levels, pod = [level["nodeLabel"] for level in topology["spec"]["levels"]], EXAMPLE["spec"]["template"]
    assert levels[3:] == [*pod["metadata"]["annotations"].values(), "kubernetes.io/hostname"]
    assert flavor["spec"]["topologyName"] == topology["metadata"]["name"]
    assert flavor["spec"]["nodeLabels"].items() <= queued.one("NodeGroup", "gpu-nodes").inputs["labels"].items()
    (group,) = queue["spec"]["resourceGroups"]
    quota = {item["name"]: item["nominalQuota"] for item in group["flavors"][0]["resources"]}
    assert (quota["nvidia.com/gpu"], quota["vpc.amazonaws.com/efa"], list(quota)) == (
        "16",
        "16",
        group["coveredResources"],
    )
    assert {name for part in pod["spec"]["containers"][0]["resources"].values() for name in part} <= quota.keys()
    assert local["metadata"] == {
        "name": EXAMPLE["metadata"]["labels"]["kueue.x-k8s.io/queue-name"],
        "namespace": "default",
    }


def test_kueue_is_told_not_to_evict_a_job_over_a_cordon(queued):
    gates = values_of(queued, "kueue")["controllerManager"]["featureGates"]
    assert {gate["name"]: gate["enabled"] for gate in gates} == {
        "TASReplaceNodeOnNodeTaints": False,
        "TASFailedNodeReplacementFailFast": False,
    }


@pytest.mark.parametrize("text", ["featureGates: {A: true}", '{"featureGates": {"A": true}}'])
def test_kueues_gates_are_given_in_one_place(text):
    twice = {"recipe.overrides.kueue.managerConfig.controllerManagerConfigYaml": text}
    with pytest.raises(InputError, match=r"controllerManager\.featureGates"):
        eks_stack(KUEUE | twice)


def test_another_depth_gets_new_names_since_kueue_refuses_edits(queued):
    older = eks_stack({"recipe.mixins": ["kueue"], "recipe.accelerator": "h100"})
    assert len(of_pool(older, "Topology")["spec"]["levels"]) == 4
    for kind in ("Topology", "ResourceFlavor"):
        assert of_pool(older, kind)["metadata"] != of_pool(queued, kind)["metadata"]


def test_workers_follow_the_gate_take_whole_nodes_and_hold_up_no_deletion():
    program = eks_stack(
        {**SLURM, "mirror": "mirror.example.com", "recipe.overrides.slurm.nodesetDefaults.slurmd.image.tag": "efa"}
    )
    workers = program.one("NodeSet")
    assert program.waits_for(workers, program.one("Measurement"))
    assert workers.request.deletedWith == program.one("Cluster").urn
    spec = workers.inputs["spec"]
    assert spec["slurmd"]["resources"]["limits"] == {"nvidia.com/gpu": "8", "vpc.amazonaws.com/efa": "8"}
    assert spec["slurmd"]["image"] == "mirror.example.com/slinkyproject/slurmd:efa"
    assert (spec["scalingMode"], spec["workloadDisruptionProtection"], spec["extraConf"]) == (
        "DaemonSet",
        False,
        "Gres=gpu:8",
    )


def test_slurm_is_told_to_manage_gpus_and_to_take_restarted_workers_back():
    query = {"service": "eks", "accelerator": "b200", "intent": "training", "os": "ubuntu", "platform": "slurm"}
    lines = resolve(Catalog(), query).values("slurm")["controller"]["extraConfMap"]
    assert lines == {"GresTypes": "gpu", "ReturnToService": "2"}


@pytest.mark.bench
@pytest.mark.long
def test_slurm_gets_only_nodes_that_the_gate_has_seen_and_follows_their_places(start_bench):
    bench = start_bench("gpuyard:pools.gpu.nodes=4", stack="eks-b200-ubuntu-training-slurm", faults=["fabric-manager"])
    kube = bench.kubelet.kube

    def places():
        nodes = kube.items("/api/v1/nodes", labelSelector="gpuyard/slurm")
        return sorted(node["metadata"]["annotations"][PLACE] for node in nodes)

    assert not bench.pulumi("up").ok
    assert (places(), kube.items("/apis/slinky.slurm.net/v1beta1/nodesets")) == ([], [])
    (suspect,) = bench.outputs()["validation"]["suspect_details"]

    assert bench.run("sh", "-c", suspect["replace_command"]).returncode == 0
    assert bench.pulumi("up").ok
    assert places() == [f"tree:root:nn-10000:nn-20000:nn-30000:nn-4000{leaf}" for leaf in (0, 0, 0, 1)]
    assert "nn-40001 Nodes=ip-" in bench.run("gpuyard", "topology", "-s", "eks-b200-ubuntu-training-slurm").stdout

    bench.account.fleet.terminate(bench.account.fleet.gpu_machines[0].provider_id.rpartition("/")[2])
    assert len(places()) == 3
    bench.account.fleet.gpu_machines[0].faults.add("bad-gpu")
    assert (bench.pulumi("up").ok, len(places())) == (False, 3), "a new node is tested before it gets a worker"
    assert bench.run("gpuyard", "repair", "--yes", "--allow-unreserved").returncode in (0, 3)
    assert bench.pulumi("up").ok
    assert ([place[-1] for place in places()], read_records(kube)["gpu"].verdict.status) == (list("0011"), "busy")

    bench.kubernetes.is_reachable = lambda: False
    assert bench.pulumi("destroy").ok
    assert not bench.account.store.resources
