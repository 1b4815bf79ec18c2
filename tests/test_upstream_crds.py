"""Our custom resources against upstream's definitions, in a real API server, so their CEL rules apply too.

GPUYARD_CRDS names a folder with the CRD files of Kueue, Slinky, Kubeflow Trainer and prometheus-operator.
"""

import json
import os
from contextlib import chdir
from pathlib import Path

import pytest
import yaml

from gpuyard.rehearsal.cluster.backend import KubernetesBackend
from gpuyard.rehearsal.cluster.control_plane import control_plane
from gpuyard.rehearsal.tools import tools_folder
from tests.aws_mocks import eks_stack
from tests.support import gpuyard

FOLDER = os.environ.get("GPUYARD_CRDS")
pytestmark = [pytest.mark.bench, pytest.mark.skipif(not FOLDER, reason="GPUYARD_CRDS names no folder of CRDs")]


def test_every_custom_resource_is_accepted(tmp_path):
    stacks = [{"recipe.platform": "slurm", "recipe.mixins": ["kueue", "monitoring"]}, {"recipe.platform": "kubeflow"}]
    declared = [item for edits in stacks for item in eks_stack({"recipe.os": "ubuntu", **edits}).resources]
    ours = [item.inputs for item in declared if "." in item.inputs.get("apiVersion", "").replace("storage.k8s.io", "")]
    ours = json.loads(json.dumps(ours), parse_float=lambda text: int(float(text)))
    plan = ["--model=8b", "--nodes=2", "--sequence=8k", "--emit=trainjob", "--format=json"]
    with chdir(tmp_path):
        ours.append(json.loads(gpuyard("plan", *plan).stdout))
    with control_plane(tools_folder(), tmp_path / "plane") as plane:
        cluster = KubernetesBackend(plane)
        for namespace in {item["metadata"].get("namespace", "default") for item in ours}:
            plane.client().create("/api/v1/namespaces", {"metadata": {"name": namespace}})
        for file in Path(FOLDER).glob("*.yaml"):
            for definition in filter(None, yaml.load_all(file.read_text(), yaml.CSafeLoader)):
                cluster.create("CustomResourceDefinition", definition)
        accepted = {cluster.create(item["kind"], item)[1]["kind"] for item in ours}
    assert accepted >= {"Topology", "ResourceFlavor", "ClusterQueue", "LocalQueue", "NodeSet"}
    assert accepted >= {"ClusterTrainingRuntime", "TrainJob", "PrometheusRule"}
