"""Write node selectors and tolerations to the chart paths that the registry lists."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from gpuyard.recipes.criteria import Criteria
from gpuyard.support.trees import lookup, merged, nested
from gpuyard.support.yaml_reader import YamlMap

_UNSET = object()


@dataclass(frozen=True)
class Scheduling:
    """The node selectors and tolerations that place components. An empty field is not written to the values."""

    system_selector: Mapping[str, str] = field(default_factory=dict)
    system_tolerations: list[dict[str, str]] = field(default_factory=list)
    accelerated_selector: Mapping[str, str] = field(default_factory=dict)
    accelerated_tolerations: list[dict[str, str]] = field(default_factory=list)
    workload_selector: Mapping[str, str] = field(default_factory=dict)
    workload_gate: str = ""
    nodes: int = 0
    as_defaults: bool = False
    """Leave a path alone when the recipe sets it, even to an empty list."""
    added_tolerations: list[dict[str, str]] = field(default_factory=list)
    """Tolerations that are appended for components on GPU nodes, even if the recipe sets its own."""

    def applied_to(self, values: YamlMap, entry: Mapping[str, Any]) -> YamlMap:
        result = values
        for path, value in self._writes(entry):
            if not (self.as_defaults and lookup(values, path, _UNSET) is not _UNSET):
                # Write null first, so that the selector replaces the recipe's selector instead of merging with it.
                for step in (None, value):
                    result = merged(result, nested(path, step), "node scheduling")
        for path in lookup(entry, "nodeScheduling.accelerated.tolerationPaths", []) if self.added_tolerations else []:
            tolerations = [*(lookup(result, path) or []), *self.added_tolerations]
            result = merged(result, nested(path, tolerations), "node scheduling")
        return result

    def warnings(self, entry: Mapping[str, Any], query: Criteria) -> Iterator[str]:
        given = {
            "CheckWorkloadSelectorMissing": self.workload_selector,
            "CheckAcceleratedSelectorMissing": self.accelerated_selector,
        }
        for rule in entry.get("validations", []):
            conditions = rule.get("conditions", {}).items()
            applies = all(name not in query or query[name] in (allowed or ()) for name, allowed in conditions)
            if applies and not given.get(rule["function"], True):
                yield f"{entry['name']}: {rule.get('message') or rule['function']}"

    def _writes(self, entry: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for listed_at, value in (
            ("nodeScheduling.system.nodeSelectorPaths", dict(self.system_selector)),
            ("nodeScheduling.system.tolerationPaths", self.system_tolerations),
            ("nodeScheduling.accelerated.nodeSelectorPaths", dict(self.accelerated_selector)),
            ("nodeScheduling.accelerated.tolerationPaths", self.accelerated_tolerations),
            ("nodeScheduling.accelerated.taintStrPaths", self.workload_gate),
            ("nodeScheduling.nodeCountPaths", self.nodes),
            ("podScheduling.workload.workloadSelectorPaths", dict(self.workload_selector)),
        ):
            if value:
                yield from ((path, value) for path in lookup(entry, listed_at, []))
