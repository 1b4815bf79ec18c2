"""nvl72-attach on the real engine, with the DRA driver's real definition of a ComputeDomain."""

import json
from collections import Counter
from contextlib import nullcontext

import pytest
import yaml

from gpuyard.fabric.racks import domains_path
from gpuyard.kube.client import is_ready
from gpuyard.rehearsal.scenario import rehearse
from tests.racks.stacks import CLIQUE, PLACE
from tests.support import assert_passed, up
from tests.validation.pools import eventually

pytestmark = [pytest.mark.bench, pytest.mark.long]
SUBMIT = ["gpuyard", "submit", "--image=example.com/arm:1", "--kubeconfig"]


@pytest.fixture
def racks(start_bench, reference):
    """A full rack and a short one."""

    def start(*settings):
        bench = start_bench(
            "gpuyard:pools.gpu.nodes=22", *(f"gpuyard:{item}" for item in settings), stack="nvl72-attach"
        )
        (file,) = reference.glob("charts/dra-driver-*/crds/*.yaml")
        bench.kubernetes.create("CustomResourceDefinition", yaml.safe_load(file.read_text()))
        return bench

    return start


def submit(bench, *flags):
    return bench.run(*SUBMIT, str(bench.folder / "attached-kubeconfig"), *flags, "--", "torchrun", "train.py")


def running(kube, namespace, count):
    def found():
        pods = [pod for pod in kube.items(f"/api/v1/namespaces/{namespace}/pods") if is_ready(pod)]
        pods = [pod for pod in pods if pod["spec"].get("resourceClaims")]
        return len(pods) == count and pods

    return eventually(found)


def test_a_job_gets_its_channels_and_one_rack_and_kueue_gets_segments(racks):
    bench = racks()
    up(bench)
    assert_passed(bench, fabric_measured=True)
    verdict, kube = bench.outputs()["validation"], bench.kubelet.kube
    assert sorted(len(rack["nodes"]) for rack in verdict["racks"]) == [4, 18]

    assert submit(bench, "--name=big", "--nodes=6").returncode == 0
    placed = {pod["spec"]["nodeName"] for pod in running(kube, "default", 6)}
    assert [len(rack["nodes"]) for rack in verdict["racks"] if placed & set(rack["nodes"])] == [18]
    (domain,) = kube.items(domains_path("default"))
    assert domain["metadata"]["ownerReferences"][0]["name"] == "big"
    claims = kube.items("/apis/resource.k8s.io/v1/resourceclaims")
    assert {claim["status"]["allocation"]["devices"]["results"][0]["pool"] for claim in claims} == placed
    assert "only Kueue keeps a larger job in whole segments" in submit(bench, "--nodes=20").stderr
    (alone,) = [
        item for item in yaml.safe_load_all(submit(bench, "--gpus=1", "--dry-run").stdout) if item["kind"] != "Service"
    ]
    assert {"name": "NCCL_MNNVL_ENABLE", "value": "0"} in alone["spec"]["template"]["spec"]["containers"][0]["env"]

    kube.delete("/apis/batch/v1/namespaces/default/jobs/big")
    eventually(lambda: not kube.items("/apis/resource.k8s.io/v1/resourceclaims"))
    up(bench, "recipe.mixins[0]=kueue")
    assert_passed(bench, fabric_measured=True)
    for nodes, wanted in (
        (16, {"podset-required-topology": CLIQUE}),
        (20, {"podset-slice-required-topology": CLIQUE, "podset-slice-size": "4"}),
    ):
        *_, job = yaml.safe_load_all(submit(bench, f"--nodes={nodes}", "--dry-run").stdout)
        assert job["spec"]["template"]["metadata"]["annotations"] == {
            f"kueue.x-k8s.io/{key}": value for key, value in wanted.items()
        }
    assert (bench.pulumi("up").changes, bench.pulumi("destroy").ok) == (0, True)


def test_slurm_gets_a_block_for_each_rack_and_imex_and_follows_a_replaced_node(racks):
    bench = racks("recipe.platform=slurm")
    kube = bench.kubelet.kube

    def places():
        nodes = kube.items("/api/v1/nodes", labelSelector="gpuyard/slurm")
        return Counter((node["metadata"]["labels"][CLIQUE], node["metadata"]["annotations"][PLACE]) for node in nodes)

    up(bench)
    assert_passed(bench, fabric_measured=True)
    values, before = bench.kubernetes.releases["slurm/slurm"].values, places()
    (topology,) = yaml.safe_load(values["configFiles"]["topology.yaml"])
    assert {place for _, place in before} == {f"block:{item['block']}" for item in topology["block"]["blocks"]}
    assert (sorted(before.values()), values["controller"]["extraConfMap"]["SwitchType"]) == (
        [4, 18],
        "switch/nvidia_imex",
    )
    running(kube, "slurm", 22)
    assert bench.pulumi("up").changes == 0

    machine = bench.kubelet.machines["gpu-20"]
    bench.kubelet.remove(machine.name)
    machine.name = machine.provider_id = "gpu-new"
    bench.kubelet.slurm_jobs |= {"gpu-0", "gpu-19"}
    bench.kubelet.join(machine)
    up(bench)
    assert places() == before
    running(kube, "slurm", 22)

    emitted = bench.run(
        "gpuyard",
        "plan",
        "--model=8b",
        "--nodes=16",
        "--sequence=8k",
        "--emit=sbatch",
        "--image=a.io/b",
        "--format=json",
    )
    assert "#SBATCH --segment=16\n" in json.loads(emitted.stdout)["script"]
    assert "--emit sbatch" in submit(bench).stderr
    assert bench.pulumi("destroy").ok


@pytest.mark.parametrize(
    "settings",
    [
        ["service=gke", "os=cos"],
        ["service=eks", "platform=kubeflow"],
        ["service=oke", "overrides.dra-driver.enabled=false"],
    ],
)
def test_it_rehearses_on_each_clouds_racks(start_bench, settings):
    bench = start_bench(
        "gpuyard:pools.gpu.nodes=2", *(f"gpuyard:recipe.{item}" for item in settings), stack="nvl72-attach"
    )
    outcome = rehearse(bench, lambda name: nullcontext(lambda line: None))
    assert (outcome.exit_code, outcome.verdicts["gpu"].fabric_measured) == (0, True), outcome.as_json()
