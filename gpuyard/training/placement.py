"""Keep a job on racks in one rack, or in whole segments of equal size."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpuyard.errors import InputError
from gpuyard.fabric.racks import segment_size
from gpuyard.kube.client import Object
from gpuyard.topology.kueue import REQUIRED_LEVEL, SLICE_LEVEL, SLICE_SIZE

JOB_NAME_LABEL = "gpuyard/job"


@dataclass(frozen=True)
class RackPlacement:
    label: str
    nodes: int
    segment: int
    """How many of the job's nodes must share a rack."""
    too_small: list[str]
    """The racks that have no room for a segment even when they are idle."""

    @classmethod
    def among(cls, label: str, racks: Mapping[str, int], nodes: int, step: int) -> "RackPlacement":
        """`racks` gives each rack's number of nodes. `step` nodes must share NVLink, for tensor parallelism."""
        if (segment := segment_size(nodes, racks.values(), step)) is None:
            groups = f" in groups of {step} that share NVLink, as the plan's --tp needs" if step > 1 else ""
            sizes = ", ".join(map(str, racks.values())) or "no"
            raise InputError(f"--nodes: racks of {sizes} nodes have no room for {nodes} nodes{groups}.")
        return cls(label, nodes, segment, [name for name, size in racks.items() if size < segment])

    @property
    def is_in_one_rack(self) -> bool:
        return self.segment == self.nodes

    @property
    def for_kueue(self) -> dict[str, str]:
        """Annotations for the pod template. Kueue gives neighbouring ranks to one segment."""
        if self.is_in_one_rack:
            return {REQUIRED_LEVEL: self.label}
        return {SLICE_LEVEL: self.label, SLICE_SIZE: str(self.segment)}

    def affinity(self, job: str, *, by_kueue: bool) -> Object:
        """Without Kueue, the first pod picks the rack, and the others follow it."""
        required, rules = "requiredDuringSchedulingIgnoredDuringExecution", {}
        if self.is_in_one_rack and not by_kueue:
            together = {"labelSelector": {"matchLabels": {JOB_NAME_LABEL: job}}, "topologyKey": self.label}
            rules["podAffinity"] = {required: [together]}
        if rules or self.too_small:
            roomy = [{"key": self.label, "operator": "Exists"}]
            roomy += [{"key": self.label, "operator": "NotIn", "values": self.too_small}] if self.too_small else []
            rules["nodeAffinity"] = {required: {"nodeSelectorTerms": [{"matchExpressions": roomy}]}}
        return {"affinity": rules} if rules else {}
