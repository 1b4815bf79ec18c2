"""What a stack declares for racks, on mocks."""

import pytest
import yaml

from gpuyard.errors import InputError
from gpuyard.project.state import Deployment
from tests.aws_mocks import eks_stack
from tests.pinned_charts import chart_defaults
from tests.racks.stacks import CHANNEL_CLASS, CLIQUE, nodes_in, rack_stack, spec_of, values_of

KUEUE, BY_HOST = {"recipe.mixins": ["kueue"]}, {"recipe.overrides.dra-driver.enabled": False}


def charts(program):
    return {item.inputs["name"] for item in program.all("Release")}


@pytest.mark.parametrize(
    ("edits", "resource", "root", "image"),
    [
        ({}, "rdma/ib", "/run/nvidia/driver", "coreweave"),
        ({"recipe.service": "eks"}, "vpc.amazonaws.com/efa", "/", "hpc-cloud"),
        ({"recipe.service": "eks", "recipe.os": "ubuntu"}, "vpc.amazonaws.com/efa", "/run/nvidia/driver", "hpc-cloud"),
        ({"recipe.service": "gke", "recipe.os": "cos"}, None, "/home/kubernetes/bin/nvidia", "diagnostic-arm64"),
        ({"recipe.service": "aks"}, "rdma/ib", "/run/nvidia/driver", "coreweave"),
        ({"recipe.service": "oke"}, None, "/", "ocir.io"),
        ({"recipe.service": "oke", "pools.gpu.fabric.profile": "oke"}, None, "/", "ocir.io"),
    ],
)
def test_each_cloud_has_its_adapters_its_image_and_its_drivers_folder(edits, resource, root, image):
    program = rack_stack(edits)
    spec = spec_of(program)
    assert (spec.gpus_per_node, spec.devices_per_node, spec.fabric.device_resource) == (4, 4, resource)
    assert (values_of(program, "dra-driver")["nvidiaDriverRoot"], image in spec.fabric.image) == (root, True)
    assert (spec.threshold.busbw, spec.bar_for(2).busbw, spec.fabric.env["NCCL_CUMEM_ENABLE"]) == (650, 650, "1")
    assert "x86" not in str(spec.fabric.test_env)


@pytest.mark.parametrize(
    ("edits", "classes", "installs", "claims"),
    [
        ({}, [], True, True),
        ({}, [CHANNEL_CLASS], False, True),
        (BY_HOST, [CHANNEL_CLASS], False, True),
        (BY_HOST, [], False, False),
    ],
)
def test_the_driver_is_installed_only_where_it_is_absent(edits, classes, installs, claims):
    program = rack_stack(KUEUE | edits, classes=classes)
    spec = spec_of(program)
    assert ("dra-driver" in charts(program), spec.claims_channel) == (installs, claims)
    assert ("NVIDIA_IMEX_CHANNELS" in spec.fabric.env, "deviceClassMappings" in str(values_of(program, "kueue"))) == (
        not claims,
        claims,
    )
    assert any("dra-driver" in item.name for item in spec.expected_resources) == installs


def test_the_stacks_own_driver_is_not_taken_for_somebody_elses():
    release = {
        "type": "kubernetes:helm.sh/v3:Release",
        "urn": "urn:pulumi:s::p::gpuyard:kubernetes:Platform$x::gpuyard-dra-driver",
    }
    deployed = Deployment({"resources": [release | {"inputs": {"name": "dra-driver", "namespace": "dra-driver"}}]})
    assert "dra-driver" in charts(rack_stack(classes=[CHANNEL_CLASS], deployed=deployed))


def test_kueue_gets_the_rack_as_a_level_and_a_channel_for_each_node(reference):
    program = rack_stack(KUEUE)
    assert [level["nodeLabel"] for level in program.one("Topology").inputs["spec"]["levels"]] == [
        CLIQUE,
        "kubernetes.io/hostname",
    ]
    (flavor,) = program.one("ClusterQueue").inputs["spec"]["resourceGroups"][0]["flavors"]
    ours, theirs = (
        yaml.safe_load(values["managerConfig"]["controllerManagerConfigYaml"])
        for values in (values_of(program, "kueue"), chart_defaults(reference, "kueue"))
    )
    (mapping,) = ours.pop("resources")["deviceClassMappings"]
    assert (ours, mapping["deviceClassNames"]) == (theirs, [CHANNEL_CLASS])
    assert {"name": mapping["name"], "nominalQuota": "18"} in flavor["resources"]


def test_what_cannot_work_is_refused_by_name():
    for edits in ({"recipe.accelerator": "gb200"}, {"pools.gpu.instanceType": "p6e-gb200.36xlarge"}):
        with pytest.raises(InputError, match=r"(does not build).*nvl72-attach"):
            eks_stack(edits)
    without_plugin = [node | {"status": {}} for node in nodes_in(2)]
    for edits, cluster, message in (
        (
            {},
            {"nodes": without_plugin, "classes": ["gpu.nvidia.com"]},
            "pools.gpu: its GPUs are handed out by DRA alone",
        ),
        ({}, {"version": "v1.33.5"}, "needs Kubernetes 1.34.2"),
        ({"pools.gpu.instanceType": "p6-b200.48xlarge"}, {}, "pools.gpu.instanceType: p6-b200.48xlarge has b200"),
        ({"validation.repair": 1}, {}, "validation.repair: gpuyard cannot reboot"),
        ({"watch": {"enabled": True, "repair": 1}}, {}, "watch.repair: the watch cannot"),
        ({"recipe.platform": "slurm", "teams.vision": {"nodes": 1}}, {}, "teams: with `platform: slurm`"),
    ):
        with pytest.raises(InputError, match=message):
            rack_stack(edits, **cluster)


def test_somebody_elses_driver_is_not_replaced_while_they_reinstall_it():
    gate = rack_stack(classes=[CHANNEL_CLASS]).one("Measurement")
    deployed = Deployment(
        {"resources": [{"type": gate.type, "urn": gate.urn, "inputs": gate.inputs, "outputs": gate.inputs}]}
    )
    with pytest.raises(InputError, match="own DRA driver is gone"):
        rack_stack(deployed=deployed)
    assert "dra-driver" in charts(rack_stack({"recipe.overrides.dra-driver.enabled": True}, deployed=deployed))
