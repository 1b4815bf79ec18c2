"""Storage that every job of a pool sees, and the static volumes that give it to a namespace."""

from collections.abc import Iterable
from typing import Any

from gpuyard.digest import digest
from gpuyard.kube.client import Object
from gpuyard.support.strict_model import StrictModel

SHARED_PATH, DATASETS_PATH = "/shared", "/datasets"
# Kubernetes demands a size, and these drivers ignore it.
_SIZE = {"storage": "1Gi"}


class Mount(StrictModel, frozen=True):
    name: str
    """Such as shared, or dataset-imagenet."""
    path: str
    read_only: bool = False
    csi: dict[str, Any]
    """The PersistentVolume's. Without a volumeHandle, each volume gets its own name as one."""
    options: list[str] = []
    namespaces: list[str] = []
    """Those in which the stack keeps a claim."""

    @property
    def claim(self) -> str:
        """A claim cannot be edited, so another source gets another name."""
        return f"gpuyard-{self.name}-{digest([self.csi, self.options, self.read_only])[:6]}"


def volume_objects(mounts: Iterable[Mount], namespace: str) -> list[Object]:
    """A volume binds one claim, so each namespace needs its own pair. Deleting them deletes no data."""
    objects = []
    for mount in mounts:
        name = f"{mount.claim}.{namespace}"
        shared = {"accessModes": ["ReadOnlyMany" if mount.read_only else "ReadWriteMany"], "storageClassName": ""}
        volume = {
            **shared,
            "capacity": _SIZE,
            "persistentVolumeReclaimPolicy": "Retain",
            "claimRef": {"namespace": namespace, "name": mount.claim},
            "mountOptions": mount.options,
            "csi": {"volumeHandle": name, **mount.csi},
        }
        claim = {**shared, "resources": {"requests": _SIZE}, "volumeName": name}
        objects += [
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume},
            {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": {"name": mount.claim, "namespace": namespace},
                "spec": claim,
            },
        ]
    return objects
