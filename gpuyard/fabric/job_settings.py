"""What a pool's jobs need besides the pool's shape. The gate publishes it, so that a kubeconfig is enough to submit."""

from collections.abc import Mapping
from typing import Any

from gpuyard.support.strict_model import StrictModel
from gpuyard.support.trees import lookup


class TeamShare(StrictModel, frozen=True):
    groups: list[str]
    """The Kubernetes groups of the team's members."""
    pool: str
    nodes: int
    borrow: int | None = None


class JobSettings(StrictModel, frozen=True):
    """It is stored, so a new field needs a default."""

    accelerator: str | None = None
    mirror: str | None = None
    has_kubeflow: bool = False
    queue: str | None = None
    queue_namespace: str | None = None
    levels: list[str] = []
    """The queue's topology, the widest first."""
    namespace: str = "default"
    """The stack's `storage.namespace`."""
    first_namespace: str = "default"
    testbed: str | None = None
    bucket: str | None = None
    service_account: str | None = None
    """The account in `namespace` that may use the whole bucket."""
    teams: dict[str, TeamShare] = {}
    has_pyxis: bool = False
    """Whether Slurm's jobs can run in containers."""
    has_shared_claim: bool = False
    """Whether Slurm's pods have a /shared that is none of the pool's mounts."""

    @classmethod
    def of(cls, outputs: Mapping[str, Any], pool: str, testbed: str | None) -> "JobSettings":
        """From a stack's outputs."""
        queue, bucket = lookup(outputs, f"pools.{pool}.queue") or {}, lookup(outputs, "cluster.checkpoints") or {}
        namespace = lookup(outputs, "cluster.storage.namespace") or bucket.get("namespace", "default")
        return cls(
            accelerator=lookup(outputs, "recipe.criteria.accelerator"),
            mirror=lookup(outputs, "recipe.mirror"),
            has_kubeflow="kubeflow-trainer" in lookup(outputs, "recipe.charts", {}),
            queue=queue.get("name"),
            queue_namespace=queue.get("namespace"),
            levels=queue.get("levels", []),
            namespace=namespace,
            first_namespace=lookup(outputs, "cluster.storage.first_namespace") or namespace,
            testbed=testbed,
            bucket=bucket.get("bucket"),
            service_account=bucket.get("service_account"),
            teams=outputs.get("teams", {}),
            has_pyxis=lookup(outputs, "slurm.containers", False),
            has_shared_claim=bool(lookup(outputs, "slurm.shared_claim")),
        )

    def checkpoint_scope(self, namespace: str) -> list[str]:
        """Empty for the stack's first namespace, whose folders are named by the job alone."""
        if self.testbed:
            # A user-supplied file system may be shared with production, so a testbed's folders include its id.
            return [namespace, self.testbed]
        return [] if namespace == self.first_namespace else [namespace]
