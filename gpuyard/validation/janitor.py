"""Delete a run's objects, even when the gate's own process is killed.

Pulumi stops a provider with SIGKILL, which no handler sees. So a second process waits on a pipe from the gate,
and cleans up if that pipe closes without a word.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuyard.validation.kube import Kube

_COLLECTIONS = (
    "/apis/batch/v1/namespaces/{}/jobs",
    "/apis/apps/v1/namespaces/{}/daemonsets",
    "/api/v1/namespaces/{}/pods",
    "/api/v1/namespaces/{}/secrets",
    "/api/v1/namespaces/{}/services",
)


def delete_objects(kube: Kube, namespace: str, selector: str) -> None:
    for collection in _COLLECTIONS:
        kube.delete(collection.format(namespace), labelSelector=selector)


@contextmanager
def deleted_on_exit(kube: Kube, namespace: str, selector: str) -> Iterator[None]:
    janitor = subprocess.Popen(
        [sys.executable, "-m", __spec__.name],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        text=True,
    )
    assert janitor.stdin
    print(json.dumps([kube.kubeconfig, namespace, selector]), file=janitor.stdin, flush=True)
    try:
        yield
    finally:
        try:
            delete_objects(kube, namespace, selector)
            janitor.kill()
            janitor.wait()
        finally:
            with suppress(OSError):
                janitor.stdin.close()


if __name__ == "__main__":
    kubeconfig, *target = json.loads(sys.stdin.read())
    delete_objects(Kube(kubeconfig), *target)
