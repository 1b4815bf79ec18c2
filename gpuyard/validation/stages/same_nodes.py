"""Confirm that the nodes which were measured are still the pool's."""

from gpuyard.errors import some
from gpuyard.validation.model.findings import GateFinding, fault
from gpuyard.validation.records.pool_run import Measured
from gpuyard.validation.stages.context import Inspection


def confirm_same_nodes(inspection: Inspection) -> list[GateFinding]:
    readings = inspection.readings
    before, after = readings.measured, Measured.of(inspection.spec, inspection.live_nodes())
    # The driver's label can arrive a little after the GPUs do, which is no change.
    known = {name: {part: old for part, old in parts.items() if old} for name, parts in before.nodes.items()}
    if changes := Measured(nodes=known).changes_to(after):
        # The findings stay tied to the nodes as they were, so that no replacement is blamed for them.
        return [fault("pool-changed", f"The pool changed during the test: {some(changes)}.")]
    readings.measured = after
    return []
