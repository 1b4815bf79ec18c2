"""Our custom resources against upstream's definitions, in a real API server, so their CEL rules apply too."""

import json
from contextlib import chdir

import pytest
import yaml

from gpuyard.kube.client import KubeError
from gpuyard.rehearsal.azure import Subscription
from gpuyard.rehearsal.cluster.backend import KubernetesBackend
from gpuyard.rehearsal.cluster.control_plane import control_plane
from gpuyard.rehearsal.tools import tools_folder
from gpuyard.support.trees import merged
from gpuyard.testing import declare_stack
from tests.aws_mocks import eks_stack
from tests.support import KUBECONFIG, gpuyard, shipped

pytestmark = pytest.mark.bench
BUILT_IN = [f"{name}.k8s.io" for name in ("storage", "rbac.authorization", "admissionregistration")]
UNKNOWN = ("WorkloadPriorityClass", "LoginSet")  # The reference lacks their definitions.


def our_custom_resources(folder):
    stacks = [{"recipe.platform": "slurm", "recipe.mixins": ["kueue", "monitoring"]}, {"recipe.platform": "kubeflow"}]
    stacks.append(
        {
            "pools": {"shared": {"nodes": 2}, "other": {"nodes": 1}},
            "teams.vision": {"pool": "shared", "nodes": 1, "borrow": 1},
        }
    )
    programs = [eks_stack({"recipe.os": "ubuntu", **edits}) for edits in stacks]
    programs.append(declare_stack(shipped("aks-b200-attach"), lookup=Subscription(json.dumps(KUBECONFIG)).invoke))
    declared = [item.inputs for program in programs for item in program.resources]
    ours = [
        item
        for item in declared
        if "." in (group := item.get("apiVersion", "").partition("/")[0]) and group not in BUILT_IN
    ]
    ours = list({(item["kind"], str(item["metadata"])): item for item in ours if item["kind"] not in UNKNOWN}.values())
    # Pulumi hands every number back as a float.
    ours = json.loads(json.dumps(ours), parse_float=lambda text: int(float(text)))
    plan = ["--model=8b", "--nodes=2", "--sequence=8k", "--emit=trainjob", "--format=json"]
    with chdir(folder):
        surviving = gpuyard("plan", *plan, "--name=long", "--restarts=3", "--env=A=1", "--secret=HF_TOKEN=hf/token")
        return [*ours, json.loads(gpuyard("plan", *plan).stdout), *json.loads(surviving.stdout)["items"]]


def namespaced(definition):
    """The reference lacks TrainingRuntime's definition. Upstream generates both runtimes' from one Go type."""
    names = {"kind": "TrainingRuntime", "plural": "trainingruntimes"}
    spec = definition["spec"] | {"names": names, "scope": "Namespaced"}
    return definition | {"metadata": {"name": "trainingruntimes.trainer.kubeflow.org"}, "spec": spec}


def test_every_custom_resource_is_accepted(reference, tmp_path):
    ours = our_custom_resources(tmp_path)
    with control_plane(tools_folder(), tmp_path / "plane") as plane:
        cluster = KubernetesBackend(plane)
        for namespace in {item["metadata"].get("namespace", "default") for item in ours}:
            plane.client().create("/api/v1/namespaces", {"metadata": {"name": namespace}})
        for file in reference.glob("charts/*/crds/*.yaml"):
            for definition in filter(None, yaml.load_all(file.read_text(), yaml.CSafeLoader)):
                cluster.create("CustomResourceDefinition", definition)
                if definition["spec"]["names"]["kind"] == "ClusterTrainingRuntime":
                    cluster.create("CustomResourceDefinition", namespaced(definition))
        accepted = {item["kind"]: cluster.create(item["kind"], item)[1] for item in ours}

        misspelt = merged(accepted["NicClusterPolicy"], {"metadata": {"name": "other"}, "spec": {"ofedDrivers": {}}})
        with pytest.raises(KubeError, match=r"unknown field.*ofedDrivers"):
            cluster.create("NicClusterPolicy", misspelt)
    assert set(accepted) >= {"Topology", "ResourceFlavor", "ClusterQueue", "LocalQueue", "NodeSet"}
    assert set(accepted) >= {"ClusterTrainingRuntime", "TrainingRuntime", "TrainJob", "PrometheusRule"}
    assert set(accepted) >= {"NicClusterPolicy", "NodeFeatureRule"}
