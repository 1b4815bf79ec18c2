"""The stack nvl72-attach, on mocks."""

import json

from gpuyard.kube.survey import Survey
from gpuyard.testing import declare_stack
from gpuyard.validation.model.spec import GateSpec
from tests.support import KUBECONFIG, edited, shipped

CLIQUE, PLACE = "nvidia.com/gpu.clique", "topology.slinky.slurm.net/spec"
CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
SELECTOR = shipped("nvl72-attach")["gpuyard:pools"]["gpu"]["selector"]


def nodes_in(*sizes):
    """Nodes are dealt to the racks in turn, so that their names do not tell."""
    racks = [rack for slot in range(max(sizes)) for rack, size in enumerate(sizes) if slot < size]
    return [
        {
            "metadata": {"name": f"gpu-{index:02}", "labels": {**SELECTOR, CLIQUE: f"uuid.{rack}"}},
            "status": {"allocatable": {"nvidia.com/gpu": "4"}},
        }
        for index, rack in enumerate(racks)
    ]


def rack_stack(edits=None, *, nodes=(), classes=(), version="v1.35.0", **options):
    config = edited(shipped("nvl72-attach"), {"attach.kubeconfig": json.dumps(KUBECONFIG), **(edits or {})})
    existing = Survey(version, device_classes=tuple(classes), list_nodes=lambda: list(nodes))
    return declare_stack(config, existing=existing, **options)


def spec_of(program):
    return GateSpec.model_validate_json(program.one("Measurement").inputs["spec"])


def values_of(program, component):
    return json.loads(program.one("Release", f"gpuyard-{component}").inputs["valueYamlFiles"][0].text)
