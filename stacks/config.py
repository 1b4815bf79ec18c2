"""The stack config under `gpuyard:`. A cloud adds keys in a subclass. docs/config.md is generated from these."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator
from pydantic.alias_generators import to_camel

from gpuyard.labels import OWNER
from gpuyard.stacks import fields
from gpuyard.stacks.fields import Duration, Name, Number, Text, Whole, matching

Effect = Literal["harmless", "restarts", "replaces", "deletes", "refused"]
Tags = Annotated[dict[fields.TagKey, fields.TagValue], Field(max_length=40)]


def setting(effect: Effect, description: str, default: Any = ..., **limits: Any) -> Any:
    """`effect` is what an edit does to running GPU nodes."""
    return Field(default, description=description, json_schema_extra={"effect": effect}, **limits)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel)


class RecipeConfig(Section):
    service: Name = setting(
        "replaces", "The cloud: eks, gke, or one that a package adds. With `attach`, also aks, oke or any."
    )
    accelerator: Name = setting("restarts", "The GPU: b200, b300, h200, h100, a100 or l4.")
    intent: Name = setting("harmless", "training or inference.")
    os: Name | None = setting(
        "replaces", "On EKS: amazonlinux (also al2023; the default) or ubuntu. On GKE: cos.", None
    )
    platform: Name | None = setting("deletes", "kubeflow, dynamo or slurm.", None)
    mixins: list[Text] = setting("deletes", "Further mixins, such as monitoring or kueue.", [])
    data: Text | None = setting("restarts", "A folder of overlays over the catalog, relative to the project.", None)
    overrides: dict[str, dict[str, Any]] = setting("restarts", "Helm values by component. May hold secrets.", {})


class FabricConfig(Section):
    """Laid over the profile. The fields are FabricProfile's."""

    profile: fields.FabricName | None = setting(
        "harmless", "efa, infiniband, roce, gib, aks or oke. By default, the service's.", None
    )
    devices: Whole | None = setting(
        "harmless", "Fabric devices on each node. By default, the instance type's, or 8.", None, ge=1
    )
    device_resource: Text = setting("harmless", 'The resource that a pod requests them by. "" for none.', None)
    node_resources: list[Text] = setting("harmless", "What a node has one of each when its fabric is up.", None)
    image: Text = setting("harmless", "Has bash, sshd, Open MPI and nccl-tests.", None)
    binary: Text = setting("harmless", "The path of all_reduce_perf.", None)
    mpirun: Text = setting("harmless", "The path of mpirun.", None)
    env: dict[Annotated[str, matching(r"[A-Za-z_]\w*", "Give a variable's name.")], Text] = setting(
        "harmless", "More variables for every rank.", {}
    )
    host_paths: dict[str, Text] = setting("harmless", "Folders of the node, by where the pod mounts them.", {})
    annotations: dict[str, Text] = setting("harmless", "Pod annotations, such as Multus networks.", {})
    host_network: bool = setting("harmless", "Use the node's network.", None)
    privileged: bool = setting("harmless", "Run the pod privileged.", None)
    setup_script: Text = setting("harmless", "A file in the pod to source before mpirun.", None)
    proof: Text = setting("harmless", "Text in NCCL's log that proves the transport.", None)


class InstanceTypeConfig(Section):
    """A type that gpuyard does not list. It has the recipe's accelerator."""

    gpus: Whole = setting("harmless", "How many GPUs a node has.", ge=1, le=128)
    gpu_memory_gib: Number = setting("harmless", "The memory of each GPU.", ge=4, allow_inf_nan=False)
    vcpus: Whole = setting("harmless", "How many vCPUs a node has, for the quota check.", ge=1)
    fabric_devices: Whole = setting(
        "restarts", "Its fabric adapters. On EKS, one EFA on each network card.", ge=1, le=64
    )
    nvswitch: bool = setting("harmless", "Whether a healthy node reports an NVSwitch fabric state.", False)
    gpudirect: bool = setting("harmless", "Whether a healthy node uses GPUDirect RDMA.", False)
    dollars_per_hour: Number | None = setting("harmless", "The price of a node.", None, ge=0, allow_inf_nan=False)
    pair_busbw: Number | None = setting(
        "harmless", "The all-reduce bus bandwidth of two healthy nodes, in GB/s.", None, gt=0, allow_inf_nan=False
    )


