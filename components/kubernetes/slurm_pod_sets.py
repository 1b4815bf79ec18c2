"""The NodeSet and the LoginSet that Slinky's chart would render from its `nodesetDefaults` and `loginsetDefaults`."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuyard.fabric.mounts import Mount
from gpuyard.fabric.pod import fabric_pod, mounted
from gpuyard.fabric.pool_shape import PoolShape
from gpuyard.labels import WORKER_LABEL
from gpuyard.recipes.installation import Step
from gpuyard.support.trees import extended

LOGIN = "login"
CONTAINERS_MARK = "gpuyard/containers"
"""An annotation on each NodeSet whose workers can run containers."""
_PASSED_ON = ("updateStrategy", "workloadDisruptionProtection", "pruneSlurmNodeRecords")


def node_set(spec: PoolShape, slurm: Step) -> dict[str, Any]:
    """On racks, the workers claim from a ComputeDomain of the NodeSet's name."""
    defaults = slurm.values["nodesetDefaults"]
    # Slinky needs slurmd privileged.
    slurmd = {**_container(defaults["slurmd"]), "securityContext": {"privileged": True}}
    name = f"{slurm.name}-worker-{spec.pool}"
    template = fabric_pod(spec, slurmd, defaults.get("podSpec"), name)
    (slurmd,) = template["spec"].pop("containers")
    template["spec"]["nodeSelector"][WORKER_LABEL] = "worker"
    # Slinky names the Slurm node set, and so a job's --constraint, after this.
    template["spec"]["hostname"] = f"{spec.pool}-"
    return {
        "apiVersion": "slinky.slurm.net/v1beta1",
        "kind": "NodeSet",
        "metadata": {"name": name, "namespace": slurm.namespace},
        "spec": {
            "controllerRef": {"name": slurm.name},
            "scalingMode": "DaemonSet",
            "extraConf": f"Gres=gpu:{spec.gpus_per_node} {defaults.get('extraConf') or ''}".strip(),
            "partition": {"enabled": False},
            "slurmd": slurmd,
            "logfile": _container(defaults["logfile"]),
            "template": template,
            **({"ssh": {"enabled": False, "sssdConfRef": secret}} if (secret := defaults.get("sssdConfRef")) else {}),
            **{key: defaults[key] for key in _PASSED_ON if key in defaults},
        },
    }


def login_set(slurm: Step, mounts: Sequence[Mount]) -> dict[str, Any]:
    defaults, (volumes, volume_mounts) = slurm.values["loginsetDefaults"], mounted(mounts)
    pod = {"nodeSelector": {"kubernetes.io/os": "linux"}, "volumes": volumes}
    return {
        "apiVersion": "slinky.slurm.net/v1beta1",
        "kind": "LoginSet",
        "metadata": {"name": f"{slurm.name}-{LOGIN}", "namespace": slurm.namespace},
        "spec": {
            "controllerRef": {"name": slurm.name},
            "replicas": defaults.get("replicas", 1),
            "sssdConfRef": slurm.values["sssd"]["secretRef"],
            "login": extended({"volumeMounts": volume_mounts}, _container(defaults["login"])),
            "initconf": _container(defaults["initconf"]),
            "template": {"spec": extended(pod, defaults["podSpec"])},
            # Only the cluster's API leads here, whatever the chart's values say.
            "service": {"port": 22, "spec": {"type": "ClusterIP"}},
            **{key: defaults[key] for key in ("extraSshdConfig", "rootSshAuthorizedKeys") if defaults.get(key)},
        },
    }


def _container(values: Mapping[str, Any]) -> dict[str, Any]:
    image = values["image"]
    if isinstance(image, str):
        return dict(values)
    version = f"@{image['digest']}" if image.get("digest") else f":{image['tag']}"
    return {**values, "image": image["repository"] + version}
