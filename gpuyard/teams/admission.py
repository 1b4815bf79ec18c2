"""The admission policy of teams' namespaces: no way round the queue or a quarantine, and no needless privilege."""

import json
from collections.abc import Collection

from gpuyard.fabric.profile import FabricProfile
from gpuyard.kube.client import Object
from gpuyard.labels import GPU_RESOURCE
from gpuyard.teams.rights import team_group

_API, _POLICY = "admissionregistration.k8s.io/v1", "gpuyard-teams"
# Pod Security's baseline, IPC_LOCK to pin memory for the fabric, and SYS_PTRACE for `kubectl debug` and profilers.
_CAPABILITIES = """AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID SETPCAP
    SETUID SYS_CHROOT IPC_LOCK SYS_PTRACE"""
_VARIABLES = {
    # A Job's pods are checked too, but only a refusal of the Job itself reaches the person who made it.
    "pod": "object.kind == 'Pod' ? dyn(object).spec : dyn(object).spec.template.spec",
    "containers": "variables.pod.containers + variables.pod.?initContainers.orValue([])"
    " + variables.pod.?ephemeralContainers.orValue([])",
    "contexts": "variables.containers.map(c, c.?securityContext.orValue({}))"
    " + [variables.pod.?securityContext.orValue({})]",
    "tolerated": "variables.pod.?tolerations.orValue([]).map(t, t.?key.orValue(''))",
    "isNew": "request.operation == 'CREATE'",
}


def admission_policy(fabrics: Collection[FabricProfile], members: Collection[str]) -> Object:
    """`members` are the groups of every team."""
    checks = [{"expression": allowed, "message": refusal} for refusal, allowed in _rules(fabrics, members).items()]
    resources = [("", "pods", "CREATE"), ("", "pods/ephemeralcontainers", "UPDATE"), ("batch", "jobs", "CREATE")]
    # Kueue admits a bare pod by an edit, which adds its flavor's tolerations.
    resources.append(("", "pods", "UPDATE"))
    is_changed = "oldObject == null || dyn(object).spec != dyn(oldObject).spec"
    matched = [
        {"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource], "operations": [operation]}
        for group, resource, operation in resources
    ]
    return {
        "apiVersion": _API,
        "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": _POLICY},
        "spec": {
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": matched},
            # A pod that is older than the policy must still be able to lose its finalizers.
            "matchConditions": [{"name": "changes-the-spec", "expression": is_changed}],
            "variables": [{"name": name, "expression": text} for name, text in _VARIABLES.items()],
            "validations": checks,
        },
    }


def policy_binding(team: str) -> Object:
    own = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team}}}
    return {
        "apiVersion": _API,
        "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": team_group(team)},
        "spec": {"policyName": _POLICY, "validationActions": ["Deny"], "matchResources": own},
    }


def _rules(fabrics: Collection[FabricProfile], members: Collection[str]) -> dict[str, str]:
    """By the message of its refusal, a CEL expression that must be true."""
    paths = json.dumps(sorted({path for fabric in fabrics for path in fabric.host_paths.values()}))
    rules = {
        "Remove nodeName, which goes round the queue. Use nodeSelector.": (
            "!variables.isNew || variables.pod.?nodeName.orValue('') == ''"
        ),
        "Remove ownerReferences. Kueue does not queue what seems to belong to a job that it has admitted.": (
            "!variables.isNew || !has(object.metadata.ownerReferences)"
            f" || !request.userInfo.groups.exists(g, g in {json.dumps(sorted(members), ensure_ascii=False)})"
        ),
        "Remove the toleration of every taint, of gpuyard's taints or of a cordon. They keep jobs off bad nodes.": (
            "variables.tolerated.all(k, !(k in ['', 'node.kubernetes.io/unschedulable'] || k.startsWith('gpuyard/')))"
        ),
        f"Request {GPU_RESOURCE}, or remove its toleration. A pod there may see GPUs that it did not request.": (
            f"!('{GPU_RESOURCE}' in variables.tolerated) || variables.containers.exists(c,"
            " c.?resources.?limits.orValue({}).exists(k, k.startsWith('nvidia.com/') && c.resources.limits[k] != '0'))"
        ),
        "Remove NVIDIA_VISIBLE_DEVICES, which would show the pod other jobs' GPUs.": (
            "variables.containers.all(c, c.?env.orValue([]).all(e, e.name != 'NVIDIA_VISIBLE_DEVICES'))"
        ),
        "Remove priorityClassName, which could evict other teams' pods. Use Kueue's priorities.": (
            "!variables.pod.?priorityClassName.orValue('').matches('^(system-|gpuyard)')"
        ),
        "Remove hostPID and hostIPC.": (
            "!variables.pod.?hostPID.orValue(false) && !variables.pod.?hostIPC.orValue(false)"
        ),
        "Remove the hostPath volume, which the fabric does not need.": (
            f"variables.pod.?volumes.orValue([]).all(v, !has(v.hostPath) || v.hostPath.path in {paths})"
        ),
        "Remove the added capability. The fabric needs only IPC_LOCK, and debuggers SYS_PTRACE.": (
            "variables.contexts.all(s, s.?capabilities.?add.orValue([]).all(c,"
            f" c in {json.dumps(_CAPABILITIES.split())}))"
        ),
        "Remove the unconfined seccomp or AppArmor profile, or the unmasked /proc.": (
            "variables.contexts.all(s, s.?procMount.orValue('') != 'Unmasked'"
            " && !('Unconfined' in [s.?seccompProfile.?type.orValue(''), s.?appArmorProfile.?type.orValue('')]))"
        ),
    }
    if not any(fabric.privileged for fabric in fabrics):
        rules["Remove privileged, which the fabric does not need."] = (
            "variables.contexts.all(s, !s.?privileged.orValue(false))"
        )
    if not any(fabric.host_network for fabric in fabrics):
        rules["Remove hostNetwork and hostPort, which the fabric does not need."] = (
            "!variables.pod.?hostNetwork.orValue(false)"
            " && variables.containers.all(c, c.?ports.orValue([]).all(p, p.?hostPort.orValue(0) == 0))"
        )
    return rules
