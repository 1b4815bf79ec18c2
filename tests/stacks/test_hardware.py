"""Instance types beside the B200, the user's own among them, and what eksctl users expect of a pool."""

import base64
import email
import json
import subprocess

import pytest

from gpuyard import GateSpec, Hardware, InputError
from gpuyard.testing import declare_stack
from tests.aws_mocks import eks_stack
from tests.support import KUBECONFIG, write_files


def spec_of(program):
    return GateSpec.model_validate_json(program.one("Measurement").inputs["spec"])


@pytest.mark.parametrize(("memory", "gib"), [(22, 4), (40, 8), (80, 16), (268, 16), (None, 16)])
def test_the_largest_message_fits_three_times_in_a_gpu(memory, gib):
    assert Hardware(gpu_memory_gib=memory).largest_bytes == gib * 2**30


@pytest.mark.parametrize(
    ("edits", "gpus", "devices", "threshold"),
    [
        ({"recipe.accelerator": "l4"}, 1, 1, None),
        ({"recipe.accelerator": "a100"}, 8, 4, None),
        ({"recipe.accelerator": "h200", "pools.gpu.instanceType": "p5e.48xlarge"}, 8, 32, 300),
    ],
)
def test_each_type_is_gated_across_its_nodes(edits, gpus, devices, threshold):
    spec = spec_of(eks_stack(edits))
    assert (spec.gpus_per_node, spec.devices_per_node, spec.threshold and spec.threshold.busbw) == (
        gpus,
        devices,
        threshold,
    )
    assert spec.crosses_fabric


def test_a_stack_file_can_add_a_type():
    described = {"gpus": 4, "gpuMemoryGib": 22, "vcpus": 96, "fabricDevices": 1, "dollarsPerHour": 6.5}
    program = eks_stack(
        {
            "recipe.accelerator": "l4",
            "instanceTypes": {"g6.24xlarge": described},
            "pools.gpu.instanceType": "g6.24xlarge",
        }
    )
    assert program.one("LaunchTemplate", "gpu-nodes").inputs["instanceType"] == "g6.24xlarge"
    assert (spec_of(program).gpus_per_node, program.result["pools"]["gpu"]["cost_per_hour"]) == (4, 13)
    with pytest.raises(InputError, match=r"instanceTypes\.g6\.24xlarge: no pool has"):
        eks_stack({"instanceTypes": {"g6.24xlarge": described}})


def test_a_refusal_lists_only_what_would_be_accepted():
    with pytest.raises(InputError, match=r"only in UltraServers.*Known: p6-b200\.48xlarge\. Describe"):
        eks_stack({"pools.gpu.instanceType": "p6e-gb200.36xlarge"})


def test_an_attached_pool_on_another_fabric_borrows_no_figure():
    def published(**pool):
        recipe = {"service": "eks", "accelerator": "b200", "intent": "training"}
        pools = {"gpu": {"nodes": 2, "selector": {"a": "b"}, **pool}}
        config = {
            "gpuyard:recipe": recipe,
            "gpuyard:pools": pools,
            "gpuyard:attach": {"kubeconfig": json.dumps(KUBECONFIG)},
        }
        return spec_of(declare_stack(config)).published.pair

    assert (published(), published(fabric={"profile": "infiniband"})) == (684, None)


def test_whatever_must_run_on_a_tainted_pool_tolerates_it():
    taints = [{"key": "team", "value": "ml"}, "spare:NoExecute"]
    program = eks_stack({"pools.gpu.taints": taints, "recipe.platform": "kubeflow", "recipe.mixins": ["kueue"]})
    assert program.one("NodeGroup", "gpu-nodes").inputs["taints"][1:] == [
        {"key": "team", "value": "ml", "effect": "NO_SCHEDULE"},
        {"key": "spare", "effect": "NO_EXECUTE"},
    ]
    operator, efa = (
        json.loads(program.one("Release", f"gpuyard-{name}").inputs["valueYamlFiles"][0].text)
        for name in ("gpu-operator", "aws-efa")
    )
    (job,) = program.one("ClusterTrainingRuntime").inputs["spec"]["template"]["spec"]["replicatedJobs"]
    holders = [operator["daemonsets"], operator["node-feature-discovery"]["worker"], efa]
    for holder in [*holders, program.one("ResourceFlavor").inputs["spec"], job["template"]["spec"]["template"]["spec"]]:
        assert {item["key"] for item in holder["tolerations"]} == {"nvidia.com/gpu", "team", "spare"}


@pytest.mark.parametrize("os", ["amazonlinux", "ubuntu"])
def test_a_boot_script_reaches_the_node_as_it_was_written(tmp_path, os):
    script = "#!/bin/sh\ncat <<'EOF'\n--GPUYARD--\n# $HOME `id` é\nEOF\n".ljust(7990, "#")
    write_files(tmp_path, {"boot.sh": script, "var/lib/x": ""})
    program = eks_stack({"recipe.os": os, "pools.gpu.bootScript": "boot.sh"}, project=tmp_path)
    data = base64.b64decode(program.one("LaunchTemplate", "gpu-nodes").inputs["userData"]).decode()
    assert len(data.encode()) < 15_000
    if os == "amazonlinux":
        _, part = email.message_from_string(data).get_payload()
        ours = part.get_payload()
    else:
        ours = "\n".join(data.splitlines()[-5:-2])
        assert "bootstrap.sh" in data.splitlines()[-2]
    done = subprocess.run(
        ["bash", "-c", ours], env={"GPUYARD_ROOT": tmp_path, "PATH": "/usr/bin:/bin"}, capture_output=True
    )
    assert done.stdout.decode() == "--GPUYARD--\n# $HOME `id` é\n"


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"pools.gpu.bootScript": "absent.sh"}, "pools.gpu.bootScript: absent.sh: cannot be read"),
        ({"pools.gpu.taints": ["nvidia.com/gpu:NoSchedule"]}, "pools.gpu.taints: .* once"),
        ({"pools.gpu.taints": [{"key": "a", "efect": "NoExecute"}]}, r"taints\[0\].efect: unknown key. Did you mean"),
        ({"cluster.addons": {"coredns": None}}, "cluster.addons.coredns: it is always installed"),
        ({"cluster.addons": {"a": {"version": "v1.7"}}}, 'cluster.addons.a.version: "v1.7" is refused'),
        ({"cluster.addons": {"absent": None}}, "cluster.addons.absent: EKS has no such"),
        ({"cluster.addons": {"a": {"serviceAccount": "a"}}}, "cluster.addons.a.roleArn: missing"),
        ({"cluster": {"name": "theirs", "addons": {"a": {}}}}, "cluster.addons: the cluster is supplied"),
    ],
)
def test_refusals(edits, message):
    with pytest.raises(InputError, match=message):
        eks_stack(edits)


def test_an_addon_waits_for_a_node_and_gets_its_settings():
    program = eks_stack(
        {"cluster.addons": {"metrics-server": {"version": "v0.8.0-eksbuild.1", "configuration": {"replicas": 1}}}}
    )
    addon = program.one("Addon", "gpuyard-metrics-server")
    assert (addon.inputs["addonVersion"], addon.inputs["configurationValues"]) == (
        "v0.8.0-eksbuild.1",
        '{"replicas": 1}',
    )
    assert program.waits_for(addon, program.one("NodeGroup", "gpuyard-system"))
