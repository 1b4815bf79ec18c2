"""Delete a run's objects, even when the gate's own process is killed.

Pulumi stops a provider with SIGKILL, which no handler sees. So a second process waits on a pipe from the gate,
and cleans up when that pipe closes. A gate that has cleaned up by itself kills the second process first.
"""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuyard.fabric.racks import domains_path
from gpuyard.kube.client import Kube, KubeError, name_of
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.validation.test_pods.log_files import save_logs
from gpuyard.validation.test_pods.manifests import TEST_LABEL

_COLLECTIONS = (
    "/apis/batch/v1/namespaces/{}/jobs",
    "/apis/apps/v1/namespaces/{}/daemonsets",
    "/api/v1/namespaces/{}/pods",
    "/api/v1/namespaces/{}/secrets",
    "/api/v1/namespaces/{}/services",
)
# A user who may not delete these has created none. They go after the pods that use them.
_IF_ALLOWED = ("/api/v1/namespaces/{}/persistentvolumeclaims", "/api/v1/persistentvolumes", domains_path("{}"))


def delete_objects(kube: Kube, selector: str) -> None:
    for collection in _COLLECTIONS:
        kube.delete(collection.format(GATE_NAMESPACE), labelSelector=selector)
    for collection in _IF_ALLOWED:
        try:
            kube.delete(collection.format(GATE_NAMESPACE), labelSelector=selector)
        except KubeError as error:
            if error.status != 403:
                raise


def _save_pod_logs(kube: Kube, selector: str, folder: Path) -> None:
    pods = f"/api/v1/namespaces/{GATE_NAMESPACE}/pods"
    with suppress(KubeError):
        for name in map(name_of, kube.items(pods, labelSelector=f"{selector},{TEST_LABEL}")):
            with suppress(KubeError, OSError):
                save_logs({f"{name}.log": kube.text(f"{pods}/{name}/log")}, folder)


@contextmanager
def deleted_on_exit(
    kube: Kube, selector: str, log_folder: Path, on_failure: Callable[[KubeError], None]
) -> Iterator[None]:
    """If the block is interrupted or killed, the logs of its pods are saved first."""
    janitor = subprocess.Popen(
        [sys.executable, "-m", __spec__.name],
        cwd=Path(__file__).parents[3],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        text=True,
    )
    assert janitor.stdin
    with janitor.stdin:
        print(json.dumps([kube.kubeconfig, selector, str(log_folder.resolve())]), file=janitor.stdin, flush=True)
        try:
            yield
        except KeyboardInterrupt:
            _save_pod_logs(kube, selector, log_folder)
            raise
        finally:
            try:
                delete_objects(kube, selector)
            except KubeError as error:
                # The second process tries again.
                on_failure(error)
            else:
                janitor.kill()
                janitor.wait()


def _main() -> None:
    kubeconfig, selector, folder = json.loads(sys.stdin.read())
    kube = Kube(kubeconfig)
    _save_pod_logs(kube, selector, Path(folder))
    delete_objects(kube, selector)
    kube.delete(f"/apis/coordination.k8s.io/v1/namespaces/{GATE_NAMESPACE}/leases", labelSelector=selector)


if __name__ == "__main__":
    _main()
