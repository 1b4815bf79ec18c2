"""Run a pod's own Python commands as local processes, from its volumes' bytes and with its service account's token.

No image is pulled and nothing is downloaded. In place of pip, the distributions that the pod's requirements.txt names
are linked from this environment, and the processes can import nothing else.
"""

import base64
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from urllib.parse import urlsplit

from gpuyard.errors import GpuyardError
from gpuyard.kube.client import Object, name_of
from gpuyard.rehearsal.cluster.control_plane import ControlPlane
from gpuyard.support import processes
from gpuyard.support.trees import lookup


class LocalPod(threading.Thread):
    def __init__(self, plane: ControlPlane, pod: Object, variables: dict[str, str], log: Callable[[str], None]) -> None:
        """`variables` are those that the cloud would add to the pod."""
        super().__init__(daemon=True)
        self._plane, self._kube, self._pod, self._variables, self._log = plane, plane.client(), pod, variables, log
        self._namespace = f"/api/v1/namespaces/{pod['metadata']['namespace']}"
        self._stopped = threading.Event()
        self.address = ".".join(["127", *(str(2 + secrets.randbelow(250)) for _ in range(3))])
        """A loopback address of its own, so that its ports clash with no other rehearsal's."""

    def stop(self) -> None:
        self._stopped.set()
        self.join()

    def run(self) -> None:
        spec, restarts = self._pod["spec"], 0
        with tempfile.TemporaryDirectory(prefix="gpuyard-pod-") as folder, suppress(GpuyardError):
            self._root = Path(folder)
            for volume in spec["volumes"]:
                self._fill(self._root / volume["name"], lookup(volume, "projected.sources", []))
            containers = [item for item in spec.get("initContainers", []) if "pip" not in item["command"]]
            while not self._stopped.is_set():
                for container in [*containers, *spec["containers"]]:
                    said = self._run(container)
                    if said is not None:
                        restarts += 1
                        ended = {"lastState": {"terminated": {"exitCode": 1, "message": said[-2000:]}}}
                        self._report({"state": {"waiting": {"reason": "CrashLoopBackOff"}}, **ended}, restarts)
                        break
                self._stopped.wait(1)

    def _fill(self, folder: Path, sources: list[Object]) -> None:
        folder.mkdir()
        for source in sources:
            if token := source.get("serviceAccountToken"):
                path = f"{self._namespace}/serviceaccounts/{self._pod['spec']['serviceAccountName']}/token"
                answer = self._kube.send("POST", path, {"spec": {"expirationSeconds": token["expirationSeconds"]}})
                (folder / token["path"]).write_text(answer["status"]["token"])
            elif source["configMap"]["name"] == "kube-root-ca.crt":
                (folder / "ca.crt").write_bytes(self._plane.certificate.read_bytes())
            else:
                found = self._kube.send("GET", f"{self._namespace}/configmaps/{source['configMap']['name']}")
                for name, text in found.get("data", {}).items():
                    (folder / name).write_text(text)
                for name, text in found.get("binaryData", {}).items():
                    (folder / name).write_bytes(base64.b64decode(text))
        if (requirements := folder / "requirements.txt").exists():
            _link(re.findall(r"(?m)^([\w.-]+)==", requirements.read_text()), self._root / "dependencies")

    def _run(self, container: Object) -> str | None:
        """None if the container has ended well, or has been stopped. Otherwise its output."""

        def local(text: str) -> str:
            for mount in container["volumeMounts"]:
                text = text.replace(mount["mountPath"], str(self._root / mount["name"]))
            return text

        server = urlsplit(self._plane.endpoint)
        env = {entry["name"]: local(self._value(entry)) for entry in container["env"]} | self._variables
        env |= {"KUBERNETES_SERVICE_HOST": server.hostname or "", "KUBERNETES_SERVICE_PORT": str(server.port)}
        env["PYTHONPATH"] += f":{self._root / 'dependencies'}"
        command = [sys.executable, "-S", *map(local, container["command"][1:])]
        log, port = (
            self._root / local(container["workingDir"]) / "log",
            lookup(container, "readinessProbe.httpGet.port"),
        )
        with processes.server(command, log, env) as process:
            while process.poll() is None and not self._stopped.is_set():
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.2)
                self._log(log.read_text())
                if port and _listens(self.address, port):
                    self._report({"state": {"running": {}}, "ready": True}, 0)
                    port = None
            return log.read_text() if process.poll() and not self._stopped.is_set() else None

    def _value(self, entry: Object) -> str:
        if secret := lookup(entry, "valueFrom.secretKeyRef"):
            found = self._kube.send("GET", f"{self._namespace}/secrets/{secret['name']}")
            return base64.b64decode(found["data"][secret["key"]]).decode()
        fields = {"status.podIP": self.address, "metadata.name": name_of(self._pod)}
        return fields[path] if (path := lookup(entry, "valueFrom.fieldRef.fieldPath")) else entry.get("value", "")

    def _report(self, container: Object, restarts: int) -> None:
        ready = container.get("ready", False)
        statuses = [{"name": self._pod["spec"]["containers"][0]["name"], "restartCount": restarts, **container}]
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}], "podIP": self.address}
        path = f"{self._namespace}/pods/{name_of(self._pod)}/status"
        self._kube.send("PATCH", path, {"status": status | {"containerStatuses": statuses}})


def _link(names: list[str], folder: Path) -> None:
    folder.mkdir()
    for name in names:
        with suppress(PackageNotFoundError):  # If the pod needs it, its import fails.
            found = distribution(name)
            for top in {path.parts[0] for path in found.files or []} - {"..", "__pycache__"}:
                with suppress(FileExistsError):
                    (folder / top).symlink_to(str(found.locate_file(top)))


def _listens(address: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0
