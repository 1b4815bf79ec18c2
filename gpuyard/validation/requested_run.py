"""Work out the spec of a run that somebody asked for, with a command and its flags."""

import math
from dataclasses import dataclass
from pathlib import Path

from gpuyard.clouds.hardware import comes_in_racks
from gpuyard.clouds.registry import fabric_profiles, instance_types, profile_for
from gpuyard.errors import InputError, suggest
from gpuyard.fabric.profile import FabricProfile
from gpuyard.fabric.racks import CHANNEL_CLASS, racks_of
from gpuyard.kube.client import Kube
from gpuyard.kube.survey import device_classes
from gpuyard.labels import toleration
from gpuyard.recipes.constraints import BANDWIDTH
from gpuyard.support.trees import plain
from gpuyard.support.yaml_reader import read_mapping
from gpuyard.validation.health import read_health
from gpuyard.validation.model.spec import GateSpec, Hardware, Published, Threshold
from gpuyard.validation.nodes.recipe_checks import IN_NODE, NVIDIA_SMI
from gpuyard.validation.nodes.status import pool_nodes


def as_requested(kube: Kube, spec: GateSpec) -> GateSpec:
    """Asking for a run overrules validation.enabled. A Capacity Block may also have started since the last update."""
    has_started = spec.pending and not spec.roll and pool_nodes(kube, spec)
    changes = {"skipped": None if spec.nodes else spec.skipped, "pending": None if has_started else spec.pending}
    return spec.model_copy(update=changes)


@dataclass(frozen=True)
class Overrides:
    """The flags of `gpuyard validate` that change a pool's spec for one run."""

    fabric: str | None = None
    image: str | None = None
    min_busbw: float | None = None
    timeout: float | None = None
    node_wait: float | None = None

    def __post_init__(self) -> None:
        if self.min_busbw is not None and not 0 < self.min_busbw < math.inf:
            raise InputError(f"--min-busbw: {self.min_busbw} is no bandwidth. Give GB/s, such as 350.")

    def applied_to(self, spec: GateSpec) -> GateSpec:
        fabric = _read_profile(self.fabric) if self.fabric else spec.fabric
        timeout = self.timeout or spec.timeout_seconds
        if (self.node_wait or 0) > timeout:
            raise InputError(
                f"--node-wait: the gate would end first, after {timeout:.0f} s. Give a longer --timeout too."
            )
        env = (spec.racks.env if spec.racks else {}) | fabric.env
        changes = {
            "fabric": fabric.model_copy(update={"image": self.image or fabric.image, "env": env}),
            "threshold": self._threshold or spec.threshold,
            # A figure for one network says nothing of another.
            "published": spec.published if fabric.transport == spec.fabric.transport else Published(),
            "holds_pair_bar": spec.holds_pair_bar and not self.min_busbw,
            "timeout_seconds": timeout,
            "node_wait_seconds": self.node_wait or spec.node_wait_seconds,
        }
        return spec.model_copy(update=changes)

    def described_pool(
        self, kube: Kube, name: str, selector: dict[str, str], nodes: int, instance_type: str | None, *, simulated: bool
    ) -> GateSpec:
        """The spec of nodes that no stack describes."""
        if nodes > 1 and self.min_busbw is None:
            raise InputError("--min-busbw: missing. Give the bandwidth that these nodes must reach, such as 350.")
        hardware = instance_types().get(instance_type or "") or next(iter(instance_types().values()))
        is_known = instance_type or not self.fabric or _read_profile(self.fabric) == profile_for(hardware)
        racks = (
            racks_of(hardware, claims_channel=CHANNEL_CLASS in device_classes(kube))
            if comes_in_racks(hardware.accelerator)
            else None
        )
        spec = GateSpec(
            racks=racks,
            tolerations=list(map(toleration, hardware.taints)),
            pool=name,
            selector=selector,
            nodes=nodes,
            gpus_per_node=hardware.gpus,
            devices_per_node=hardware.fabric_devices,
            fabric=profile_for(hardware),
            published=Published.of(hardware if is_known else None),
            hardware=Hardware.of(hardware if is_known else None),
            threshold=self._threshold,
            checks=[NVIDIA_SMI, BANDWIDTH if nodes > 1 else IN_NODE],
            simulated=simulated,
        )
        return self.applied_to(spec)

    @property
    def _threshold(self) -> Threshold | None:
        return Threshold(busbw=self.min_busbw, source="--min-busbw") if self.min_busbw else None


def pool_of(nodes: list[str], specs: list[GateSpec], kube: Kube) -> GateSpec:
    members = {spec.pool: pool_nodes(kube, spec).keys() for spec in specs}
    known = [name for names in members.values() for name in names]
    for name in nodes:
        if name not in known:
            raise InputError(f"--node: {name!r} is no node of {' or '.join(members)}. {suggest(name, known[:20])}")
    for spec in specs:
        if set(nodes) <= members[spec.pool]:
            if spec.roll and not set(nodes) <= read_health(kube, spec).beside(nodes[0]):
                raise InputError("--node: a roll has put these nodes in two groups that cannot meet. Test one group's.")
            if spec.racks and (alone := read_health(kube, spec).lacking_a_partner(nodes)):
                raise InputError(f"--node: {alone[0]} failed beside the nodes of its own rack. Name one of those too.")
            return spec
    raise InputError("--node: these nodes are in different pools. Test one pool's nodes at a time.")


def _read_profile(name: str) -> FabricProfile:
    if name in fabric_profiles():
        return fabric_profiles()[name]
    fields = plain(read_mapping(Path(name), name))
    try:
        return FabricProfile.model_validate(fields)
    except InputError as error:
        raise InputError(*(f"{name}: {problem}" for problem in error.problems)) from None
