"""Roles and their bindings, as Kubernetes objects."""

from collections.abc import Sequence

from gpuyard.kube.client import Object

RBAC = "rbac.authorization.k8s.io"


def rule(group: str, resources: str, verbs: str) -> Object:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def role_and_binding(
    name: str, namespace: str | None, rules: Sequence[Object], subjects: Sequence[Object]
) -> list[Object]:
    """With no namespace, the rules apply to the whole cluster."""
    kind = "Role" if namespace else "ClusterRole"
    shared = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": name, **({"namespace": namespace} if namespace else {})}}
    role = {"apiGroup": RBAC, "kind": kind, "name": name}
    return [
        {**shared, "kind": kind, "rules": list(rules)},
        {**shared, "kind": f"{kind}Binding", "roleRef": role, "subjects": list(subjects)},
    ]
