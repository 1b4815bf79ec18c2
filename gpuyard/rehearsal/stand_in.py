"""What a cloud gives the rehearsal: something that plays its account."""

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
    """Closed with the bench."""

    def start_existing_cluster(self) -> Path:
        """Play a cluster that is there before the stack, with one CPU node. Gives its kubeconfig file."""
        self.kubernetes.is_reachable, self.kubernetes.tokens_expire = lambda: True, False
        self.kubelet.join(Machine("system-0"))
        file = self.folder / "attached-kubeconfig"
        file.write_text(self.plane.kubeconfig)
        return file

    def install_operator(self, *, driver: bool, device_plugin: bool = True) -> None:
        """A gpu-operator that is not the stack's. The arguments say which parts it runs."""
        self.kubelet.kube.create("/api/v1/namespaces", {"metadata": {"name": "nvidia"}})
        values = {"driver": {"enabled": driver}, "devicePlugin": {"enabled": device_plugin}}
        self.kubernetes.install(Release("theirs", "nvidia", "gpu-operator", "v26.3.3", values))


@dataclass
class Remains:
    """What an account holds that it did not before the stack."""

    resources: list[str] = field(default_factory=list)
    retainable: list[str] = field(default_factory=list)
    """Those that a destroy may keep on purpose."""
    damaged: list[str] = field(default_factory=list)
    """Supplied resources that were changed or deleted."""
    failed_pools: list[str] = field(default_factory=list)


class StandIn:
    """Every cloud's is made for each rehearsal, and only the stack's own is asked to `supply`."""

    providers: Mapping[str, Backend] = {}
    """By Pulumi package, what answers in place of its plugin."""
    variables: Mapping[str, str] = {}
    """For the environment of every command."""
    final_destroy_variables: Mapping[str, str] = {}
    """For the destroy that ends a standard rehearsal, and for no command of the user's."""
    commands: Mapping[str, str] = {}
    """Scripts to put first on the PATH, by name."""

    def __init__(self, rig: Rig) -> None:
        self.rig = rig

    def supply(self, config: Mapping[str, Any]) -> Iterable[str]:
        """Put in place what the stack expects to find. Gives any PATH=VALUE settings that the rehearsal must add."""
        return ()

    def remains(self) -> Remains:
        return Remains()