class PoolConfig(Section):
    reservation: Name | None = setting(
        "replaces", "On EKS, an id that gives zone, type and count. On GKE, a name.", None, min_length=1
    )
    nodes: Whole | None = setting(
        "harmless", "How many nodes. Required without a reservation.", None, ge=0, le=1000, validate_default=True
    )
    instance_type: fields.InstanceTypeName | None = setting(
        "restarts", "A built-in type, or one from `instanceTypes`. By default, the accelerator's.", None
    )
    zone: Name | None = setting(
        "replaces", "On EKS, a zone id such as use2-az1; by default, one that offers the type. Required on GKE.", None
    )
    spot: bool = setting("replaces", "Use spot instances.", False)
    image: Text | None = setting(
        "restarts", "An EKS release version, or an AMI id on Ubuntu. By default, the newest at the first `up`.", None
    )
    disk_gib: Whole = setting(
        "restarts", "The root disk. Images and scratch space use local NVMe.", 300, ge=100, le=16384
    )
    labels: dict[fields.LabelKey, fields.LabelValue] = setting("harmless", "Kubernetes node labels.", {}, max_length=40)
    instance_tags: Tags = setting("restarts", "Tags for instances, volumes and interfaces.", {})
    security_group_id: Annotated[Name, fields.aws_id("sg")] | None = setting(
        "restarts", "Your own EFA security group, in a supplied network.", None
    )
    selector: dict[fields.SelectorKey, fields.LabelValue] = setting(
        "harmless", "With `attach`: the labels of the pool's nodes.", {}
    )
    gpus_per_node: Whole | None = setting(
        "harmless", "With `attach`: by default, the instance type's, or 8.", None, ge=1
    )
    topology_labels: list[fields.SelectorKey] | None = setting(
        "harmless",
        "With `attach`: Kueue's levels, the widest first. By default, the instance type's.",
        None,
        max_length=15,
    )
    fabric: FabricConfig = FabricConfig()

    @property
    def tolerations(self) -> list[dict[str, str]]:
        """For the taints that a cloud's own settings put on the nodes."""
        return []

    @property
    def daemon_tolerations(self) -> list[dict[str, str]]:
        """For the driver and the device plugins, which also run where jobs may not."""
        return self.tolerations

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
        "replaces", "An existing EKS cluster to add the pools to.", None
    )
    version: fields.KubernetesVersion | None = setting(
        "restarts", 'The Kubernetes version, in quotes. By default "1.36", and "1.35" on Ubuntu and GKE.', None
    )
    admin_roles: list[RoleArn] = setting("harmless", "More cluster admins. Leave out the creator, who is one.", [])
    public_cidrs: list[fields.Cidr] = setting(
        "harmless", "Who may reach the public endpoint. An empty list turns it off.", ["0.0.0.0/0"], max_length=40
    )
    system_nodes: Whole = setting("harmless", "The size of the CPU pool.", 2, ge=1, le=100)
    system_instance_type: Name = setting(
        "harmless", "The CPU pool's x86 instance type. On GKE, e2-standard-16 by default.", "m6i.xlarge"
    )
    instance_tags: Tags = setting("harmless", "Tags for CPU nodes and for volumes of the EBS driver.", {})


class RolesConfig(Section):
    cluster: RoleArn | None = setting("replaces", "Your own role for the control plane.", None)
    node: RoleArn | None = setting("replaces", "Your own role for the nodes.", None)
    ebs: RoleArn | None = setting("harmless", "Your own role for the EBS driver.", None)
    expiry: RoleArn | None = setting("harmless", "Your own role for the expiry timer.", None)
    storage: RoleArn | None = setting("harmless", "Your own role for the checkpoint bucket.", None)
    datasets: RoleArn | None = setting("harmless", "Your own role for the driver that reads data sets.", None)


class IamConfig(Section):
    permissions_boundary: (
        Annotated[Text, matching(r"arn:aws:iam::(\d{12}|aws):policy/\S+", "Give a policy's ARN.")] | None
    ) = setting("harmless", "For every role that the stack makes.", None)
    path: Annotated[Text, matching(r"/([\w+=,.@-]+/)*", "Start and end it with a slash, as in /platform/.")] | None = (
        setting("replaces", "For every role that the stack makes.", None)
    )
    prefix: Annotated[Text, matching(r"[\w+=,.@-]{0,21}", "Use up to 21 letters, digits and _+=,.@-")] = setting(
        "replaces", "Starts the name of every role that the stack makes.", ""
    )
    roles: RolesConfig = RolesConfig()


