"""What every cloud must do. Subclass CloudContract in a test module, under a name that starts with `Test`."""

import copy
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from gpuyard.errors import ConsentNeeded, InputError
from gpuyard.kube.survey import Survey
from gpuyard.project.state import Deployment
from gpuyard.testing.mocks import Declared, Program, Props, declare_stack
from gpuyard.validation.model.spec import GateSpec


class CloudContract:
    config: Mapping[str, Any]
    """A stack's config by full key, with a pool named gpu."""
    restarting_edit: Mapping[str, Any] = {}
    """Config keys to replace, such that the pool's nodes would restart. Empty if the cloud makes no nodes."""
    existing = Survey("v1.35.0")
    """What already runs in the cluster, for a cloud that does not create the cluster."""
    project = Path()

    def computed(self, type: str, name: str, inputs: Props) -> Props:
        """The outputs that the cloud's provider would add to a resource."""
        return {}

    def lookup(self, token: str, args: Props) -> Props:
        """The answer to one of the provider's functions."""
        return {}

    def declare(self, edits: Mapping[str, Any] | None = None, deployed: Deployment | None = None) -> Program:
        config = copy.deepcopy({**self.config, **(edits or {})})
        options: dict[str, Any] = {"project": self.project, "existing": self.existing, "deployed": deployed}
        return declare_stack(config, self.computed, self.lookup, **options)

    @cached_property
    def program(self) -> Program:
        return self.declare()

    def test_the_same_config_declares_the_same_resources(self) -> None:
        assert _inputs(self.program) == _inputs(self.declare())

    def test_outputs(self) -> None:
        assert set(self.program.result) >= {"kubeconfig", "cluster", "pools", "recipe", "validation"}
        assert self.program.result["kubeconfig"], "the cluster needs a kubeconfig"

    def test_the_gate_expects_what_was_configured(self) -> None:
        spec = GateSpec.model_validate_json(self.program.one("Measurement", "gpu-nccl").inputs["spec"])
        assert spec.nodes == self.config["gpuyard:pools"]["gpu"].get("nodes", spec.nodes)
        assert spec.selector, "without a selector the gate would count every node"
        assert spec.gpus_per_node > 0

    def test_no_kubernetes_object_uses_the_ambient_kubeconfig(self) -> None:
        for item in self.program.resources:
            assert item.request.provider or not item.type.startswith("kubernetes:"), f"{item.name} has no provider"

    def test_an_edited_kubeconfig_replaces_nothing(self) -> None:
        for provider in self.program.all("kubernetes"):
            assert provider.inputs.get("clusterIdentifier"), "give the provider a cluster_identifier"

    def test_nodes_come_after_the_guard_and_the_charts_and_before_the_gate(self) -> None:
        program = self.program
        gate, earlier = program.one("Measurement", "gpu-nccl"), [program.one("RestartGuard"), *program.all("Release")]
        assert all(program.waits_for(gate, item) for item in earlier)
        for nodes in self._sized_by_node_count():
            assert all(program.waits_for(nodes, item) for item in earlier), f"{nodes.name} must wait for `after`"
            assert program.waits_for(gate, nodes), f"{nodes.name} must be in PoolHandle.ready"

    def test_growing_needs_no_consent_and_a_restart_does(self) -> None:
        assert not self._needs_consent(self._one_more_node)
        if self._sized_by_node_count():
            assert self.restarting_edit, "name an edit that restarts the nodes"
            assert self._needs_consent(self.restarting_edit), "list it in PoolPlan.restarted_by"

    def test_a_deadline_takes_effect_or_is_refused(self) -> None:
        try:
            timed = self.declare({"gpuyard:expiry": {"at": "2099-01-01T00:00:00Z"}})
        except InputError:
            return
        assert len(timed.resources) > len(self.program.resources), "expiry.at was accepted, and armed nothing"

    def _needs_consent(self, edits: Mapping[str, Any]) -> bool:
        try:
            self.declare(edits, self.program.guard_state())
        except ConsentNeeded:
            return True
        return False

    @property
    def _one_more_node(self) -> Mapping[str, Any]:
        pools = self.config["gpuyard:pools"]
        return {"gpuyard:pools": {**pools, "gpu": {**pools["gpu"], "nodes": pools["gpu"].get("nodes", 0) + 1}}}

    @cached_property
    def _scaled(self) -> Program:
        return self.declare(self._one_more_node)

    def _sized_by_node_count(self) -> list[Declared]:
        scaled = _inputs(self._scaled)
        own = [item for item in self.program.resources if not item.type.startswith("pulumi-python:")]
        return [item for item in own if scaled.get(item.urn) != _inputs(self.program)[item.urn]]


def _inputs(program: Program) -> dict[str, Any]:
    return {item.urn: item.request.object for item in program.resources}
