"""The stack config under `gpuyard:`. A cloud adds keys in a subclass. docs/config.md is generated from these."""

from typing import Annotated, Any

from pydantic import Field, ValidationInfo, field_validator

from gpuyard.labels import OWNER
from gpuyard.stacks.config import fields
from gpuyard.stacks.config.fields import Duration, ImageName, Name, Number, Text, Whole, matching
from gpuyard.stacks.config.section import Section, setting
from gpuyard.stacks.config.slurm import SlurmConfig
from gpuyard.stacks.config.teams import TeamConfig
from gpuyard.stacks.config.watch import WatchConfig

Tags = Annotated[dict[fields.TagKey, fields.TagValue], Field(max_length=40)]
_NO_TIMER = "so no timer would stop the GPUs"
_NEW_CLUSTER = "so the stack would build a cluster of its own"
_OWN_ROLE = "so the stack would make a role of its own"


class RecipeConfig(Section):
    service: Name = setting(
        "replaces", "The cloud: eks, gke, or one that a package adds. With `attach`, also aks, oke or any."
    )
    accelerator: Name = setting("restarts", "The GPU: b200, b300, h200, h100, a100 or l4. With `attach`, also gb200.")
    intent: Name = setting("harmless", "What the cluster is for, training or inference. It picks the overlays.")
    os: Name | None = setting(
        "replaces", "The GPU nodes' OS. On EKS: amazonlinux (also al2023; the default) or ubuntu. On GKE: cos.", None
    )
    platform: Name | None = setting(
        "deletes", "The software that runs your jobs: kubeflow, dynamo or slurm. By default, none.", None
    )
    mixins: list[Text] = setting("deletes", "Optional groups of charts to add, such as monitoring or kueue.", [])
    data: Text | None = setting(
        "restarts",
        "A folder of your own overlays, relative to the project.",
        None,
        if_blank="so no overlay of yours would apply",
    )
    overrides: dict[str, dict[str, Any]] = setting(
        "restarts", "Helm values by component, applied after every overlay. They may contain secrets.", {}
    )


class FabricConfig(Section):
    """Overrides for the pool's fabric profile. Most fields have the same names as in FabricProfile."""

    profile: fields.FabricName | None = setting(
        "harmless",
        "How pods reach the GPU network: a profile such as efa, infiniband or roce. By default, the cloud's.",
        None,
    )
    devices: Whole | None = setting(
        "harmless", "How many fabric adapters a node has. By default, the instance type's, or 8.", None, ge=1
    )
    device_resource: Text = setting(
        "harmless", 'The Kubernetes resource by which a pod requests fabric adapters. "" for none.', None
    )
    node_resources: list[Text] = setting(
        "harmless", "Kubernetes resources that a node must advertise, one of each, for its fabric to be up.", None
    )
    image: Text = setting("harmless", "The gate's test image. It needs bash, sshd, Open MPI and nccl-tests.", None)
    binary: Text = setting("harmless", "The path of all_reduce_perf in the test image.", None)
    mpirun: Text = setting("harmless", "The path of mpirun in the test image.", None)
    env: dict[Annotated[str, matching(r"[A-Za-z_]\w*", "Give a variable's name.")], Text] = setting(
        "harmless", "More environment variables for the gate's pods and emitted jobs.", {}
    )
    host_paths: dict[str, Text] = setting(
        "harmless", "Node folders that pods on the fabric mount, as POD_PATH: NODE_PATH.", {}
    )
    annotations: dict[str, Text] = setting(
        "harmless", "Annotations for pods on the fabric, such as Multus networks.", {}
    )
    host_network: bool = setting("harmless", "Run pods that use the fabric on the node's own network.", None)
    privileged: bool = setting("harmless", "Run pods that use the fabric privileged.", None)
    setup_script: Text = setting("harmless", "A file in the test pod to source before mpirun.", None)
    proof: Text = setting(
        "harmless", "Text that each node's NCCL log must contain, to prove that the fabric was used.", None
    )


class InstanceTypeConfig(Section):
    """A type that gpuyard does not list. It has the recipe's accelerator."""

    gpus: Whole = setting("harmless", "How many GPUs a node of this type has.", ge=1, le=128)
    gpu_memory_gib: Number = setting(
        "harmless", "The memory of each GPU of this type, in GiB.", ge=4, allow_inf_nan=False
    )
    vcpus: Whole = setting("harmless", "How many vCPUs a node of this type has, for the quota check.", ge=1)
    fabric_devices: Whole = setting(
        "restarts",
        "How many fabric adapters a node of this type has. On EKS, one EFA on each network card.",
        ge=1,
        le=64,
    )
    nvswitch: bool = setting("harmless", "Whether a healthy node reports an NVSwitch fabric state.", False)
    gpudirect: bool = setting("harmless", "Whether a healthy node uses GPUDirect RDMA.", False)
    dollars_per_hour: Number | None = setting(
        "harmless", "The hourly price of one node of this type, for cost estimates.", None, ge=0, allow_inf_nan=False
    )
    pair_busbw: Number | None = setting(
        "harmless", "The all-reduce bus bandwidth of two healthy nodes, in GB/s.", None, gt=0, allow_inf_nan=False
    )


