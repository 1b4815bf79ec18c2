import base64
import email
import json

import pytest
import yaml

from gpuyard.errors import InputError
from gpuyard.repair.node_actions import node_actions_for
from gpuyard.validation.model.spec import CloudAccess, GateSpec
from tests.aws_mocks import eks_stack, pool
from tests.released import released_on_mocks

HELD = {"pools.gpu.holdUntested": True, "pools.gpu.taints": ["team=ml:NoSchedule"]}
TAINTS = "gpuyard/untested=true:NoSchedule,nvidia.com/gpu=true:NoSchedule,team=ml:NoSchedule"


def inputs(program, kind, name):
    return next(item.inputs for item in program.all(kind) if item.name == name)


def user_data(program):
    return base64.b64decode(inputs(program, "LaunchTemplate", "gpu-nodes")["userData"]).decode()


def spec_of(program):
    return GateSpec.model_validate_json(program.one("Measurement").inputs["spec"])


@pytest.mark.parametrize("os", ["amazonlinux", "ubuntu"])
def test_holding_is_the_node_groups_taint_alone_and_jobs_do_not_tolerate_it(os):
    held, open = (eks_stack({**HELD, "recipe.os": os, "pools.gpu.holdUntested": is_on}) for is_on in (True, False))
    assert "gpuyard/untested" in [taint["key"] for taint in inputs(held, "NodeGroup", "gpu-nodes")["taints"]]
    assert user_data(held) == user_data(open)
    assert [item["key"] for item in spec_of(held).tolerations] == ["team"]


def test_a_pool_that_holds_at_boot_registers_every_taint_in_one_flag():
    taints = {"hold_untested": True, "taints": [{"key": "team", "value": "ml", "effect": "NoSchedule"}]}
    (config,) = email.message_from_string(user_data(pool(**taints)[0])).get_payload()
    assert yaml.safe_load(config.get_payload())["spec"]["kubelet"]["flags"] == [f"--register-with-taints={TAINTS}"]
    assert f"node_taint={TAINTS}\n" in user_data(pool(**taints, os="ubuntu", image="ami-0000000a")[0])


def test_auto_repair_has_the_safe_settings_and_an_agent_that_tolerates_the_gpu_taint():
    program = eks_stack({"pools.gpu.autoRepair": True})
    config = inputs(program, "NodeGroup", "gpu-nodes")["nodeRepairConfig"]
    assert (config["maxParallelNodesRepairedCount"], config["maxUnhealthyNodeThresholdCount"]) == (1, 1)
    assert {item["nodeUnhealthyReason"]: item["repairAction"] for item in config["nodeRepairConfigOverrides"]} == {
        **dict.fromkeys(("NvidiaXID63Error", "DCGMError"), "NoAction"),
        **dict.fromkeys(("DCGMHealthCode120", "DCGMHealthCode101", "DCGMHealthCode80"), "Replace"),
        "DCGMHealthCode81": "Reboot",
    }
    values = inputs(program, "Addon", "gpuyard-eks-node-monitoring-agent")["configurationValues"]
    assert json.loads(values) == {"dcgmAgent": {"tolerations": [{"operator": "Exists"}]}}
    assert "nodeRepairConfig" not in inputs(released_on_mocks(""), "NodeGroup", "gpu-nodes")


@pytest.mark.parametrize(
    ("edits", "said"),
    [
        ({"pools.gpu.autoRepair": True, "validation.repair": 1}, "autoRepair: with validation.repair too"),
        ({"pools.gpu.autoRepair": True, "recipe.os": "ubuntu"}, "false alarm"),
        ({"pools.gpu.autoRepair": True, "cluster.name": "theirs"}, "never changed"),
        (
            {"pools.gpu.autoRepair": True, "cluster.addons.eks-node-monitoring-agent.version": "v1.6.0-eksbuild.1"},
            "v1.6.0",
        ),
        ({"pools.gpu.holdUntested": True, "validation.enabled": False}, "no node would ever"),
        ({"validation.repair": 1, "validation.enabled": False}, "validation.repair"),
    ],
)
def test_what_cannot_work_is_refused(edits, said):
    with pytest.raises(InputError, match=said):
        eks_stack(edits)


def test_a_record_in_the_cluster_cannot_choose_what_is_imported():
    spec = spec_of(eks_stack()).model_copy(update={"cloud": CloudAccess(node_actions="os:system")})
    with pytest.raises(InputError, match="no installed cloud"):
        node_actions_for(None, spec)
