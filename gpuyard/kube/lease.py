"""A lock between processes on different machines, built on a Kubernetes Lease. It expires if its owner dies."""

import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from gpuyard.errors import GpuyardError
from gpuyard.kube.client import Kube, KubeError, Object

LEASE_SECONDS = 60
"""Longer than the client keeps retrying a failing API server, so that a short outage does not lose the lease."""


class LeaseTaken(GpuyardError):
    """Another process has the lease."""


class Lease:
    def __init__(self, kube: Kube, namespace: str, name: str, labels: Mapping[str, str] | None = None) -> None:
        self._kube, self._collection = kube, f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._path, self._metadata = f"{self._collection}/{name}", {"name": name, "labels": dict(labels or {})}
        self._identity = f"{socket.gethostname()} {secrets.token_hex(4)}"
        self._seen: tuple[str, float] = ("", 0)

    @contextmanager
    def locked(self, seconds: float, say: Callable[[str], None] = lambda _: None) -> Iterator["Lease"]:
        """Take the lease and keep renewing it. Raises LeaseTaken if the lease is not free within `seconds`."""
        deadline, told = time.monotonic() + seconds, None
        while other := self._take():
            if time.monotonic() >= deadline:
                raise LeaseTaken(f"Another run, on {other}, is working on this pool.")
            if other != told:
                say(f"waiting for another run, on {(told := other)}")
            time.sleep(1)
        stopped = threading.Event()
        renewing = threading.Thread(target=self._renew, args=(stopped,), daemon=True)
        renewing.start()
        try:
            yield self
        finally:
            stopped.set()
            renewing.join()
            with suppress(KubeError):  # A lease that is not deleted will expire.
                if self.is_ours():
                    self._kube.delete(self._path)

    def is_ours(self) -> bool:
        """A process that could not reach the cluster for a long time may have lost the lease."""
        found = self._kube.get(self._path)
        return bool(found and found["spec"].get("holderIdentity") == self._identity)

    def _take(self) -> str | None:
        """Try to take the lease. Return None on success, and otherwise the host name of the lease's owner."""
        if self._kube.create(self._collection, self._body()):
            return None
        found = self._kube.get(self._path) or {"metadata": {}, "spec": {}}
        owner, version = found["spec"].get("holderIdentity", "another"), found["metadata"].get("resourceVersion")
        if owner == self._identity:
            return None
        # Time the expiry by our own clock, since the owner's clock may be wrong.
        if version != self._seen[0]:
            self._seen = version, time.monotonic()
        has_expired = time.monotonic() - self._seen[1] >= found["spec"].get("leaseDurationSeconds", 0)
        if version and has_expired and self._put(version):
            return None
        return owner.partition(" ")[0]

    def _renew(self, stopped: threading.Event) -> None:
        while not stopped.wait(LEASE_SECONDS / 6):
            with suppress(KubeError):
                found = self._kube.get(self._path)
                if found and found["spec"].get("holderIdentity") == self._identity:
                    self._put(found["metadata"]["resourceVersion"])

    def _put(self, version: str) -> bool:
        try:
            self._kube.send("PUT", self._path, self._body(resourceVersion=version))
        except KubeError as error:
            if error.status not in (404, 409):
                raise
            return False
        return True

    def _body(self, **metadata: str) -> Object:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = {"holderIdentity": self._identity, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": now}
        return {"metadata": {**self._metadata, **metadata}, "spec": spec}
