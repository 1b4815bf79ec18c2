"""eks-b200-lab on the real API server, with real RBAC and admission. Kueue's controller does not run."""

import json
import os
import subprocess

import pytest
import yaml

from gpuyard.kube.client import Kube, KubeError
from gpuyard.rehearsal.cluster.kubelet import _log_path, pod_status
from gpuyard.support.trees import merged, plain
from tests.support import assert_passed, consent, gpuyard, instances, up
from tests.validation.pools import eventually

pytestmark = [pytest.mark.bench, pytest.mark.long]
PODS, JOBS = "/api/v1/namespaces/vision/pods", "/apis/batch/v1/namespaces/vision/jobs"
GPU = {"resources": {"limits": {"nvidia.com/gpu": "1"}}}
OWNER = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "1"}
# By a word of its refusal: what is added to the pod's spec, and to its container.
WAYS_ROUND = [
    ("nodeName", {"nodeName": "any"}, GPU),
    ("toleration of every", {"tolerations": [{"operator": "Exists"}]}, GPU),
    ("toleration of every", {"tolerations": [{"key": "gpuyard/quarantined", "operator": "Exists"}]}, GPU),
    ("toleration of every", {"tolerations": [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]}, GPU),
    ("did not request", {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}, {}),
    (
        "did not request",
        {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]},
        {"resources": {"limits": {"nvidia.com/gpu": "0"}}},
    ),
    ("VISIBLE", {}, {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}),
    ("priorityClassName", {"priorityClassName": "system-node-critical"}, {}),
    ("hostPID", {"hostPID": True}, {}),
    ("hostNetwork", {"hostNetwork": True}, {}),
    ("hostPort", {}, {"ports": [{"containerPort": 80, "hostPort": 80}]}),
    ("hostPath", {"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}, {}),
    ("privileged", {}, {"securityContext": {"privileged": True}}),
    ("privileged", {"initContainers": [{"name": "i", "image": "x", "securityContext": {"privileged": True}}]}, {}),
    ("capability", {}, {"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}),
    ("seccomp", {"securityContext": {"seccompProfile": {"type": "Unconfined"}}}, {}),
]


def pod(spec=None, container=None, **metadata):
    containers = [{"name": "main", "image": "x", **(container or {})}]
    return {
        "metadata": {"name": "bare", **metadata},
        "spec": {"restartPolicy": "Never", "containers": containers, **(spec or {})},
    }


def member_of_vision(bench):
    """A service account stands for a person, since the API server gives it a group."""
    kube = bench.kubelet.kube
    kube.create("/api/v1/namespaces", {"metadata": {"name": "people"}})
    account = "/api/v1/namespaces/people/serviceaccounts/default"
    eventually(lambda: kube.get(account))
    return bench.plane.kubeconfig.replace(
        bench.plane.token, kube.send("POST", f"{account}/token", {})["status"]["token"]
    )


def assert_each_way_round_is_refused(member):
    for said, spec, container in WAYS_ROUND:
        job = {"metadata": {"name": "round"}, "spec": {"template": {"spec": pod(spec, container)["spec"]}}}
        for path, body in ((PODS, pod(spec, container)), (JOBS, job)):
            with pytest.raises(KubeError, match=f"gpuyard-teams.*{said}"):
                member.send("POST", path, body)
    with pytest.raises(KubeError, match="ownerReferences"):
        member.send("POST", PODS, pod(ownerReferences=[OWNER]))
    member.send("POST", PODS, pod())
    debugger = {"name": "debug", "image": "x", "securityContext": {"capabilities": {"add": ["SYS_PTRACE"]}}}
    rooted = {"spec": {"ephemeralContainers": [debugger | {"securityContext": {"privileged": True}}]}}
    with pytest.raises(KubeError, match="privileged"):
        member.send("PATCH", f"{PODS}/bare/ephemeralcontainers", rooted)
    member.send("PATCH", f"{PODS}/bare/ephemeralcontainers", {"spec": {"ephemeralContainers": [debugger]}})
    public = {"metadata": {"name": "public"}, "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}
    queues = "/apis/kueue.x-k8s.io/v1beta2"
    for method, path, body in (
        ("POST", "/api/v1/namespaces/vision/services", public),
        ("PATCH", f"{PODS}/bare", {}),
        ("POST", "/api/v1/namespaces/language/pods", pod()),
        ("GET", "/api/v1/namespaces/language/secrets", None),
        ("GET", "/api/v1/namespaces/gpuyard/secrets", None),
        ("PATCH", "/api/v1/namespaces/gpuyard/configmaps/verdict-gpu", {}),
        ("PATCH", "/api/v1/namespaces/vision", {}),
        ("PATCH", "/api/v1/nodes/any", {}),
        ("DELETE", "/api/v1/namespaces/vision/persistentvolumeclaims", None),
        ("POST", "/apis/apps/v1/namespaces/vision/daemonsets", {}),
        ("PATCH", f"{queues}/namespaces/vision/localqueues/default", {}),
        ("PATCH", f"{queues}/clusterqueues/team.vision", {}),
    ):
        with pytest.raises(KubeError, match="forbidden"):
            member.send(method, path, body)
    member.delete(f"{PODS}/bare")


def assert_kueue_can_count_a_bare_pod_and_cannot_move_it_to_the_gpus(member, kueue):
    made = member.send("POST", PODS, pod({"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}))
    assert made["spec"]["containers"][0]["resources"].get("requests"), "Kueue would block the queue behind it"
    tolerations = [*made["spec"]["tolerations"], {"key": "nvidia.com/gpu", "operator": "Exists"}]
    with pytest.raises(KubeError, match="did not request"):
        kueue.send("PATCH", f"{PODS}/bare", {"spec": {"schedulingGates": [], "tolerations": tolerations}})
    kueue.send("PATCH", f"{PODS}/bare", {"spec": {"schedulingGates": []}})
    eventually(lambda: member.get(f"{PODS}/bare")["status"]["phase"] == "Running")
    member.delete(f"{PODS}/bare")
    eventually(lambda: not member.get(f"{PODS}/bare"))


@pytest.mark.promise("A team's member runs a job with only a kubeconfig, and can change nothing of anybody else's")
def test_a_member_submits_sees_the_queue_and_finds_no_way_round(start_bench, tmp_path, monkeypatch):
    members = ("teams.vision.groups[0]=system:serviceaccounts:people", "teams.vision.roles[0]=Vision")
    bench = start_bench(*(f"gpuyard:{item}" for item in members), stack="eks-b200-lab")
    up(bench)
    assert_passed(bench, fabric_measured=True)
    assert bench.pulumi("preview").steps == []
    kube, running = bench.kubelet.kube, instances(bench)
    (tmp_path / "config").write_text(kubeconfig := member_of_vision(bench))
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent{os.pathsep}{tmp_path}/config")
    monkeypatch.chdir(tmp_path)
    assert_kueue_can_count_a_bare_pod_and_cannot_move_it_to_the_gpus(Kube(kubeconfig), kube)
    assert_each_way_round_is_refused(Kube(kubeconfig))

    def submit(*flags):
        return gpuyard("submit", "--image=x", *flags, "--", "torchrun", "train.py")

    def queue():
        return json.loads(gpuyard("queue", "--format=json").stdout)

    done = submit("--name=train", "--nodes=2", "--priority=high")
    assert (done.exit_code, "delete job train" in done.stderr, "warning" in done.stderr) == (0, True, False), (
        done.stderr
    )
    eventually(lambda: [job["state"] for job in queue()["jobs"]] == ["running"])
    assert kube.get(f"{JOBS}/train")["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "default"
    assert submit("--name=large", "--nodes=4").exit_code == 0
    eventually(lambda: queue()["idle_gpus"] == 0 and "Insufficient" in queue()["jobs"][1]["why"])
    seen = queue()
    assert [(job["name"], job["namespace"], job["state"], job["gpus"]) for job in seen["jobs"]] == [
        ("train", "vision", "running", 16),
        ("large", "vision", "waiting", 32),
    ]
    assert seen["teams"]["vision"] == {"gpus": 32, "guaranteed_gpus": 16, "borrowed_gpus": 16, "waiting_jobs": 1}
    assert "vision/train" in gpuyard("queue").stdout
    kube.delete(f"{JOBS}/large")
    eventually(lambda: queue()["idle_gpus"] == 16 and not kube.get("/api/v1/namespaces/vision/services/large"))

    for flags, said in (
        (["--name=train"], "has a job train"),
        (["--namespace=language"], "a team that you are in: vision"),
        (["--secret=A=absent/key"], "no Secret absent"),
        (["--nodes=2", "--gpus=4"], "--gpus"),
    ):
        done = submit(*flags)
        assert (done.exit_code > 0, said in done.stderr) == (True, True), done.stderr
    planned = gpuyard("plan", "--model=8b", "--sequence=8k", "--nodes=2", "--emit=job", "--image=x")
    service, job = yaml.safe_load_all(planned.stdout)
    assert (service["metadata"]["namespace"], "/vision/train" in json.dumps(job)) == ("vision", True)
    assert gpuyard("status", f"--kubeconfig={tmp_path}/config", "--format=json").exit_code == 0

    # Kueue would have suspended this Job, and written its Workload.
    waiting = plain(merged(job, {"metadata": {"name": "later"}, "spec": {"suspend": True}}))
    owner = OWNER | {"name": "later", "uid": kube.create(JOBS, waiting)["metadata"]["uid"]}
    workload = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload"}
    workload["metadata"] = {"name": "job-later", "ownerReferences": [owner]}
    workload["status"] = {"conditions": [{"type": "QuotaReserved", "status": "False", "message": "no unused quota"}]}
    kube.create("/apis/kueue.x-k8s.io/v1beta2/namespaces/vision/workloads", workload)
    assert (queue()["jobs"][-1]["why"], queue()["jobs"][-1]["gpus"]) == ("no unused quota", 16)

    command = [
        "gpuyard",
        "submit",
        f"--kubeconfig={tmp_path}/config",
        "--name=short",
        "--gpus=1",
        "-f",
        "--image=x",
        "false",
    ]
    with bench.start(command, stdout=subprocess.PIPE) as followed:
        (short,) = eventually(
            lambda: kube.items(PODS, labelSelector="job-name=short", fieldSelector="status.phase=Running")
        )
        # A hard reboot, which no condition explains.
        kube.send("PATCH", f"{PODS}/{short['metadata']['name']}/status", {"status": {"phase": "Failed"}})
        (short,) = eventually(
            lambda: kube.items(PODS, labelSelector="job-name=short", fieldSelector="status.phase=Running")
        )
        bench.kubelet._logs[_log_path(short, "node")] = "step 1\nstep 2\n"
        ended = pod_status(short, "Failed", {"terminated": {"exitCode": 86, "message": "7"}})
        kube.send("PATCH", f"{PODS}/{short['metadata']['name']}/status", {"status": ended})
        said = followed.communicate(timeout=90)[0]
        assert (followed.returncode, str(said).count("step")) == (7, 2)

    up(bench, "teams.audio.nodes=0")
    assert bench.run("pulumi", "config", "rm", "--path", "gpuyard:teams.vision").returncode == 0
    refusal = up(bench, ok=False)
    assert "It has vision/later, vision/train" in refusal.output
    assert (instances(bench), len(kube.items(PODS, fieldSelector="status.phase=Running"))) == (running, 2)
    kube.delete(JOBS)
    consent(bench, refusal)
    up(bench, "storage.deleteOnDestroy=true")
    with pytest.raises(KubeError, match="forbidden"):
        Kube(kubeconfig).items(PODS)
    assert (bench.account.store.find("AccessEntry"), bool(kube.get("/api/v1/namespaces/vision"))) == ([], True)
    assert bench.pulumi("destroy").ok
    assert not bench.account.store.resources


def test_a_team_on_an_attached_cluster_gets_only_the_privilege_that_its_fabric_needs(start_bench, tmp_path):
    bench = start_bench("gpuyard:teams.vision.groups[0]=system:serviceaccounts:people", stack="oke-b200-attach")
    bench.kubelet.kube.create("/api/v1/namespaces", {"metadata": {"name": "vision"}})
    refusal = up(bench, ok=False).output
    assert ("kubectl label namespace vision gpuyard/team=vision" in refusal, "Traceback" in refusal) == (True, False)
    bench.kubelet.kube.send("PATCH", "/api/v1/namespaces/vision", {"metadata": {"labels": {"gpuyard/team": "vision"}}})
    up(bench)
    (tmp_path / "config").write_text(kubeconfig := member_of_vision(bench))
    done = gpuyard("submit", f"--kubeconfig={tmp_path}/config", "--image=x", "--nodes=2", "--", "true")
    assert done.exit_code == 0, done.stderr
    (first, _) = eventually(lambda: (pods := bench.kubelet.kube.items(PODS))[1:] and pods)
    assert first["spec"]["hostNetwork"]
    with pytest.raises(KubeError, match="hostPath"):
        Kube(kubeconfig).send("POST", PODS, pod({"volumes": [{"name": "root", "hostPath": {"path": "/"}}]}))
