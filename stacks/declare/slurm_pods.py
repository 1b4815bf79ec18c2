"""What Slurm's login pod and workers get from `gpuyard:slurm`: people, homes and containers.

None of it is part of the recipe, so an edit here does not put a pool's verdict out of date.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuyard.components.kubernetes.slurm_pod_sets import CONTAINERS_MARK, LOGIN
from gpuyard.fabric.mounts import SHARED_PATH
from gpuyard.kube.client import Object
from gpuyard.labels import PYXIS_FEATURE
from gpuyard.project.state import SLURM_WORKERS
from gpuyard.recipes.installation import Step
from gpuyard.stacks.config.loading import Stack
from gpuyard.stacks.declare.schedulers import SLURM
from gpuyard.support.trees import extended, lookup

_FILES, _FOLDER, _SCRATCH = "gpuyard-slurm", "/etc/gpuyard", "/var/lib/enroot"
_NO_DIRECTORY = "gpuyard-sssd"
_SUPERVISED = f"""\
[program:gpuyard-users]
command=bash {_FOLDER}/sync_users.sh {_FOLDER}
redirect_stderr=true
stdout_logfile=/dev/stdout
stdout_logfile_maxbytes=0
"""
# By default Enroot uses a folder that only root can write to, and the user's home, which every node shares.
_FOLDERS = {"RUNTIME": "runtime", "CACHE": "cache", "DATA": "data", "TEMP": ""}
_ENROOT = "".join(f"ENROOT_{kind}_PATH {_SCRATCH}/$(id -u)/{folder}\n" for kind, folder in _FOLDERS.items())
_LOCAL_ACCOUNTS = (
    "[sssd]\nservices = nss\ndomains = local\n[domain/local]\nid_provider = proxy\nproxy_lib_name = files\n"
)
_KEYS = "AuthorizedKeysFile .ssh/authorized_keys /etc/ssh/gpuyard-keys/%u\n"
_KEYS_FROM_SSSD = "AuthorizedKeysCommand /usr/bin/sss_ssh_authorizedkeys\nAuthorizedKeysCommandUser nobody\n"
_LOGIN_DEFAULTS = {
    "login": {
        "image": {"repository": "ghcr.io/slinkyproject/login", "tag": "26.05-ubuntu26.04"},
        # sshd needs these, and CRI-O does not give them unasked.
        "securityContext": {"capabilities": {"add": ["SYS_CHROOT", "AUDIT_WRITE"]}},
    },
    "initconf": {"image": {"repository": "docker.io/library/alpine", "tag": "3.22"}},
}


def slurm_step(stack: Stack) -> Step | None:
    return next((step for step in stack.steps if step.name == SLURM), None)


def runs_containers(stack: Stack, step: Step) -> bool:
    """Workers that run already keep their image unless asked, since a new image drains each of them."""
    if stack.config.slurm.containers is not None:
        return stack.config.slurm.containers
    running = stack.deployed.all(SLURM_WORKERS)
    ours = (item for name, item in running.items() if name.endswith("-slurm-workers"))
    is_kept = all(CONTAINERS_MARK in lookup(item, "inputs.metadata.annotations", {}) for item in ours)
    return is_kept and _is_slinkys(lookup(step.values, "nodesetDefaults.slurmd.image"))


def slurm_outputs(stack: Stack) -> dict[str, Any]:
    if (step := slurm_step(stack)) is None:
        return {}
    forward = f"kubectl port-forward -n {step.namespace} service/{step.name}-{LOGIN} 2222:22"
    facts = {"containers": runs_containers(stack, step), "shared_claim": stack.config.slurm.shared_claim}
    return {"slurm": {"port_forward": forward, **facts}}


def deployed_uids(stack: Stack) -> dict[str, int]:
    """Of everybody who has ever had a home, since a removed user's files stay."""
    stored = (item["inputs"] for item in stack.deployed.all("kubernetes:core/v1:ConfigMap").values())
    text = next((item["data"]["owners"] for item in stored if lookup(item, "metadata.name") == _FILES), "")
    return {name: int(uid) for name, uid in map(str.split, text.splitlines())}