class PoolConfig(Section):
    reservation: Name | None = setting(
        "replaces",
        "The pool's reserved capacity. On EKS, an id (cr-...) that gives its zone and size. On GKE, a name.",
        None,
        if_blank="so the nodes would be paid for on demand",
        min_length=1,
    )
    nodes: Whole | None = setting(
        "harmless",
        "How many GPU nodes the pool has. Required without a reservation. Losing a busy node needs consent.",
        None,
        ge=0,
        le=1000,
        validate_default=True,
    )
    instance_type: fields.InstanceTypeName | None = setting(
        "restarts", "The nodes' instance type: built in, or from `instanceTypes`. By default, the accelerator's.", None
    )
    zone: Name | None = setting(
        "replaces",
        "The pool's zone. On EKS, an id such as use2-az1; by default, one that offers the type. Required on GKE.",
        None,
    )
    spot: bool = setting(
        "replaces",
        "Run the pool on spot instances, which the cloud can take back.",
        False,
        if_blank="so the nodes would be paid for on demand",
    )
    image: Text | None = setting(
        "restarts",
        "The node image: an EKS release version, or an AMI id on Ubuntu. By default, the newest at the first `up`.",
        None,
    )
    disk_gib: Whole = setting(
        "restarts", "Each node's root disk, in GiB. Images and scratch space use local NVMe.", 300, ge=100, le=16384
    )
    labels: dict[fields.LabelKey, fields.LabelValue] = setting(
        "harmless", "Kubernetes labels for the pool's nodes.", {}, max_length=40
    )
    instance_tags: Tags = setting("restarts", "AWS tags for the pool's instances, volumes and network interfaces.", {})
    security_group_id: Annotated[Name, fields.aws_id("sg")] | None = setting(
        "restarts",
        "Your own EFA security group for the pool. It needs a VPC or cluster of your own.",
        None,
        if_blank="so the stack would make a security group of its own",
    )
    selector: dict[fields.SelectorKey, fields.LabelValue] = setting(
        "harmless", "The labels that pick the pool's nodes in an attached cluster.", {}
    )
    gpus_per_node: Whole | None = setting(
        "harmless", "How many GPUs each attached node has. By default, the instance type's, or 8.", None, ge=1
    )
    topology_labels: list[fields.SelectorKey] | None = setting(
        "harmless",
        "The node labels by which Kueue keeps a job close together, the widest first. By default, the instance type's.",
        None,
        max_length=15,
    )
    fabric: FabricConfig = FabricConfig()

    @property
    def tolerations(self) -> list[dict[str, str]]:
        """Tolerations for the taints that a cloud's own settings put on the nodes."""
        return []

    @field_validator("nodes")
    @classmethod
    def _sized(cls, nodes: int | None, info: ValidationInfo) -> int | None:
        if nodes is None and info.data.get("reservation", "refused") is None:
            raise ValueError("Give the number of nodes, or a reservation.")
        return nodes

    @field_validator("spot")
    @classmethod
    def _one_way_to_pay(cls, spot: bool, info: ValidationInfo) -> bool:
        if spot and info.data.get("reservation"):
            raise ValueError("A pool on a reservation cannot also be spot. Remove one of the two.")
        return spot


RoleArn = Annotated[
    Text, matching(r"arn:aws:iam::\d{12}:(role|user)/[\w+=,.@/-]+", "Give an IAM role's ARN, not an STS session's.")
]


class ClusterConfig(Section):
    name: Annotated[Text, matching(r"[0-9A-Za-z][\w-]{0,99}", "Give an EKS cluster's name.")] | None = setting(
        "replaces", "An existing EKS cluster to add the pools to.", None, if_blank=_NEW_CLUSTER
    )
    version: fields.KubernetesVersion | None = setting(
        "restarts", 'The Kubernetes version, in quotes. By default "1.36", and "1.35" on Ubuntu and GKE.', None
    )
    public_cidrs: list[fields.Cidr] = setting(
        "harmless",
        "Address ranges that may reach the public Kubernetes API. On EKS, an empty list turns it off.",
        ["0.0.0.0/0"],
        if_blank="so the endpoint would be open to all ([] turns it off)",
        max_length=40,
    )
    system_nodes: Whole = setting(
        "harmless", "How many nodes the CPU pool has. It runs the operators and DNS.", 2, ge=1, le=100
    )
    system_instance_type: Name = setting(
        "harmless", "The CPU pool's x86 instance type. On GKE, e2-standard-16 by default.", "m6i.xlarge"
    )


