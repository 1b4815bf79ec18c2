import json
import re
from contextlib import nullcontext
from functools import cache
from importlib.resources import files

import pytest

from gpuyard.components.gcp import gpu_pool
from gpuyard.errors import InputError
from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.cluster.nccl import all_reduce
from gpuyard.rehearsal.gcp import rules
from gpuyard.rehearsal.scenario import rehearse
from gpuyard.testing import CloudContract
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.stages.node_health import fabric_use
from gpuyard.validation.test_pods.jobs import GroupResult, PodResult
from tests.gke_mocks import CONFIG, STACK, computed, gke_stack
from tests.support import REMOVE, ROOT, codes, edited, guard_refusal, overlay, write_files

RESERVED = {"pools.gpu.spot": REMOVE, "pools.gpu.reservation": "a4-block"}
OPERATOR = "recipe.overrides.gpu-operator"


@pytest.fixture(scope="module")
def program():
    return gke_stack()


@pytest.fixture(scope="module")
def pool(program):
    return program.one("NodePool", "gpu-nodes")


class TestGke(CloudContract):
    config = CONFIG
    restarting_edit = edited(CONFIG, {"pools.gpu.diskGib": 500})
    computed = staticmethod(computed)


def test_each_interface_has_its_subnet_and_its_network_objects_before_the_pool(program, pool):
    names = ["gvnic-1", *(f"rdma-{number}" for number in range(8))]
    extras = pool.inputs["networkConfig"]["additionalNodeNetworkConfigs"]
    assert [item["subnetwork"] for item in extras] == [f"gpuyard-{name}" for name in names]
    for name, extra in zip(names, extras, strict=True):
        parameters = program.one("GKENetworkParamSet", f"gpuyard-{name}").inputs
        assert (parameters["metadata"]["name"], parameters["spec"]["vpc"]) == (name, extra["network"])
        assert program.waits_for(pool, program.one("Network", f"gpuyard-{name}"))
    assert program.waits_for(pool, program.one("DaemonSet"))


@cache
def discovery(api):
    return json.loads((files("googleapiclient") / f"discovery_cache/documents/{api}.json").read_text())["schemas"]


# The provider's names for what the REST API calls otherwise. None: it is the provider's own, or is in the URL.
RENAMED = {
    **dict.fromkeys(
        ("cluster", "router", "RouterNat.region", "location", "removeDefaultNodePool", "deletionProtection")
    ),
    **dict.fromkeys(("networkingMode", "maintenancePolicy")),
    "datapathProvider": "networkConfig.datapathProvider",
    "enableMultiNetworking": "networkConfig.enableMultiNetworking",
    "minMasterVersion": "initialClusterVersion",
    "nodeLocations": "locations",
    "nodeCount": "initialNodeCount",
    "guestAccelerators": "accelerators",
    "allows": "allowed",
    "protocol": "IPProtocol",
    "routingMode": "routingConfig.routingMode",
    "NodePool.nodeConfig": "config",
    "AcceleratorConfig.type": "acceleratorType",
    "AcceleratorConfig.count": "acceleratorCount",
}


def misfits(schemas, schema, value, path):
    schema = schemas.get(schema.get("$ref"), schema)
    if isinstance(value, list):
        yield from (found for item in value for found in misfits(schemas, schema["items"], item, path))
    elif isinstance(value, dict) and "properties" in schema:
        for key, item in value.items():
            if name := RENAMED.get(f"{schema.get('id')}.{key}", RENAMED.get(key, key)):
                inner = schema
                for part in name.split("."):
                    inner = schemas.get(inner.get("$ref"), inner)["properties"][part]
                yield from misfits(schemas, inner, item, f"{path}.{key}")
    elif value not in schema.get("enum", [value]):
        yield f"{path}: {value}"


@pytest.mark.parametrize("edits", [{}, RESERVED])
def test_names_and_enums_fit_googles_api_descriptions(edits):
    checked = [item for item in gke_stack(edits).resources if re.match("gcp:(compute|container)", item.type)]
    assert len(checked) == 20
    for item in checked:
        schemas = discovery(re.split("[:/]", item.type)[1] + ".v1")
        assert list(misfits(schemas, schemas[item.kind], item.inputs, item.name)) == []


