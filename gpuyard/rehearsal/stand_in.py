"""What a cloud gives the rehearsal: a stand-in that simulates its account."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuyard.rehearsal.cluster.backend import KubernetesBackend
from gpuyard.rehearsal.cluster.charts import Release
from gpuyard.rehearsal.cluster.control_plane import ControlPlane
from gpuyard.rehearsal.cluster.kubelet import Kubelet
from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.cluster.tokens import ClusterTokens
from gpuyard.rehearsal.faults import Fault
from gpuyard.rehearsal.provider import Backend


@dataclass(frozen=True)
class Rig:
    """What every stand-in shares: a real control plane, and the simulated nodes and charts around it."""

    folder: Path
    plane: ControlPlane
    kubelet: Kubelet
    kubernetes: KubernetesBackend
    presence: ClusterTokens
    faults: list[Fault]
    exits: ExitStack
    """Register cleanups here. They run when the bench closes."""

    def start_existing_cluster(self) -> Path:
        """Simulate a cluster that exists before the stack, with one CPU node. Returns its kubeconfig file."""
        self.kubernetes.is_reachable, self.kubernetes.tokens_expire = lambda: True, False
        self.kubelet.join(Machine("system-0"))
        file = self.folder / "attached-kubeconfig"
        file.write_text(self.plane.kubeconfig)
        return file

    def install_operator(self, *, driver: bool, device_plugin: bool = True) -> None:
        """Install a gpu-operator that the stack does not own. The arguments say which parts it runs."""
        self.kubelet.kube.create("/api/v1/namespaces", {"metadata": {"name": "nvidia"}})
        values = {"driver": {"enabled": driver}, "devicePlugin": {"enabled": device_plugin}}
        self.kubernetes.install(Release("theirs", "nvidia", "gpu-operator", "v26.3.3", values))


@dataclass
class Remains:
    """What the stack has left in a simulated account."""

    resources: list[str] = field(default_factory=list)
    retainable: list[str] = field(default_factory=list)
    """The resources that a destroy may keep on purpose."""
    damaged: list[str] = field(default_factory=list)
    """Supplied resources that were changed or deleted."""
    failed_pools: list[str] = field(default_factory=list)


class StandIn:
    """A simulated cloud. A rehearsal creates every cloud's stand-in, but calls `supply` only for the stack's cloud."""

    providers: Mapping[str, Backend] = {}
    """The backend that replaces each provider plugin, by Pulumi package name."""
    variables: Mapping[str, str] = {}
    """Environment variables for every command."""
    final_destroy_variables: Mapping[str, str] = {}
    """Environment variables for the destroy that ends a standard rehearsal. The user's commands do not get them."""
    commands: Mapping[str, str] = {}
    """Scripts to put first on the PATH, by name."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig

    def supply(self, config: Mapping[str, Any]) -> Iterable[str]:
        """Put in place what the stack expects to find. Returns any PATH=VALUE settings that the rehearsal must add."""
        return ()

    def remains(self) -> Remains:
        return Remains()