def files_for_pods(stack: Stack, step: Step) -> list[Object]:
    users = sorted(stack.config.slurm.users.items())
    owners = deployed_uids(stack) | {name: user.uid for name, user in users}
    files = {
        "owners": "".join(f"{name} {uid}\n" for name, uid in sorted(owners.items())),
        "users": "".join(f"{name} {user.uid}\n" for name, user in users),
        **{f"{name}.keys": f"{user.ssh_key}\n" for name, user in users},
        "sync_users.sh": Path(__file__).with_name("sync_users.sh").read_text(),
        "supervisor.conf": _SUPERVISED,
        "enroot.conf": _ENROOT,
    }
    # A LoginSet must name an sssd.conf, even where there is no directory.
    sssd = {"sssd.conf": lookup(step.values, "sssd.conf") or _LOCAL_ACCOUNTS}
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": _FILES}, "data": files},
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": _NO_DIRECTORY}, "stringData": sssd},
    ]


def with_pod_settings(stack: Stack, step: Step) -> Step:
    """The step from whose values the LoginSet and the NodeSets are rendered. The recipe's own values win."""
    slurm, containers = stack.config.slurm, runs_containers(stack, step)
    both = [_mounted({"name": "gpuyard", "configMap": {"name": _FILES}}, _FOLDER)]
    both.append(_file("gpuyard", "supervisor.conf", "/etc/supervisor/conf.d/gpuyard-users.conf"))
    shared = [_mounted({"name": "shared", "persistentVolumeClaim": {"claimName": slurm.shared_claim}}, SHARED_PATH)]
    shared *= bool(slurm.shared_claim)
    workers = [*(both if containers or slurm.users or deployed_uids(stack) else []), *shared]
    if containers:
        workers.append(_mounted({"name": "enroot", "emptyDir": {}}, _SCRATCH))
        workers.append(_file("gpuyard", "enroot.conf", "/etc/enroot/enroot.conf"))
    if slurm.sssd_secret:  # Optional, so that a misspelt name takes no worker down.
        secret = {"name": "sssd", "secret": {"secretName": slurm.sssd_secret, "defaultMode": 0o600, "optional": True}}
        workers.append((secret, _file("sssd", "sssd.conf", "/etc/sssd/sssd.conf")[1]))
    added = {
        "sssd": {"secretRef": {"name": slurm.sssd_secret or _NO_DIRECTORY, "key": "sssd.conf"}},
        "loginsetDefaults": extended(_LOGIN_DEFAULTS, _pod_values("login", [*both, *shared])),
        "nodesetDefaults": _pod_values("slurmd", workers),
    }
    values = extended(added, step.values)
    login, worker = values["loginsetDefaults"], values["nodesetDefaults"]
    if containers:  # While the workers are being replaced, only some of them can run a container.
        worker["extraConf"] = f"Features={PYXIS_FEATURE} {worker.get('extraConf') or ''}"
    if slurm.sssd_secret:  # Slinky then drains and replaces the workers when the Secret changes.
        worker["sssdConfRef"] = values["sssd"]["secretRef"]
    login["extraSshdConfig"] = _KEYS + _KEYS_FROM_SSSD * bool(slurm.sssd_secret) + (login.get("extraSshdConfig") or "")
    for container in (login["login"], worker["slurmd"]) if containers else ():
        if _is_slinkys(container["image"]):
            container["image"]["repository"] += "-pyxis"
    return replace(step, values=values)


def _is_slinkys(image: Any) -> bool:
    """Whether the image is one of Slinky's own, perhaps mirrored, and so has a build with Pyxis."""
    name = f"{image.get('repository')}:{image.get('digest') or image.get('tag')}" if isinstance(image, dict) else ""
    return bool(re.search(r"/slinkyproject/(slurmd|login):[0-9.]+-(ubuntu|rockylinux)[0-9.]+$", name))


def _mounted(volume: Object, path: str) -> tuple[Object | None, Object]:
    return volume, {"name": volume["name"], "mountPath": path}


def _file(volume: str, key: str, path: str) -> tuple[Object | None, Object]:
    return None, {"name": volume, "mountPath": path, "subPath": key, "readOnly": True}


def _pod_values(container: str, mounts: list[tuple[Object | None, Object]]) -> Mapping[str, Any]:
    volumes = [volume for volume, _ in mounts if volume]
    return {container: {"volumeMounts": [mount for _, mount in mounts]}, "podSpec": {"volumes": volumes}}
