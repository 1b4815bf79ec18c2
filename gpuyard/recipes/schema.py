"""The schemas of overlays, mixins and the registry, and the reader that checks a document against a schema."""

from dataclasses import dataclass, field
from typing import Any

from gpuyard.errors import suggest
from gpuyard.support.yaml_reader import YamlMap

API_VERSIONS = (
    "aicr.nvidia.com/v1alpha1",
    "aicr.run/v1alpha2",
    "aicr.run/v1alpha3",
    "aicr.run/v1beta1",
    "aicr.run/v1beta2",
    "aicr.run/v1",
)
PHASES = ("readiness", "deployment", "performance", "conformance")


def _texts(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, str)


def _lists(*names: str) -> dict[str, Any]:
    return {name: [str] for name in names}


@dataclass(frozen=True)
class Refused:
    """Marks a key of AICR's format that is refused, because gpuyard would silently ignore it."""

    reason: str


# In a shape, a dict is a mapping with those keys, [x] a list of x, `dict` any mapping and `object` anything.
# A key that ends in "!" is required.
_CONSTRAINT = _texts("name!", "value!", "severity", "remediation", "unit")
_COMPONENT = {
    **_texts("name!", "namespace", "chart", "type", "source", "version", "tag", "path", "valuesFile"),
    "overrides": dict,
    **_lists("patches", "dependencyRefs", "preManifestFiles", "manifestFiles"),
    "cleanup": bool,
    "expectedResources": [_texts("kind!", "name!", "namespace")],
    "healthCheckAsserts": str,
    "healthCheckSkip": bool,
}
_PHASE = {
    **_texts("timeout", "infrastructure"),
    "checks": [str],
    "constraints": [_CONSTRAINT],
    "nodeSelection": {"selector": dict, "maxNodes": int, "excludeNodes": [str]},
}
_HEADER = {**_texts("kind", "apiVersion"), "metadata!": {"name!": str, "labels": dict, "annotations": dict}}
_PLACEMENT = _lists("nodeSelectorPaths", "tolerationPaths", "taintStrPaths", "taintPaths")

MIXIN = {**_HEADER, "spec": {"constraints": [_CONSTRAINT], "componentRefs": [_COMPONENT]}}
OVERLAY = {
    **_HEADER,
    "spec": {
        **MIXIN["spec"],
        "base": str,
        "mixins": [str],
        "criteria": {
            **_texts("service", "accelerator", "os", "intent", "platform"),
            "nodes": Refused("the node count takes no part in matching. Remove it"),
        },
        "validation": dict.fromkeys(PHASES, _PHASE),
        "profile": Refused("profiles are not supported. Write one overlay for each choice"),
    },
}
REGISTRY = {
    **_texts("kind", "apiVersion"),
    "metadata": dict,
    "components": [
        {
            **_texts("name!", "displayName"),
            **_lists("valueOverrideKeys", "mixinSafeOverridePaths", "manifestFiles", "images"),
            "mirrorPaths": dict,
            "installsLast": bool,
            "startsWorkloads": bool,
            "uninstallDeletes": str,
            "helm": _texts("defaultRepository", "defaultChart", "defaultVersion", "defaultNamespace", "defaultDigest"),
            "kustomize": _texts("defaultSource", "defaultPath", "defaultTag"),
            "nodeScheduling": {"system": _PLACEMENT, "accelerated": _PLACEMENT, "nodeCountPaths": [str]},
            "podScheduling": {"workload": _lists("workloadSelectorPaths")},
            "validations": [{**_texts("function!", "severity", "message"), "conditions": dict}],
            **dict.fromkeys(("healthCheck", "manifest", "storageClassPaths", "sharedStorageClassPaths"), object),
            **dict.fromkeys(("upgrades", "ownsCRDs", "gkeCriticalPriority"), object),
            **dict.fromkeys(("hasSelfRefCRDs", "manifestsUseChartCRDs"), object),
        }
    ],
}
COMPONENT_FIELDS = tuple(key.rstrip("!") for key in _COMPONENT)

_NOUNS = {str: "text", int: "a whole number", bool: "true or false", dict: "a mapping", list: "a list"}


@dataclass
class Reader:
    """Collects every problem of a document. Null entries are dropped, and text stays as it was typed."""

    problems: list[str] = field(default_factory=list)
    unknown_keys: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)

    def mapping(self, source: YamlMap, shape: dict[str, Any], path: str = "") -> YamlMap:
        result = YamlMap(source.origin)
        shapes = {key.rstrip("!"): value for key, value in shape.items()}
        for key, value in source.items():
            where = f"{source.where(key)}: {path}{key}"
            if key not in shapes:
                self.unknown_keys.append(f"{where} is not a known key. {suggest(key, shapes)}")
            elif isinstance(shapes[key], Refused):
                if value:
                    self.refused.append(f"{where}: {shapes[key].reason}.")
            elif value is not None:
                as_typed = source.typed.get(key, value) if shapes[key] is str else value
                result[key] = self.value(as_typed, shapes[key], source.where(key), path + key)
                result.origins[key] = source.where(key)
        for key in shape:
            if key.endswith("!") and source.get(key[:-1]) in (None, ""):
                self.problems.append(f"{source.origin}: {path}{key[:-1]} is missing.")
        return result

    def value(self, value: Any, shape: Any, origin: str, path: str) -> Any:
        expected = shape if isinstance(shape, type) else type(shape)
        if not isinstance(value, expected):
            self.problems.append(f"{origin}: {path} must be {_NOUNS[expected]}.")
        elif isinstance(shape, dict):
            return self.mapping(value, shape, f"{path}.")
        elif isinstance(shape, list):
            return [self.value(item, shape[0], origin, f"{path}[{index}]") for index, item in enumerate(value)]
        return value
