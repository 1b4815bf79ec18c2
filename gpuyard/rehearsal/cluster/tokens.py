"""The control plane answers only while a simulated cloud has a cluster."""

import json
import shlex
from pathlib import Path

from gpuyard.rehearsal.cluster.backend import KubernetesBackend
from gpuyard.rehearsal.cluster.control_plane import ControlPlane


class ClusterTokens:
    """The folder `tokens` has a file for each cluster, which contains what the cloud's token command prints."""

    def __init__(self, plane: ControlPlane, kubernetes: KubernetesBackend, tokens: Path) -> None:
        self.plane, self._kubernetes, self._tokens = plane, kubernetes, tokens
        self.quoted_folder = shlex.quote(str(tokens))
        tokens.mkdir()
        kubernetes.is_reachable = lambda: any(tokens.iterdir())

    def created(self, name: str) -> None:
        credential = {"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential"}
        (self._tokens / name).write_text(json.dumps({**credential, "status": {"token": self.plane.token}}))

    def deleted(self, name: str) -> None:
        (self._tokens / name).unlink(missing_ok=True)
        self._kubernetes.wipe()
