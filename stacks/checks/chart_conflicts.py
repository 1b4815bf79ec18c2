"""Compare a recipe's charts with the charts and namespaces that the cluster already has."""

import json
from collections.abc import Iterator
from typing import Any

from gpuyard.components.kubernetes.platform import BUILT_IN_NAMESPACES
from gpuyard.kube.survey import Survey
from gpuyard.stacks.config.loading import Stack
from gpuyard.watch.manifests import NAMESPACE as WATCH_NAMESPACE

_RELEASE, _NAMESPACE = "kubernetes:helm.sh/v3:Release", "kubernetes:core/v1:Namespace"


def uninstall_losses(stack: Stack) -> Iterator[str]:
    """The users' objects that would be deleted with the charts that this update uninstalls or moves."""
    kept = {(step.name, step.namespace) for step in stack.steps}
    for name, _ in sorted(_installed(stack) - kept):
        if lost := stack.recipe.catalog.registry.get(name, {}).get("uninstallDeletes"):
            yield f"{lost} in the cluster, because this update uninstalls {name}"


def has_installed(stack: Stack, component: str, namespace: str) -> bool:
    """A first install that failed leaves the chart's pods with no release in state, but in a namespace of ours."""
    return (component, namespace) in _installed(stack) or namespace in _namespaces(stack)


def foreign_namespaces(stack: Stack, existing: Survey) -> Iterator[str]:
    """Pulumi cannot create a namespace that exists, and adopting it would delete its content with the stack."""
    taken = set(existing.namespaces) - {*BUILT_IN_NAMESPACES, *_namespaces(stack)}
    if stack.config.watch.enabled and WATCH_NAMESPACE in taken:
        yield f"watch.enabled: the namespace {WATCH_NAMESPACE} exists, and a cluster has room for one stack's watch."
    for step in stack.steps:
        if step.namespace in taken:
            yield (
                f"recipe.overrides.{step.name}.enabled: the namespace {step.namespace} exists, and this stack did not "
                f"make it. If {step.name} runs there, set this to false. Otherwise delete the namespace, or give "
                f"{step.name} another in an overlay of recipe.data."
            )


def stored_values(stack: Stack, component: str) -> dict[str, Any] | None:
    """The component's Helm values in state. Empty if it is not installed, and None if the values are secret."""
    release = stack.deployed.all(_RELEASE).get(f"gpuyard-{component}")
    if release is None:
        return {}
    files = release["inputs"].get("valueYamlFiles")
    return json.loads(files[0]["text"]) if isinstance(files, list) and "text" in files[0] else None


def _installed(stack: Stack) -> set[tuple[str, str]]:
    """The name and namespace of each release of the stack's own Platform. The user may have declared another."""
    releases = [item["inputs"] for name, item in stack.deployed.all(_RELEASE).items() if name.startswith("gpuyard-")]
    return {(release.get("name", ""), release.get("namespace", "")) for release in releases}


def _namespaces(stack: Stack) -> set[str]:
    return {item["id"] for item in stack.deployed.all(_NAMESPACE).values()}