class StorageConfig(Section):
    checkpoints: bool = setting("harmless", "Make an S3 bucket for checkpoints.", False)
    namespace: fields.KubernetesName = setting(
        "harmless", "Where jobs run: it gets the service account's rights, and the claims.", "default"
    )
    service_account: fields.KubernetesName = setting(
        "harmless", "The service account that may use the bucket.", "default"
    )
    delete_on_destroy: bool = setting(
        "harmless", "Let the checkpoint bucket, and files that are only in /shared, go with the stack.", False
    )


class AttachConfig(Section):
    kubeconfig: Text | None = setting(
        "replaces",
        "The cluster to use: a file, or its text as a secret. A new credential for the same server is harmless.",
        None,
        min_length=1,
    )
    context: Text | None = setting("replaces", "The kubeconfig's context. By default, its current one.", None)
    resource_group: Text | None = setting(
        "replaces", "On AKS, in place of a kubeconfig: the cluster's group.", None, min_length=1
    )
    name: Text | None = setting("replaces", "On AKS, in place of a kubeconfig: the cluster's name.", None, min_length=1)

    @property
    def is_set(self) -> bool:
        return bool(self.kubeconfig or self.resource_group or self.name)


class NetworkConfig(Section):
    subnet_ids: list[Annotated[Name, fields.aws_id("subnet")]] = setting(
        "refused", "Your own private subnets, in place of a new VPC. More of the same VPC may be added later.", []
    )
    cidr: fields.VpcCidr = setting("refused", "The VPC's address range.", "10.0.0.0/16")


class ValidationConfig(Section):
    enabled: bool = setting("harmless", "When false, the verdict is `skipped`.", True)
    required: bool = setting("harmless", "Fail the update on anything short of `passed`.", False)
    min_busbw: Number | None = setting(
        "harmless", "The threshold in GB/s, in place of the overlay's.", None, gt=0, allow_inf_nan=False
    )
    image: Annotated[Text, matching(r"\w[\w./:@-]*", "Give an image reference.")] | None = setting(
        "harmless", "The nccl-tests image. It must have the default image's paths.", None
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
        "How many faulty nodes one `up` may reboot or replace. Setting it is your consent to that.",
        0,
        ge=0,
        le=100,
    )
    timeout: Duration = setting("harmless", "The gate's deadline, all rounds included.", "1h")
    node_wait: Duration = setting("harmless", "How much of that the nodes get to become ready.", "30m")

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
    at: fields.Instant | None = setting("harmless", "When AWS deletes the GPU pools. A later `up` is refused.", None)


class TestbedConfig(Section):
    id: fields.ShortName | None = setting("restarts", "Set by `gpuyard testbed`. Lets a sweep delete the stack.", None)
    owner: fields.TagValue = setting("restarts", "Whose testbeds these are, in a shared account.", OWNER, min_length=1)


class StackConfig(Section):
    """The checked settings of one stack."""

    recipe: RecipeConfig
    pools: dict[fields.ShortName, PoolConfig] = Field(min_length=1)
    instance_types: dict[fields.InstanceTypeName, InstanceTypeConfig] = {}
    cluster: ClusterConfig = ClusterConfig()
    network: NetworkConfig = NetworkConfig()
    validation: ValidationConfig = ValidationConfig()
    iam: IamConfig = IamConfig()
    storage: StorageConfig = StorageConfig()
    attach: AttachConfig = AttachConfig()
    mirror: (
        Annotated[
            Text, matching(r"[a-z0-9.-]+(:\d+)?(/[a-z0-9._-]+)*", "Give a registry's host and path, with no scheme.")
        ]
        | None
    ) = setting(
        "restarts", "One registry for every chart and image. It restarts a driver that the operator owns.", None
    )
    kms_key_arn: (
        Annotated[Text, matching(r"arn:aws:kms:[a-z0-9-]+:\d{12}:key/[\w-]+", "Give a key's ARN, not an alias.")] | None
    ) = setting(
        "restarts",
        "For secrets, disks, the bucket and /shared. It cannot be changed later, and removing it replaces the cluster.",
        None,
    )
    expiry: ExpiryConfig = ExpiryConfig()
    testbed: TestbedConfig = TestbedConfig()
    tags: Tags = setting("harmless", "Tags for the stack's AWS resources. Launch templates keep their first ones.", {})
    allow_restart: Text = setting("harmless", "The token that a refused restart prints.", "")
