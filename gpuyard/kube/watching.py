"""Live copies of Kubernetes collections, so that waiting costs no requests."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import urllib3

from gpuyard.kube.client import Kube, KubeError, Object


class Mirror:
    """A local copy of a collection, kept current by a watch. The copy is empty if the collection's CRD is missing."""

    def __init__(self, kube: Kube, collection: str, query: dict[str, str], changed: threading.Event) -> None:
        self._kube, self._collection, self._query, self._changed = kube, collection, query, changed
        self._stopped = threading.Event()
        self._stream: urllib3.BaseHTTPResponse | None = None
        self._items: dict[str, Object] = {}
        self._version = ""
        self._list()
        threading.Thread(target=self._follow, daemon=True).start()

    def items(self) -> list[Object]:
        return list(self._items.copy().values())

    def stop(self) -> None:
        self._stopped.set()
        with suppress(AttributeError, ValueError, RuntimeError, OSError):  # It may have ended already.
            self._stream.shutdown()  # pyright: ignore[reportOptionalMemberAccess]

    def _list(self) -> None:
        try:
            pages = list(self._kube.pages(self._collection, **self._query))
        except KubeError as error:
            if error.status != 404:
                raise
            pages = []
        self._items = {item["metadata"]["uid"]: item for page in pages for item in page["items"]}
        self._version = pages[0]["metadata"]["resourceVersion"] if pages else ""
        self._changed.set()

    def _follow(self) -> None:
        while not self._stopped.is_set():
            try:
                if not self._version:
                    self._list()
                self._watch()
            except (KubeError, urllib3.exceptions.HTTPError, OSError, ValueError):
                self._version = ""
                self._stopped.wait(1)

    def _watch(self) -> None:
        query = {"watch": "true", "resourceVersion": self._version, "timeoutSeconds": 90, **self._query}
        self._stream = self._kube.open("GET", self._collection, None, **query)
        if self._stopped.is_set():
            self.stop()
        pending = b""
        for chunk in self._stream.stream(None):
            *lines, pending = (pending + chunk).split(b"\n")
            for event in map(json.loads, lines):
                if event["type"] == "ERROR":
                    raise KubeError("The watch has expired.")
                metadata = event["object"]["metadata"]
                if event["object"]["kind"] == "Pod":  # Nothing reads them, and they are most of a pod's memory.
                    metadata.pop("managedFields", None)
                if event["type"] == "DELETED":
                    self._items.pop(metadata["uid"], None)
                else:
                    self._items[metadata["uid"]] = event["object"]
                self._version = metadata["resourceVersion"]
                self._changed.set()


class Watcher:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self.changed = threading.Event()
        self._mirrors: dict[str, Mirror] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for mirror in self._mirrors.values():
            mirror.stop()

    def items(self, collection: str, **query: str) -> list[Object]:
        """The collection as it is now. The first call starts to watch it."""
        key = f"{collection}{query}"
        if key not in self._mirrors:
            self._mirrors[key] = Mirror(self._kube, collection, query, self.changed)
        return self._mirrors[key].items()

    def wait(self, done: Callable[[], bool], deadline: float, pause: float = 0) -> bool:
        """Wait until `done` returns True, or return False at the time.monotonic() `deadline`.

        `done` is called on each change and once a second, but with at least `pause` seconds in between.
        """
        while True:
            self.changed.clear()
            began = time.thread_time()
            if done():
                return True
            # Pause in proportion to the cost of `done`. Otherwise each change to one node would rescan a large pool.
            time.sleep(max(pause, min(1, 10 * (time.thread_time() - began))))
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self.changed.wait(min(left, 1))