def test_a_reservation_gives_the_size_and_takes_no_placement():
    pool = gke_stack({**RESERVED, "pools.gpu.nodes": REMOVE}).one("NodePool", "gpu-nodes").inputs
    assert (pool["nodeCount"], pool["nodeConfig"]["spot"], "placementPolicy" in pool) == (4, False, False)
    assert pool["nodeConfig"]["reservationAffinity"]["values"] == ["projects/ours/reservations/a4-block"]


def test_a_block_of_a_shared_reservation_is_named_in_full_and_not_looked_up():
    name = "projects/theirs/reservations/big/reservationBlocks/big-block-0001"
    pool = gke_stack({**RESERVED, "pools.gpu.reservation": name}, lookup=None).one("NodePool", "gpu-nodes")
    assert pool.inputs["nodeConfig"]["reservationAffinity"]["values"] == [name]


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"pools.gpu.spot": False}, "pools.gpu.reservation: missing. Google does not sell a4-highgpu-8g on demand"),
        ({"expiry.at": "2099-01-01T00:00:00Z"}, "expiry.at: it would have no effect .* on gke"),
        ({"tags.team": "ml", "storage.checkpoints": True}, "(?s)storage.checkpoints: .*tags: "),
        ({"pools.gpu.image": "x"}, "pools.gpu.image: it would have no effect"),
        ({"gcp:project": REMOVE}, "gcp:project: missing. Run `pulumi config set"),
        ({"pools.gpu.zone": REMOVE}, "pools.gpu.zone: missing.* us-central1-b"),
        ({"pools.gpu.zone": "us-east1-b"}, "is not in gcp:region us-central1"),
        ({"pools.more": {"nodes": 1, "spot": True, "zone": "us-central1-a"}}, "pools.more.zone: .* one RoCE network"),
        ({"pools.2nd": {"nodes": 1, "spot": True}}, "pools.2nd: GKE does not accept this name"),
        ({"pools.gpu.instanceType": "p6-b200.48xlarge"}, "pools.gpu.instanceType: .* not built on GKE"),
        ({"cluster.publicCidrs": []}, "nothing could reach a private endpoint"),
        ({**RESERVED, "pools.gpu.reservation": "a b"}, "pools.gpu.reservation: 'a b' is refused"),
        ({**RESERVED, "pools.gpu.reservation": "absent"}, "ours has no reservation absent in us-central1-b"),
        (
            {**RESERVED, "pools.more": {"nodes": 3, "reservation": "a4-block"}},
            "has 4 nodes, and the stack asks for 5",
        ),
    ],
)
def test_refusals(edits, message):
    with pytest.raises(InputError, match=message):
        gke_stack(edits)


@pytest.mark.parametrize(
    ("path", "value", "restarts"),
    [
        ("pools.gpu.nodes", 3, False),
        ("pools.gpu.labels.team", "ml", False),
        ("cluster.version", "1.36", False),
        ("cluster.systemNodes", 3, False),
        ("cluster.systemInstanceType", "n2-standard-8", False),
        ("cluster.publicCidrs", ["192.0.2.0/24"], False),
        ("pools.gpu.diskGib", 500, True),
        ("pools.gpu.zone", "us-central1-a", True),
        ("pools.gpu", {"nodes": 2, "zone": "us-central1-b", "reservation": "a4-block"}, True),
    ],
)
def test_the_guard_asks_exactly_when_the_nodes_would_change(program, path, value, restarts):
    after = gke_stack({path: value})
    old, new = (
        {**inputs, "nodeCount": 0, "nodeConfig": {**inputs["nodeConfig"], "labels": None}}
        for inputs in (item.one("NodePool", "gpu-nodes").inputs for item in (program, after))
    )
    assert (old != new, bool(guard_refusal(program, gke_stack, {path: value}))) == (restarts, restarts)


def test_the_kubernetes_provider_waits_for_the_cpu_pool(program):
    assert program.waits_for(program.one("kubernetes"), program.one("NodePool", "gpuyard-system"))


