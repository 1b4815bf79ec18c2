"""The watch's own command, run from the ConfigMap's bytes with its service account's token and its IAM role."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest
import urllib3
import yaml

from gpuyard.kube.client import Kube, KubeError
from gpuyard.support import processes
from gpuyard.validation.records.config_maps import read_document, write_document
from gpuyard.validation.records.node_tests import NodeTests
from gpuyard.watch.manifests import METRICS_PORT
from tests.roll.rolls import busy_block, closed, groups, roll
from tests.support import end_job, instances, jobs, start_job, up
from tests.validation.pools import eventually

pytestmark = [pytest.mark.bench, pytest.mark.long]
WATCH = ("watch.enabled=true", "watch.interval=2s")
PODS = "/api/v1/namespaces/gpuyard-watch/pods"


def soon(bench, condition, seconds=90):
    try:
        return eventually(condition, seconds)
    except AssertionError:
        pytest.fail(f"It never happened. The watch said:\n{log(bench)}")


def log(bench):
    return "".join(
        bench.kubelet.kube.text(f"{PODS}/{pod['metadata']['name']}/log") for pod in bench.kubelet.kube.items(PODS)
    )


def told(bench, kind):
    return [event["message"] for event in bench.kubelet.kube.items("/api/v1/events") if event["reason"] == kind]


def report_xid_64(bench, node):
    xid = {"type": "AcceleratedHardwareReady", "status": "False", "message": "detected XID-64 on the instance"}
    status = {"status": {"conditions": [{"type": "Ready", "status": "True"}, xid]}}
    bench.kubelet.kube.send("PATCH", f"/api/v1/nodes/{node}/status", status)


def wait_for_a_node(kube, name):
    container = {"name": "train", "image": "x", "resources": {"limits": {"nvidia.com/gpu": "8"}}}
    kube.create("/api/v1/namespaces/default/pods", {"metadata": {"name": name}, "spec": {"containers": [container]}})
    return lambda: kube.get(f"/api/v1/namespaces/default/pods/{name}")["spec"].get("nodeName")


def tests(kube):
    return read_document(kube, "tested", "gpu", NodeTests)


tests.__test__ = False


@pytest.mark.promise("The watch repairs with proof, and a destroy leaves nothing")
def test_a_bad_node_is_replaced_once_its_job_leaves_and_a_killed_pod_terminates_nothing_twice(start_bench):
    bench = busy_block(
        start_bench, *WATCH, "watch.repair=1", "recipe.mixins[0]=monitoring", "storage.datasets.a=s3://lab/a"
    )
    kube, scaling, bad = bench.kubelet.kube, bench.account.auto_scaling, groups(bench)["gpu"][0]
    assert bench.pulumi("preview").steps == []
    assert "Watch: running" in bench.run("gpuyard", "status").stdout

    report_xid_64(bench, bad)
    (notice,) = soon(bench, lambda: told(bench, "NodeQuarantined"))
    assert ("held by default/train" in notice, closed(bench), scaling.requests) == (True, [bad], [])
    scaling.delays.slot, first = 8, instances(bench)[0]
    end_job(kube)
    soon(bench, lambda: scaling.requests)
    assert "warning" not in log(bench)
    kube.delete(PODS)
    soon(
        bench, lambda: told(bench, "NodeReplaced") and len(kube.items("/api/v1/nodes")) == 5 and not closed(bench), 180
    )
    assert scaling.requests == [("terminate", first)]
    assert "warning" not in log(bench)
    (evidence,) = kube.items("/api/v1/namespaces/gpuyard/configmaps", labelSelector="gpuyard/evidence")
    assert first in evidence["data"]["about"]

    assert bench.pulumi("destroy").ok
    assert (bench.account.store.resources, bench.kubelet.local_pods) == ({}, {})
    assert not kube.items("/api/v1/namespaces/gpuyard/configmaps")


def test_new_nodes_wait_for_a_pass_old_passes_are_renewed_and_turning_it_off_holds_nothing(start_bench, tmp_path):
    bench = busy_block(start_bench, *WATCH, nodes=2)
    kube, fleet = bench.kubelet.kube, bench.account.fleet
    stored = tests(kube)
    long_ago = (datetime.now(UTC) - timedelta(days=8)).isoformat()
    aged = {name: test.model_copy(update={"at": long_ago}) for name, test in stored.nodes.items()}
    write_document(kube, "tested", "gpu", stored.model_copy(update={"nodes": aged}))
    soon(bench, lambda: [test.at == long_ago for _, test in sorted(tests(kube).nodes.items())] == [True, False])

    fleet.terminate(instances(bench)[1])
    node = soon(bench, wait_for_a_node(kube, "waiting"))
    assert tests(kube).nodes[node].outcome == "passed"
    assert "warning" not in log(bench)

    # It reads no Secret, even its own, and without watch.repair it can evict nothing.
    token = kube.send("POST", "/api/v1/namespaces/gpuyard-watch/serviceaccounts/watch/token", {})["status"]["token"]
    own = Kube(bench.plane.kubeconfig.replace(bench.plane.token, token))
    for method, path in (("GET", "/api/v1/secrets"), ("POST", "/api/v1/namespaces/default/pods/train/eviction")):
        with pytest.raises(KubeError, match="forbidden"):
            own.send(method, path, {})

    if shutil.which("prometheus"):
        (pod,) = bench.kubelet.local_pods.values()
        assert scraped(tmp_path, f"{pod.address}:{METRICS_PORT}", 'gpuyard_nodes{state="healthy"} == 2')

    event = {"Code": "instance-retirement", "NotBefore": datetime(2099, 1, 1, tzinfo=UTC)}
    bench.api.maintenance[instances(bench)[0]] = event
    kube.delete(PODS)
    assert "instance-retirement, from 2099" in soon(bench, lambda: told(bench, "MaintenanceScheduled"))[0]

    # A held node that is busy cannot be tested, and nothing would be left to do that later.
    bench.kubelet.restart(fleet.gpu_machines[0])
    soon(bench, lambda: closed(bench))
    running = instances(bench)
    up(bench, "watch.enabled=false")
    assert (closed(bench), instances(bench), jobs(kube)) == ([], running, ["train", "waiting"])


def scraped(folder, target, query):
    job = {"job_name": "watch", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    (folder / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    (port,) = processes.free_ports(1)
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]

    def answer():
        try:
            response = urllib3.request("GET", f"http://127.0.0.1:{port}/api/v1/query", fields={"query": query})
        except urllib3.exceptions.HTTPError:
            return None
        return response.status == 200 and json.loads(response.data)["data"]["result"]

    with processes.server([shutil.which("prometheus"), *flags], folder / "log"):
        return eventually(answer)


def test_a_watch_that_is_not_ready_stops_only_an_update_that_adds_nodes(start_bench):
    bench = start_bench()
    up(bench)
    running, kube = instances(bench), bench.kubelet.kube
    bench.kubelet.cloud_variables.append(lambda _: {"KUBERNETES_SERVICE_HOST": "", "PYTHONHOME": "/absent"})
    up(bench, *WATCH)
    refusal = up(bench, "pools.gpu.nodes=3", ok=False)
    assert "The watch is not ready, so no GPU node was started. Its container watch says" in refusal.output
    assert instances(bench) == running

    bench.kubelet.cloud_variables.pop()
    kube.delete(PODS)
    up(bench)
    assert (len(instances(bench)), closed(bench)) == (3, [])


def test_on_slurm_a_replaced_node_gets_its_worker_and_a_roll_goes_on_beside_the_watch(start_bench):
    bench = start_bench(*(f"gpuyard:{item}" for item in WATCH), stack="eks-b200-ubuntu-training-slurm")
    up(bench)
    kube = bench.kubelet.kube

    def all_have_workers():
        placed = {pod["spec"].get("nodeName") for pod in kube.items("/api/v1/namespaces/slurm/pods")}
        return {machine.name for machine in bench.account.fleet.gpu_machines} <= placed

    bench.account.fleet.terminate(instances(bench)[0])
    soon(bench, all_have_workers)
    bench.configure(["gpuyard:pools.gpu.diskGib=500"])
    roll(bench, "--yes", "--allow-unreserved", code=0)
    soon(bench, all_have_workers)
    assert (len(bench.account.auto_scaling.requests), "warning" in log(bench)) == (2, False)


def test_an_attached_cluster_gets_a_watch_that_quarantines(start_bench):
    bench = start_bench(*(f"gpuyard:{item}" for item in WATCH), stack="oke-b200-attach")
    up(bench)
    node = next(name for name, machine in bench.kubelet.machines.items() if machine.gpus)
    start_job(bench.kubelet.kube, node)
    report_xid_64(bench, node)
    soon(bench, lambda: told(bench, "NodeQuarantined"))
    assert bench.pulumi("destroy").ok
    assert "quarantined" not in json.dumps(bench.kubelet.kube.get(f"/api/v1/nodes/{node}")["spec"])
    eventually(lambda: not bench.kubelet.kube.get("/api/v1/namespaces/gpuyard"))
