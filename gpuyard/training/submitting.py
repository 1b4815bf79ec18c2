"""Create a job in the cluster, and follow it to its end."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import urllib3

from gpuyard.errors import GpuyardError, InputError
from gpuyard.fabric.racks import domains_path
from gpuyard.kube.client import Kube, KubeError, Object, condition, has_finished, name_of
from gpuyard.labels import JOB_LABEL, RANK_LABEL
from gpuyard.training.kubernetes import Launch
from gpuyard.training.supervisor import GAVE_UP

TIMED_OUT = 124
"""The exit code of a job that reached its time limit, as with timeout(1)."""


def create_job(kube: Kube, launch: Launch) -> None:
    name, namespace = launch.name, launch.target.namespace
    core, jobs = f"/api/v1/namespaces/{namespace}", f"/apis/batch/v1/namespaces/{namespace}/jobs"
    token = secrets.token_hex(8)
    *parts, service, job = replace(launch, domain_suffix=f"-{token[:6]}").indexed_job()
    domains = [item for item in parts if item["kind"] == "ComputeDomain"]
    # The API server accepts a job whose Secret is missing, and its pods then keep their GPUs and never start.
    for secret, key in (source.split("/") for source in launch.environment.secrets.values()):
        if key not in (kube.get(f"{core}/secrets/{secret}") or {}).get("data", {}):
            raise InputError(f"--secret: the namespace {namespace} has no Secret {secret} with the key {key}.")
    earlier = kube.get(f"{core}/services/{name}")
    if earlier and earlier["spec"].get("selector") != service["spec"]["selector"]:
        raise InputError(
            f"--name: a Service in {namespace} is named {name}, and the job needs that name. Give another."
        )
    for item in (item for item in parts if item not in domains):
        kube.create(f"{core if 'namespace' in item['metadata'] else '/api/v1'}/{item['kind'].lower()}s", item)
    # A request that was sent again after a timeout meets its own job, which this mark tells from anybody else's.
    job["metadata"]["annotations"] = mark = {"gpuyard/submission": token}
    made = kube.create(jobs, job) or kube.send("GET", f"{jobs}/{name}")
    if not mark.items() <= made["metadata"].get("annotations", {}).items():
        raise InputError(f"--name: {namespace} has a job {name}. Give another name, or delete that job first.")
    # With an owner, these are deleted with their job.
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": made["metadata"]["uid"]}
    for item in (service, *domains):
        item["metadata"]["ownerReferences"] = [owner]
    try:
        for domain in domains:
            kube.create(domains_path(namespace), domain)
        if earlier:
            kube.delete(f"{core}/services/{name}")
        kube.create(f"{core}/services", service)
    except BaseException:
        kube.delete(f"{jobs}/{name}")  # Its ranks could never meet.
        raise


def follow(kube: Kube, namespace: str, name: str, write: Callable[[bytes], None], say: Callable[[str], None]) -> int:
    """Copy the output of rank 0, through any restarts. Returns the job's exit code."""
    printed: dict[str, bytes] = {}
    complete, path = set[str](), f"/api/v1/namespaces/{namespace}/pods"
    while job := kube.get(f"/apis/batch/v1/namespaces/{namespace}/jobs/{name}"):
        pods = kube.items(path, labelSelector=f"{JOB_LABEL}={name},{RANK_LABEL}=0")
        pods = [pod for pod in pods if pod["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"]]
        pods.sort(key=lambda pod: pod["metadata"]["creationTimestamp"])
        for pod in (pod for pod in pods if pod["status"]["phase"] != "Pending" and name_of(pod) not in complete):
            # A quiet pod's stream times out, and a lost node's breaks. The next round goes on from the last line.
            with suppress(KubeError, urllib3.exceptions.HTTPError):
                _copy_log(kube, f"{path}/{name_of(pod)}/log", printed, write)
                complete |= {name_of(pod)} if has_finished(pod) else set()
        if condition(job, "Complete").get("status") == "True":
            return 0
        if (failure := condition(job, "Failed")).get("status") == "True":
            say(f"The job failed. {failure.get('message', '')}")
            return TIMED_OUT if failure.get("reason") == "DeadlineExceeded" else _exit_code(pods)
        time.sleep(1)
    raise GpuyardError(f"The job {namespace}/{name} was deleted.")


def _copy_log(kube: Kube, path: str, printed: dict[str, bytes], write: Callable[[bytes], None]) -> None:
    """`printed` has the time of each log's last line. The kubelet writes times of one width, so they sort as text."""
    since = printed.get(path, b"")
    for line in kube.open("GET", path, follow="true", timestamps="true", sinceTime=since.decode()):
        moment, _, text = line.partition(b" ")
        if moment > since and moment.endswith(b"Z"):
            printed[path] = moment
            write(text)


def _exit_code(pods: list[Object]) -> int:
    """A supervisor that gives up leaves the command's own code as its last message."""
    for status in (status for pod in pods[-1:] for status in pod["status"].get("containerStatuses", [])):
        ended = status.get("state", {}).get("terminated", {})
        is_relayed = ended.get("exitCode") == GAVE_UP and ended.get("message", "").isdigit()
        return int(ended["message"] if is_relayed else ended.get("exitCode", 1)) or 1
    return 1
