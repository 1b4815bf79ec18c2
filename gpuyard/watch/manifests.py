"""The watch's pod and its rights, as Kubernetes objects."""

from collections.abc import Collection, Mapping

from pydantic import BaseModel

from gpuyard.fabric.pod import variables
from gpuyard.fabric.racks import DOMAIN_GROUP
from gpuyard.kube.client import Object
from gpuyard.kube.rbac import role_and_binding, rule
from gpuyard.labels import GATE_NAMESPACE, GPU_NODE_LABEL
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.test_pods.manifests import PRIORITY_CLASS

NAMESPACE, NAME = "gpuyard-watch", "watch"
STOCK_IMAGE = "public.ecr.aws/docker/library/python:3.13.7-slim"
METRICS_PORT, SETTINGS_FILE = 9464, "settings.json"
LABELS = {"app.kubernetes.io/name": "gpuyard-watch"}
_ACCOUNT = [{"kind": "ServiceAccount", "name": NAME, "namespace": NAMESPACE}]
_GIVEN, _WORK = "/etc/watch", "/var/watch"
_EVENTS = rule("", "events", "create list watch patch")


class WatchSettings(BaseModel):
    stack: str
    gpu_prices: dict[str, float | None]
    """By each pool to watch, the hourly price of one GPU."""
    repair: int
    interval: int
    identity_variable: str = ""
    """A variable that the cloud sets in a pod that has been given its role."""


def rights_in_gate_namespace() -> list[Object]:
    """To run the gate's pods, and to keep its records."""
    rules = [
        rule("batch", "jobs", "create get list watch deletecollection"),
        rule("apps", "daemonsets", "create deletecollection"),
        rule("", "secrets services", "create deletecollection"),
        rule("", "persistentvolumeclaims", "create list watch deletecollection"),
        rule("", "pods", "get patch delete deletecollection"),
        rule("", "pods/log", "get"),
        rule("", "configmaps", "create get list update"),
        rule("coordination.k8s.io", "leases", "create get update delete deletecollection"),
        rule(DOMAIN_GROUP, "computedomains", "create deletecollection"),
        _EVENTS,
    ]
    return role_and_binding(NAMESPACE, GATE_NAMESPACE, rules, _ACCOUNT)


def other_rights(specs: Collection[GateSpec], *, has_storage: bool, repairs: bool) -> list[Object]:
    evicts = repairs or any(spec.runs_slurm for spec in specs)
    everywhere = [
        rule("", "nodes", "get list watch patch"),
        rule("", "pods", "list watch"),
        rule("", "namespaces", "get") | {"resourceNames": [GATE_NAMESPACE]},
        rule("scheduling.k8s.io", "priorityclasses", "get") | {"resourceNames": [PRIORITY_CLASS]},
        rule("nvidia.com", "clusterpolicies", "list watch"),
        *([rule("", "persistentvolumes", "create deletecollection")] if has_storage else []),
        *(
            [rule("resource.k8s.io", "resourceslices", "list watch")]
            if any(spec.claims_channel for spec in specs)
            else []
        ),
        *([rule("", "pods/eviction", "create")] if evicts else []),
    ]
    # A node's events are kept in the default namespace.
    rules = {"default": [_EVENTS], NAMESPACE: [rule("", "pods", "delete")]}
    operators = {spec.operator_namespace for spec in specs}
    checked = {name for spec in specs for name in spec.platform_namespaces}
    for name in sorted(operators | checked | {item.namespace for spec in specs for item in spec.expected_resources}):
        rules.setdefault(name, []).append(rule("apps", "deployments daemonsets statefulsets", "list watch"))
        rules[name] += [rule("", "pods/log", "get")] if name in operators else []
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": NAME, "namespace": NAMESPACE}},
        *role_and_binding(NAMESPACE, None, everywhere, _ACCOUNT),
        *(item for name, own in rules.items() for item in role_and_binding(NAMESPACE, name, own, _ACCOUNT)),
    ]


def deployment_spec(
    code: str, settings: str, own_image: str | None, env: Mapping[str, str], has_webhook: bool
) -> Object:
    """`code` and `settings` name ConfigMaps. An image of the user's own has the dependencies, and gets the code too."""

    def container(name: str, *arguments: str, **more: object) -> Object:
        return {
            "name": name,
            "image": own_image or STOCK_IMAGE,
            "command": ["python", "-m", *arguments],
            "workingDir": _WORK,
            "env": variables({"HOME": _WORK, "TMPDIR": _WORK, "PYTHONPATH": f"{_WORK}/lib", **env}),
            "resources": {"requests": {"cpu": "100m", "memory": "512Mi"}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
            "volumeMounts": [{"name": "given", "mountPath": _GIVEN}, {"name": "work", "mountPath": _WORK}],
            **more,
        }

    pinned = ("--no-deps", "--require-hashes", "--only-binary=:all:", f"--requirement={_GIVEN}/requirements.txt")
    install = container(
        "dependencies", "pip", "install", "--no-cache-dir", "--upgrade", f"--target={_WORK}/lib", *pinned
    )
    port = {"name": "metrics", "containerPort": METRICS_PORT}
    probe = {"httpGet": {"path": "/metrics", "port": METRICS_PORT}, "periodSeconds": 5, "timeoutSeconds": 5}
    watch = container(NAME, "gpuyard.watch.pod", _GIVEN, ports=[port], readinessProbe=probe)
    fields = {"POD_IP": "status.podIP", "POD_NAME": "metadata.name"}
    watch["env"] += [{"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in fields.items()]
    if has_webhook:
        watch["env"].append({"name": "GPUYARD_WEBHOOK", "valueFrom": {"secretKeyRef": {"name": NAME, "key": "url"}}})
    sources = [
        *({"configMap": {"name": name}} for name in (code, settings, "kube-root-ca.crt")),
        # One connection lasts through a repair, which can take over an hour.
        {"serviceAccountToken": {"path": "token", "expirationSeconds": 86400}},
    ]
    has_no_gpu = [{"key": key, "operator": "DoesNotExist"} for key in (GPU_NODE_LABEL, "nvidia.com/gpu.present")]
    on_cpu_nodes = {"nodeSelectorTerms": [{"matchExpressions": has_no_gpu}]}
    pod = {
        "serviceAccountName": NAME,
        "automountServiceAccountToken": False,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": on_cpu_nodes}},
        "securityContext": {
            **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), 65534),
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "initContainers": [
            *([] if own_image else [install]),
            container("code", "zipfile", "--extract", f"{_GIVEN}/gpuyard.zip", f"{_WORK}/lib"),
        ],
        "containers": [watch],
        "volumes": [{"name": "given", "projected": {"sources": sources}}, {"name": "work", "emptyDir": {}}],
    }
    # No `replicas`: its default is 1, and a destroy sets it to 0 without Pulumi.
    return {
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": LABELS},
        "template": {"metadata": {"labels": LABELS}, "spec": pod},
    }
