"""A pod that takes a whole node and reaches its fabric. The gate, Slurm's workers and training jobs all use it."""

from collections.abc import Mapping, Sequence

from gpuyard.fabric.mounts import Mount
from gpuyard.fabric.pool_shape import PoolShape
from gpuyard.kube.client import Object
from gpuyard.labels import GPU_TOLERATION


def fabric_pod(pool: PoolShape, container: Object, settings: Object | None = None, domain: str = "") -> Object:
    """A pod template that extends `container` and the pod spec `settings`. The container's own variables win.

    On racks, the pod claims its IMEX channel from the ComputeDomain named `domain`.
    """
    claims = [{"name": "imex-channel"}] if domain and pool.claims_channel else []
    fabric, settings = pool.fabric, settings or {}
    devices = {name: str(count) for name, count in pool.devices.items()}
    own_env, resources = container.get("env", []), container.get("resources", {})
    named = {entry["name"] for entry in own_env}
    folders = {f"host-{number}": pair for number, pair in enumerate(fabric.host_paths.items())}
    volumes, volume_mounts = mounted(pool.mounts)
    security = {"privileged": fabric.privileged, "capabilities": {"add": ["IPC_LOCK"]}}
    container = {
        **container,
        "env": [*variables({name: value for name, value in fabric.env.items() if name not in named}), *own_env],
        # No memory limit: an OOM-killed peer looks like a fabric fault.
        "resources": {
            "limits": {**resources.get("limits", {}), **devices},
            "requests": {"memory": "32Gi", **resources.get("requests", {}), **devices},
            **({"claims": claims} if claims else {}),
        },
        "securityContext": security | container.get("securityContext", {}),
        "volumeMounts": [
            {"name": "shm", "mountPath": "/dev/shm"},
            *container.get("volumeMounts", []),
            *({"name": name, "mountPath": inside} for name, (inside, _) in folders.items()),
            *volume_mounts,
        ],
    }
    pod = {
        **settings,
        **({"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"} if fabric.host_network else {}),
        **({"resourceClaims": [claims[0] | {"resourceClaimTemplateName": domain}]} if claims else {}),
        "nodeSelector": {**settings.get("nodeSelector", {}), **pool.selector},
        "tolerations": [GPU_TOLERATION, *pool.tolerations, *settings.get("tolerations", [])],
        "containers": [container],
        "volumes": [
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
            *settings.get("volumes", []),
            *({"name": name, "hostPath": {"path": outside}} for name, (_, outside) in folders.items()),
            *volumes,
        ],
    }
    return {"metadata": {"annotations": dict(fabric.annotations)}, "spec": pod}


def mounted(mounts: Sequence[Mount]) -> tuple[list[Object], list[Object]]:
    """A pod's `volumes`, and its container's `volumeMounts`."""
    return (
        [{"name": mount.name, "persistentVolumeClaim": {"claimName": mount.claim}} for mount in mounts],
        [{"name": mount.name, "mountPath": mount.path, "readOnly": mount.read_only} for mount in mounts],
    )


def variables(values: Mapping[str, object]) -> list[Object]:
    return [{"name": name, "value": literal(str(value))} for name, value in values.items()]


def literal(text: str) -> str:
    """Escape `$`, because the kubelet expands `$(NAME)` and `$$` in commands and variables."""
    return text.replace("$", "$$")
