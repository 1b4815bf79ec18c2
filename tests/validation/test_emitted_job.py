"""An emitted Job under Kubernetes' own controllers. Its containers are simulated: test_supervisor.py runs those."""

import pytest

from gpuyard.fabric.mounts import Mount
from gpuyard.kube.client import condition, name_of
from gpuyard.rehearsal.cluster.kubelet import pod_status
from gpuyard.training.kubernetes import JobTarget, Launch
from gpuyard.training.supervisor import GAVE_UP
from tests.validation.pools import eventually

pytestmark = pytest.mark.bench
MOUNTS = [
    Mount(name="shared", path="/shared", csi={"driver": "fsx.csi.aws.com", "volumeHandle": "fs-1"}),
    Mount(name="dataset-text", path="/datasets/text", read_only=True, csi={"driver": "s3.csi.aws.com"}),
]


@pytest.fixture
def namespace(pool):
    pool.kube.create("/api/v1/namespaces", {"metadata": {"name": pool.name}})
    eventually(lambda: pool.kube.get(f"/api/v1/namespaces/{pool.name}/serviceaccounts/default"))
    yield f"/api/v1/namespaces/{pool.name}"
    pool.kube.delete(f"/apis/batch/v1/namespaces/{pool.name}/jobs/train")


@pytest.mark.slow
def test_it_binds_its_volumes_outlives_a_node_and_keeps_its_failed_pods(pool, namespace):
    kube, jobs = pool.kube, f"/apis/batch/v1/namespaces/{pool.name}/jobs"
    target = JobTarget(pool.add(2).settle().spec(mounts=MOUNTS), pool.name)
    for item in Launch(target, "train", "image", ["train.py"], 2, restarts=0).indexed_job():
        own = {"Job": jobs, "PersistentVolume": "/api/v1/persistentvolumes"}
        kube.send("POST", own.get(item["kind"], f"{namespace}/{item['kind'].lower()}s"), item, fieldValidation="Strict")

    def pods(phase):
        return {
            pod["spec"]["nodeName"]: pod
            for pod in kube.items(f"{namespace}/pods", fieldSelector=f"status.phase={phase}")
        }

    def status():
        return kube.get(f"{jobs}/train")["status"]

    def give_up(pod):
        ended = pod_status(pod, "Failed", {"terminated": {"exitCode": GAVE_UP}})
        kube.send("PATCH", f"{namespace}/pods/{name_of(pod)}/status", {"status": ended})

    lost, survivor = (machine.name for machine in pool.machines)
    eventually(lambda: pods("Running").keys() == {lost, survivor})
    assert [claim["status"]["phase"] for claim in kube.items(f"{namespace}/persistentvolumeclaims")] == ["Bound"] * 2
    before = pods("Running")

    pool.kubelet.remove(lost)
    # Kubernetes waits about a minute for a deleted node to come back.
    eventually(lambda: kube.items(f"{namespace}/pods", fieldSelector="status.phase=Pending"), 300)
    new = pool.add().machines[-1].name
    eventually(lambda: pods("Running").keys() == {new, survivor})
    after = pods("Running")
    assert after[new]["spec"]["hostname"] == before[lost]["spec"]["hostname"]
    assert name_of(after[survivor]) == name_of(before[survivor])
    assert not status().get("failed")

    give_up(after[new])
    eventually(lambda: status().get("failedIndexes"))
    assert "deletionTimestamp" not in pods("Running")[survivor]["metadata"]
    give_up(after[survivor])
    eventually(lambda: condition({"status": status()}, "Failed"))
    assert pods("Failed").keys() == {new, survivor}
