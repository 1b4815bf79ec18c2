"""A lock that processes on different machines can share, and that a dead one loses."""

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
"""Longer than the client rides out an API server in trouble."""


class LeaseTaken(GpuyardError):
    """Another process has it."""


class Lease:
    def __init__(self, kube: Kube, namespace: str, name: str, labels: Mapping[str, str] | None = None) -> None:
        self._kube, self._collection = kube, f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._path, self._metadata = f"{self._collection}/{name}", {"name": name, "labels": dict(labels or {})}
        self._holder = f"{socket.gethostname()} {secrets.token_hex(4)}"
        self._seen: tuple[str, float] = ("", 0)

    @contextmanager
    def locked(self, seconds: float, say: Callable[[str], None] = lambda _: None) -> Iterator["Lease"]:
        """Raises LeaseTaken if it is not free within that long."""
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
            with suppress(KubeError):  # It expires.
                if self.is_ours():
                    self._kube.delete(self._path)

    def is_ours(self) -> bool:
        """A process that was cut off for long may have lost it."""
        found = self._kube.get(self._path)
        return bool(found and found["spec"].get("holderIdentity") == self._holder)

    def _take(self) -> str | None:
        """The host that has it, or None once we do."""
        if self._kube.create(self._collection, self._body()):
            return None
        found = self._kube.get(self._path) or {"metadata": {}, "spec": {}}
        holder, version = found["spec"].get("holderIdentity", "another"), found["metadata"].get("resourceVersion")
        if holder == self._holder:
            return None
        # By our own clock, since the holder's may be off.
        if version != self._seen[0]:
            self._seen = version, time.monotonic()
        if (
            version
            and time.monotonic() - self._seen[1] >= found["spec"].get("leaseDurationSeconds", 0)
            and self._put(version)
        ):
            return None
        return holder.partition(" ")[0]

    def _renew(self, stopped: threading.Event) -> None:
        while not stopped.wait(LEASE_SECONDS / 6):
            with suppress(KubeError):
                found = self._kube.get(self._path)
                if found and found["spec"].get("holderIdentity") == self._holder:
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
        spec = {"holderIdentity": self._holder, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": now}
        return {"metadata": {**self._metadata, **metadata}, "spec": spec}
