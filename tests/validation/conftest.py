from contextlib import ExitStack

import pytest

from gpuyard.labels import GPU_TOLERATION
from gpuyard.rehearsal.cluster.backend import KubernetesBackend
from gpuyard.rehearsal.cluster.charts import Release
from gpuyard.rehearsal.cluster.control_plane import control_plane
from gpuyard.rehearsal.cluster.kubelet import running_kubelet
from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.tools import tools_folder
from gpuyard.validation.test_pods import manifests
from tests.validation.pools import Pool


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with ExitStack() as exits:
        plane = exits.enter_context(control_plane(tools_folder(), tmp_path_factory.mktemp("gate") / "plane"))
        kubelet = exits.enter_context(running_kubelet(plane))
        kubelet.join(Machine("system"))
        kubelet.kube.create("/api/v1/namespaces", {"metadata": {"name": "gpu-operator"}})
        kubelet.kube.create("/api/v1/namespaces", manifests.namespace())
        helm = KubernetesBackend(plane)
        helm.install(Release("gpu-operator", "gpu-operator", "gpu-operator", "v26.7.0", {"driver": {"enabled": False}}))
        helm.install(
            Release("efa", "kube-system", "aws-efa-k8s-device-plugin", "v0.5.30", {"tolerations": [GPU_TOLERATION]})
        )
        yield kubelet


@pytest.fixture
def pool(cluster, tmp_path):
    made = Pool(cluster, tmp_path)
    yield made
    cluster.test_pod_status = None
    for machine in made.machines:
        cluster.remove(machine.name)