def test_plain_verbs_are_not_taken_for_gib(program):
    spec = GateSpec.model_validate_json(program.one("Measurement").inputs["spec"])
    machines = [Machine(name, fabric_devices=8, network=name) for name in ("gIB", "IB")]
    outcomes = all_reduce(machines, ["gIB", "IB"], 8, 16 * 2**30)
    pods = [PodResult(index, machines[index].name, code, log) for index, (code, log) in enumerate(outcomes)]
    found = [(item.node, item.reason.code) for item in fabric_use(GroupResult("job", ["gIB", "IB"], pods), spec)]
    assert found == [("IB", "transport-unproven")]


class TestFieldReports:
    def test_local_ssds_are_declared_so_the_pool_is_not_replaced_each_time(self, pool):
        """hashicorp/terraform-provider-google 17068."""
        omitted = edited({":": pool.inputs}, {":.nodeConfig.ephemeralStorageLocalSsdConfig": REMOVE})[":"]
        assert rules.replacing_inputs("NodePool", pool.inputs, pool.inputs) == []
        assert rules.replacing_inputs("NodePool", omitted, omitted) == ["nodeConfig"]

    def test_the_quota_for_critical_pods_precedes_the_operator(self, program, tmp_path):
        """NVIDIA/aicr 915."""
        assert program.waits_for(program.one("Release"), program.one("ResourceQuota"))
        operator = {"name": "gpu-operator", "valuesFile": "components/gpu-operator/values-gke-cos.yaml"}
        bare = overlay("gke-cos", criteria={"service": "gke", "os": "cos"}, componentRefs=[operator])
        with pytest.raises(InputError, match="only against a ResourceQuota"):
            gke_stack({"recipe.data": "data"}, project=write_files(tmp_path, {"data/gke-cos.yaml": bare}))

    def test_the_toolkit_leaves_containerds_config_alone(self):
        """NVIDIA/gpu-operator 1577. A list in an override replaces the overlay's."""
        with pytest.raises(InputError, match="without RUNTIME_CONFIG_SOURCE=file"):
            gke_stack({f"{OPERATOR}.toolkit.env": [{"name": "OTHER", "value": "1"}]})

    @pytest.mark.parametrize(
        ("edits", "message"),
        [
            ({f"{OPERATOR}.devicePlugin.enabled": True}, "two would contend"),
            ({"pools.gpu.labels.gke-no-default-nvidia-gpu-device-plugin": "true"}, "without a driver"),
        ],
    )
    def test_the_gpus_have_exactly_one_owner(self, edits, message):
        """NVIDIA/aicr 1755 and 2047."""
        with pytest.raises(InputError, match=message):
            gke_stack(edits)

    def test_the_automatic_network_profile_is_not_used(self, pool):
        """llm-d/llm-d 2379."""
        assert set(pool.inputs["networkConfig"]) == {"additionalNodeNetworkConfigs", "enablePrivateNodes"}

    def test_another_driver_version_needs_consent(self, program, monkeypatch):
        """hashicorp/terraform-provider-google 23248."""
        monkeypatch.setattr(gpu_pool, "DRIVER_VERSION", "DEFAULT")
        monkeypatch.setattr("gpuyard.stacks.gke.cloud.DRIVER_VERSION", "DEFAULT")
        assert "2 of 2 nodes in pool gpu, because of GKE's driver version" in guard_refusal(program, gke_stack)


def test_neither_the_platform_nor_the_gate_knows_a_cloud_by_name():
    sources = [*ROOT.glob("components/kubernetes/*.py"), *ROOT.glob("gpuyard/validation/*.py")]
    naming = [path.name for path in sources if re.search(r"""["'](eks|gke|aks|oke)["']""", path.read_text())]
    assert naming == []


@pytest.mark.bench
@pytest.mark.long
def test_it_rehearses_and_a_tcp_fallback_fails_it(start_bench):
    bench = start_bench(stack=STACK, faults=["tcp-fallback"])
    failed = bench.pulumi("up")
    assert (failed.ok, "tcp-fallback" in failed.output, "gcloud compute instances delete" in failed.output) == (
        False,
        True,
        True,
    )
    bench.kubelet.machines[bench.faults[0].node].faults.clear()
    outcome = rehearse(bench, lambda name: nullcontext(lambda line: None))
    assert (outcome.exit_code, outcome.verdicts["gpu"].fabric_measured, codes(outcome.verdicts["gpu"])) == (0, True, [])
