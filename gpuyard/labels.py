"""Names that tie nodes, pods and cloud resources together. Clusters already carry them, so they never change."""

GPU_RESOURCE = "nvidia.com/gpu"
"""Also the key of the taint on GPU nodes."""
GPU_TOLERATION = {"key": GPU_RESOURCE, "operator": "Exists", "effect": "NoSchedule"}

QUARANTINE_TAINT = "gpuyard/quarantined"
UNTESTED_TAINT = "gpuyard/untested"

GATE_NAMESPACE = "gpuyard"
"""Where the gate runs its pods and keeps its records."""

POOL_LABEL = "gpuyard/pool"
TEAM_LABEL = "gpuyard/team"
GPU_NODE_LABEL = "gpuyard/gpu"
WORKER_LABEL = "gpuyard/slurm"
"""Slurm's worker pods select nodes by this label, so a new node gets no worker until the gate has run."""
CLIQUE_LABEL = "nvidia.com/gpu.clique"
"""GPU Feature Discovery gives nodes that share NVLink the same value, as CLUSTER_UUID.CLIQUE_ID."""
JOB_LABEL, RANK_LABEL = "batch.kubernetes.io/job-name", "batch.kubernetes.io/job-completion-index"
"""Kubernetes puts both on each pod of an Indexed Job, and the second also as an annotation."""

OWNER_TAG = "gpuyard:owner"
OWNER = "gpuyard"
STACK_TAG = "gpuyard:stack"
REGION_TAG = "gpuyard:region"
"""IAM roles are global, so this tag tells a sweep of one region which roles belong to that region."""
TESTBED_TAG = "gpuyard:testbed"
TESTBED_PREFIX = "testbed-"
"""A testbed's stack name is this prefix followed by the testbed's id."""
EXPIRY_TAG = "gpuyard:expires-at"


def pool_labels(pool: str) -> dict[str, str]:
    return {POOL_LABEL: pool, GPU_NODE_LABEL: "true"}


def toleration(taint: str) -> dict[str, str]:
    return {"key": taint, "operator": "Exists", "effect": "NoSchedule"}


PYXIS_FEATURE = "pyxis"
"""The Slurm feature of a worker that can run containers."""
