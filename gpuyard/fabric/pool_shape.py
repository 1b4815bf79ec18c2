"""What a pod must know of a pool in order to take whole nodes of it."""

from gpuyard.fabric.mounts import Mount
from gpuyard.fabric.profile import FabricProfile
from gpuyard.labels import GPU_RESOURCE
from gpuyard.support.strict_model import StrictModel


class PoolShape(StrictModel, frozen=True):
    """The gate, Slurm, Kueue and training jobs all start from this. It is stored, so a new field needs a default."""

    pool: str
    selector: dict[str, str]
    """The labels of its nodes."""
    nodes: int
    gpus_per_node: int
    devices_per_node: int
    """Fabric adapters, such as 8 EFA devices."""
    fabric: FabricProfile
    tolerations: list[dict[str, str]] = []
    """For the pool's own taints. The GPU taint is always tolerated."""
    mounts: list[Mount] = []

    @property
    def label_selector(self) -> str:
        return ",".join(f"{key}={value}" for key, value in sorted(self.selector.items()))

    @property
    def devices(self) -> dict[str, int]:
        """What a pod requests in order to have a whole node."""
        resource = self.fabric.device_resource
        return {GPU_RESOURCE: self.gpus_per_node, **({resource: self.devices_per_node} if resource else {})}
