"""Everything that gpuyard knows of EKS, by reference. No SDK is imported until one of these is used."""

from gpuyard.clouds.definition import CloudDefinition
from gpuyard.stacks.eks.fabric import CUDA_13_IMAGE, EFA, EFA_ARM64
from gpuyard.stacks.eks.hardware import INSTANCE_TYPES, NOT_BUILT
from gpuyard.stacks.eks.monitoring_agent import CONDITIONS, judge_condition

CLUSTER_VARIABLE = "GPUYARD_EKS_CLUSTER"
"""Set in the watch's pod, to the name of its cluster. The pod acts with its own role, and not as the deployer."""
_AMAZON_LINUX = {"driver": True, "toolkit": True}

EKS = CloudDefinition(
    cloud="gpuyard.stacks.eks.cloud:Eks",
    config="gpuyard.stacks.eks.config.model:EksConfig",
    region_key="aws:region",
    instance_types=INSTANCE_TYPES,
    not_built=NOT_BUILT,
    fabrics={"efa": EFA, "efa-arm64": EFA_ARM64},
    test_images={13: CUDA_13_IMAGE},
    switch_labels=[f"topology.k8s.aws/network-node-layer-{number}" for number in range(1, 9)],
    domain_labels=["topology.k8s.aws/ultraserver-id"],
    images_bring={None: _AMAZON_LINUX, "amazonlinux": _AMAZON_LINUX, "ubuntu": {"driver": False, "toolkit": False}},
    capacity_errors=(
        *("InsufficientInstanceCapacity", "ReservationCapacityExceeded", "UnfulfillableCapacity"),
        *("VcpuLimitExceeded", "MaxSpotInstanceCountExceeded"),
    ),
    tools={"aws": ("--version", "Install the AWS CLI. The kubeconfig runs it for each token.")},
    preflight="gpuyard.stacks.eks.doctor.checks:AccountChecks",
    sweep="gpuyard.stacks.eks.sweep.deletion:sweep_of",
    shortages="gpuyard.stacks.eks.account.free_slots:shortages",
    node_actions="gpuyard.stacks.eks.node_actions:EksNodeActions",
    node_conditions=dict.fromkeys(CONDITIONS, judge_condition),
    expiry_timer=("aws:scheduler/schedule:Schedule", "startDate"),
    stand_in="gpuyard.rehearsal.aws.stand_in:Aws",
)
