"""The facts about a pool that a pod needs in order to request whole nodes."""

from gpuyard.fabric.mounts import Mount
from gpuyard.fabric.profile import FabricProfile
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

    @property
    def label_selector(self) -> str:
        return ",".join(f"{key}={value}" for key, value in sorted(self.selector.items()))

    @property
    def devices(self) -> dict[str, int]:
        """The resources that a pod requests in order to get a whole node."""
        resource = self.fabric.device_resource
        return {GPU_RESOURCE: self.gpus_per_node, **({resource: self.devices_per_node} if resource else {})}
