"""The facts about a pool that a pod needs in order to request whole nodes."""

from typing import Self

from gpuyard.fabric.mounts import Mount
from gpuyard.fabric.profile import FabricProfile
from gpuyard.fabric.racks import Racks
from gpuyard.labels import GPU_RESOURCE
from gpuyard.support.strict_model import StrictModel


class PoolShape(StrictModel, frozen=True):
    """Shared by the gate, Slurm, Kueue and training jobs. Shapes are stored, so a new field needs a default."""

    pool: str
    selector: dict[str, str]
    """The labels that select the pool's nodes."""
    nodes: int
    gpus_per_node: int
    devices_per_node: int
    """Fabric adapters, such as 8 EFA devices."""
    fabric: FabricProfile
    tolerations: list[dict[str, str]] = []
    """Tolerations for the pool's own taints. The GPU taint is always tolerated."""
    mounts: list[Mount] = []
    racks: Racks | None = None
    """Set if NVLink joins the nodes of each rack."""

    @property
    def claims_channel(self) -> bool:
        return self.racks is not None and self.racks.claims_channel

    def without_rack_nvlink(self, **env: str) -> Self:
        """For pods that use no NVLink beyond their own node, and so need no channel."""
        if self.racks is None:
            return self
        fabric = self.fabric.model_copy(update={"env": {**self.fabric.env, "NCCL_MNNVL_ENABLE": "0", **env}})
        return self.model_copy(update={"racks": None, "fabric": fabric})

    @property
    def label_selector(self) -> str:
        return ",".join(f"{key}={value}" for key, value in sorted(self.selector.items()))

    @property
    def devices(self) -> dict[str, int]:
        """The resources that a pod requests in order to get a whole node."""
        resource = self.fabric.device_resource
        return {GPU_RESOURCE: self.gpus_per_node, **({resource: self.devices_per_node} if resource else {})}
