"""The stack config: every key under `gpuyard:`. docs/config.md is generated from it."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator
from pydantic.alias_generators import to_camel

from gpuyard.labels import OWNER
from gpuyard.stacks import fields
from gpuyard.stacks.fields import Duration, Name, Number, Text, Whole, matching

Effect = Literal["harmless", "restarts", "replaces"]
Tags = Annotated[dict[fields.TagKey, fields.TagValue], Field(max_length=40)]


def setting(effect: Effect, description: str, default: Any = ..., **limits: Any) -> Any:
    """`effect` is what an edit does to running GPU nodes."""
    return Field(default, description=description, json_schema_extra={"effect": effect}, **limits)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel)


class RecipeConfig(Section):
    service: Name = setting("replaces", "The cloud: eks. gke, aks and oke are stubs.")
    accelerator: Name = setting("replaces", "The GPU, such as b200.")
    intent: Name = setting("harmless", "training or inference.")
    os: Name | None = setting("replaces", "On EKS: amazonlinux (also al2023; the default) or ubuntu.", None)
    platform: Name | None = setting("harmless", "kubeflow or dynamo.", None)
    mixins: list[Text] = setting("harmless", "Further mixins, such as monitoring.", [])
    data: Text | None = setting("restarts", "A folder of overlays over the catalog, relative to the project.", None)
    overrides: dict[str, dict[str, Any]] = setting("restarts", "Helm values by component. May hold secrets.", {})


class PoolConfig(Section):
    reservation: Annotated[Name, matching(r"cr-[0-9a-f]{8,32}", "Give an id such as cr-0123456789abcdef0.")] | None = (
        setting("replaces", "A Capacity Block or an on-demand reservation. It gives zone, type and count.", None)
    )
    nodes: Whole | None = setting(
        "harmless", "How many nodes. Required without a reservation.", None, ge=0, le=1000, validate_default=True
    )
    instance_type: fields.GpuInstanceType | None = setting("replaces", "By default, the accelerator's.", None)
    zone: Name | None = setting("replaces", "A zone id, such as use2-az1. By default, one that offers the type.", None)
    spot: bool = setting("replaces", "Use spot instances.", False)
    image: Text | None = setting(
        "restarts", "An EKS release version, or an AMI id on Ubuntu. By default, the newest at the first `up`.", None
    )
    disk_gib: Whole = setting(
        "restarts", "The root disk. Images and scratch space use local NVMe.", 300, ge=100, le=16384
    )
    labels: dict[fields.LabelKey, fields.LabelValue] = setting("harmless", "Kubernetes node labels.", {}, max_length=40)
    instance_tags: Tags = setting("restarts", "Tags for instances, volumes and interfaces.", {})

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
    version: fields.KubernetesVersion | None = setting(
        "restarts", 'The Kubernetes version, in quotes. By default "1.36", and "1.35" on Ubuntu.', None
    )
    admin_roles: list[RoleArn] = setting("harmless", "More cluster admins. Leave out the creator, who is one.", [])
    public_cidrs: list[fields.Cidr] = setting(
        "harmless", "Who may reach the public endpoint. An empty list turns it off.", ["0.0.0.0/0"], max_length=40
    )
    system_nodes: Whole = setting("harmless", "The size of the CPU pool.", 2, ge=1, le=100)
    system_instance_type: Name = setting("harmless", "The CPU pool's x86 instance type.", "m6i.xlarge")


class NetworkConfig(Section):
    cidr: fields.VpcCidr = setting("replaces", "The VPC's address range.", "10.0.0.0/16")


class ValidationConfig(Section):
    enabled: bool = setting("harmless", "When false, the verdict is `skipped`.", True)
    required: bool = setting("harmless", "Fail the update on anything short of `passed`.", False)
    min_busbw: Number | None = setting(
        "harmless", "The threshold in GB/s, in place of the overlay's.", None, gt=0, allow_inf_nan=False
    )
    image: Annotated[Text, matching(r"\w[\w./:@-]*", "Give an image reference.")] | None = setting(
        "harmless", "The nccl-tests image. It must have the default image's paths.", None
    )
    timeout: Duration = setting("harmless", "The gate's deadline, all rounds included.", "1h")
    node_wait: Duration = setting("harmless", "How much of that the nodes get to become ready.", "30m")

    @field_validator("required")
    @classmethod
    def _can_pass(cls, required: bool, info: ValidationInfo) -> bool:
        if required and info.data.get("enabled") is False:
            raise ValueError("With validation.enabled false, no update could succeed. Change one of the two.")
        return required


class ExpiryConfig(Section):
    at: fields.Instant | None = setting("harmless", "When AWS deletes the GPU pools. A later `up` is refused.", None)


class TestbedConfig(Section):
    id: fields.ShortName | None = setting("restarts", "Set by `gpuyard testbed`. Lets a sweep delete the stack.", None)
    owner: fields.TagValue = setting("restarts", "Whose testbeds these are, in a shared account.", OWNER, min_length=1)


class StackConfig(Section):
    recipe: RecipeConfig
    pools: dict[fields.ShortName, PoolConfig] = Field(min_length=1)
    cluster: ClusterConfig = ClusterConfig()
    network: NetworkConfig = NetworkConfig()
    validation: ValidationConfig = ValidationConfig()
    expiry: ExpiryConfig = ExpiryConfig()
    testbed: TestbedConfig = TestbedConfig()
    tags: Tags = setting("harmless", "Tags for the stack's AWS resources. Launch templates keep their first ones.", {})
    allow_restart: Text = setting("harmless", "The token that a refused restart prints.", "")
