"""Storage that every job of a pool mounts, and the static volumes that make the storage available in a namespace."""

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
    """The PersistentVolume's `csi` field. If it has no volumeHandle, each volume uses its own name as the handle."""
    options: list[str] = []
    namespaces: list[str] = []
    """The namespaces in which the stack itself declares a PersistentVolumeClaim for this mount."""

    @property
    def claim(self) -> str:
        """The PersistentVolumeClaim's name. A claim cannot be edited, so the name changes when the source does."""
        return f"gpuyard-{self.name}-{digest([self.csi, self.options, self.read_only])[:6]}"


class JobMount(Mount, frozen=True):
    """A mount whose volume and claim belong to one job, and can be deleted with it."""

    job: str

    @property
    def claim(self) -> str:
        return f"gpuyard-{self.name}-{digest([super().claim, self.job])[:6]}"


def volume_objects(mounts: Iterable[Mount], namespace: str) -> list[Object]:
    """A PersistentVolume and claim per mount. Namespaces cannot share a pair, and deleting a pair deletes no data."""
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