class RolesConfig(Section):
    cluster: RoleArn | None = setting(
        "replaces", "Your own IAM role for the EKS control plane.", None, if_blank=_OWN_ROLE
    )
    node: RoleArn | None = setting("replaces", "Your own IAM role for the nodes.", None, if_blank=_OWN_ROLE)
    ebs: RoleArn | None = setting("harmless", "Your own IAM role for the EBS volume driver.", None, if_blank=_OWN_ROLE)
    expiry: RoleArn | None = setting(
        "harmless", "Your own IAM role for the timer that `expiry.at` sets.", None, if_blank=_OWN_ROLE
    )
    storage: RoleArn | None = setting(
        "harmless", "Your own IAM role for pods that use the checkpoint bucket.", None, if_blank=_OWN_ROLE
    )
    datasets: RoleArn | None = setting(
        "harmless", "Your own IAM role for the driver that reads `storage.datasets`.", None, if_blank=_OWN_ROLE
    )
    watch: RoleArn | None = setting("harmless", "Your own IAM role for the watch.", None, if_blank=_OWN_ROLE)


class IamConfig(Section):
    permissions_boundary: (
        Annotated[Text, matching(r"arn:aws:iam::(\d{12}|aws):policy/\S+", "Give a policy's ARN.")] | None
    ) = setting(
        "harmless",
        "The ARN of a permissions boundary for every IAM role that the stack makes.",
        None,
        if_blank="so the roles would have no boundary",
    )
    path: Annotated[Text, matching(r"/([\w+=,.@-]+/)*", "Start and end it with a slash, as in /platform/.")] | None = (
        setting("replaces", "The path of every IAM role that the stack makes, such as /platform/.", None)
    )
    prefix: Annotated[Text, matching(r"[\w+=,.@-]{0,21}", "Use up to 21 letters, digits and _+=,.@-")] = setting(
        "replaces", "Text that starts the name of every IAM role that the stack makes.", ""
    )
    roles: RolesConfig = RolesConfig()


class StorageConfig(Section):
    checkpoints: bool = setting("harmless", "Make an S3 bucket for checkpoints.", False)
    namespace: fields.KubernetesName = setting(
        "harmless", "The namespace whose jobs may use the storage. An edit needs consent while a pod does.", "default"
    )
    service_account: fields.KubernetesName = setting(
        "harmless",
        "The service account that may use the checkpoint bucket.",
        "default",
        if_blank="so any pod with the default service account could use the bucket",
    )
    delete_on_destroy: bool = setting(
        "harmless", "Let the checkpoint bucket, and files that are only in /shared, go with the stack.", False
    )


class AttachConfig(Section):
    kubeconfig: Text | None = setting(
        "replaces",
        "The kubeconfig of a cluster to attach to: a file, or its text as a secret. A new credential is harmless.",
        None,
        if_blank=_NEW_CLUSTER,
        min_length=1,
    )
    context: Text | None = setting(
        "replaces",
        "The context to use in `attach.kubeconfig`. By default, its current one.",
        None,
        if_blank="so the kubeconfig's current cluster would be used, whichever that is",
    )
    resource_group: Text | None = setting(
        "replaces", "The resource group of the AKS cluster in `attach.name`.", None, if_blank=_NEW_CLUSTER, min_length=1
    )
    name: Text | None = setting(
        "replaces",
        "The name of an AKS cluster to attach to, in place of a kubeconfig.",
        None,
        if_blank=_NEW_CLUSTER,
        min_length=1,
    )

    @property
    def is_set(self) -> bool:
        return bool(self.kubeconfig or self.resource_group or self.name)


class NetworkConfig(Section):
    subnet_ids: list[Annotated[Name, fields.aws_id("subnet")]] = setting(
        "refused",
        "Your own private subnets, in place of a new VPC. More of the same VPC may be added later.",
        [],
        if_blank="so the stack would build a VPC of its own",
    )
    cidr: fields.VpcCidr = setting("refused", "The address range of the VPC that the stack makes.", "10.0.0.0/16")


class ValidationConfig(Section):
    enabled: bool = setting(
        "harmless", "Run the gate. When false, nothing is measured and the verdict is `skipped`.", True
    )
    required: bool = setting(
        "harmless",
        "Also fail the update when the gate's verdict is `pending`, `busy` or `skipped`.",
        False,
        if_blank="so a verdict short of `passed` could let the update succeed",
    )
    min_busbw: Number | None = setting(
        "harmless",
        "The all-reduce bus bandwidth that a pool must reach, in GB/s. By default, the recipe's.",
        None,
        if_blank="so the overlay's threshold would apply",
        gt=0,
        allow_inf_nan=False,
    )
    image: ImageName | None = setting(
        "harmless", "Another nccl-tests image for the gate. It must have the default image's paths.", None
    )
    dcgm_level: Whole = setting(
        "harmless",
        "Also run `dcgmi diag` on each node at this level: 1 takes seconds, 2 up to ten minutes.",
        0,
        ge=0,
        le=4,
    )
    repair: Whole = setting(
        "harmless",
        "How many faulty nodes one `up` may reboot or replace. Setting it is your consent. Not with `autoRepair`.",
        0,
        ge=0,
        le=100,
    )
    timeout: Duration = setting("harmless", "How long the gate may take, the search for a bad node included.", "1h")
    node_wait: Duration = setting("harmless", "How much of `validation.timeout` the nodes get to become ready.", "30m")

    @field_validator("required")
    @classmethod
    def _can_pass(cls, required: bool, info: ValidationInfo) -> bool:
        if required and info.data.get("enabled") is False:
            raise ValueError("With validation.enabled false, no update could succeed. Change one of the two.")
        return required

    @field_validator("repair")
    @classmethod
    def _has_a_verdict(cls, nodes: int, info: ValidationInfo) -> int:
        if nodes and info.data.get("enabled") is False:
            raise ValueError("With validation.enabled false, no faulty node is ever found. Change one of the two.")
        return nodes

    @field_validator("node_wait")
    @classmethod
    def _fits(cls, wait: str, info: ValidationInfo) -> str:
        """Only a wait that was given is checked. The default gives way to a short timeout."""
        timeout = info.data.get("timeout")
        if timeout and info.data.get("enabled") and fields.seconds(wait) > fields.seconds(timeout):
            raise ValueError(f"It is part of validation.timeout, which is {timeout}. Raise that too.")
        return wait


class ExpiryConfig(Section):
    at: fields.Instant | None = setting(
        "harmless",
        "When AWS deletes the GPU pools, such as 2027-01-31T18:00:00Z. A later `up` is refused.",
        None,
        if_blank=_NO_TIMER,
    )


class TestbedConfig(Section):
    id: fields.ShortName | None = setting(
        "restarts",
        "The id that `gpuyard testbed` gives its stack. It lets a sweep delete the stack.",
        None,
        if_blank="so no sweep would find the stack",
    )
    owner: fields.TagValue = setting(
        "restarts",
        "The team that a testbed belongs to. A sweep leaves other teams' alone.",
        OWNER,
        if_blank="so another owner's sweep could delete the stack",
        min_length=1,
    )


class StackConfig(Section):
    """The checked settings of one stack."""

    recipe: RecipeConfig
    pools: dict[fields.ShortName, PoolConfig] = Field(min_length=1)
    instance_types: dict[fields.InstanceTypeName, InstanceTypeConfig] = {}
    cluster: ClusterConfig = ClusterConfig()
    network: NetworkConfig = NetworkConfig()
    validation: ValidationConfig = ValidationConfig()
    watch: WatchConfig = WatchConfig()
    teams: dict[fields.ShortName, TeamConfig] = {}
    slurm: SlurmConfig = SlurmConfig()
    iam: IamConfig = IamConfig()
    storage: StorageConfig = StorageConfig()
    attach: AttachConfig = Field(AttachConfig(), json_schema_extra={"if_blank": _NEW_CLUSTER})
    mirror: (
        Annotated[
            Text, matching(r"[a-z0-9.-]+(:\d+)?(/[a-z0-9._-]+)*", "Give a registry's host and path, with no scheme.")
        ]
        | None
    ) = setting(
        "restarts",
        "One registry for every chart and image. An edit restarts the GPU driver where gpu-operator installs it.",
        None,
        if_blank="so charts and images would come from public registries",
    )
    kms_key_arn: (
        Annotated[Text, matching(r"arn:aws:kms:[a-z0-9-]+:\d{12}:key/[\w-]+", "Give a key's ARN, not an alias.")] | None
    ) = setting(
        "restarts",
        "Your KMS key for secrets, disks, checkpoints and /shared. It cannot change; removing it replaces the cluster.",
        None,
        if_blank="so no key of yours would encrypt the data",
    )
    expiry: ExpiryConfig = Field(ExpiryConfig(), json_schema_extra={"if_blank": _NO_TIMER})
    testbed: TestbedConfig = TestbedConfig()
    tags: Tags = setting("harmless", "Tags for the stack's AWS resources. Launch templates keep their first ones.", {})
    allow_restart: Text = setting(
        "harmless", "Your consent to one update that ends jobs or deletes data: the token that its refusal printed.", ""
    )

    def pool_of(self, team: str) -> str:
        return self.teams[team].pool or (next(iter(self.pools)) if len(self.pools) == 1 else "gpu")
