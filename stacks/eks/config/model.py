"""The settings that only EKS has."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from gpuyard.components.aws.addons import LUSTRE_DRIVER, MONITORING_AGENT, MOUNTPOINT_DRIVER
from gpuyard.components.aws.s3_location import S3Location
from gpuyard.labels import GPU_RESOURCE
from gpuyard.stacks.config import fields
from gpuyard.stacks.config.fields import Name, Text, Whole, matching
from gpuyard.stacks.config.model import (
    ClusterConfig,
    PoolConfig,
    RoleArn,
    StackConfig,
    StorageConfig,
    Tags,
)
from gpuyard.stacks.config.section import Section, setting

# List prices in us-east-1 for a GiB-month of PERSISTENT_2, by its MB/s for each TiB.
_PRICES = {125: 0.145, 250: 0.21, 500: 0.34, 1000: 0.60}
_HOURS_A_MONTH = 730
_LOG_DAYS = (0, 1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653)

S3Url = Annotated[Text, AfterValidator(lambda text: S3Location.parse(text).url)]


class SharedConfig(Section):
    size_gib: Whole | None = setting(
        "harmless",
        "Make an FSx for Lustre file system at /shared: 1200, or a multiple of 2400. It can only grow.",
        None,
    )
    throughput: Whole = setting("harmless", "The MB/s that /shared gives for each TiB: 125, 250, 500 or 1000.", 1000)
    bucket: S3Url | None = setting("harmless", "Keep /shared in step with this s3://BUCKET/PREFIX of yours.", None)
    id: Annotated[Name, fields.aws_id("fs")] | None = setting(
        "harmless", "Mount your own FSx for Lustre file system, in a supplied network.", None
    )

    @field_validator("size_gib")
    @classmethod
    def _on_sale(cls, size: int | None) -> int | None:
        if size is not None and size != 1200 and (size <= 0 or size % 2400):
            raise ValueError("Give 1200, or a multiple of 2400.")
        return size

    @field_validator("throughput")
    @classmethod
    def _a_tier(cls, throughput: int) -> int:
        if throughput not in _PRICES:
            raise ValueError("Give 125, 250, 500 or 1000.")
        return throughput

    @property
    def is_set(self) -> bool:
        return bool(self.size_gib or self.id)

    @property
    def cost_per_hour(self) -> float:
        """What the stack adds to the bill, so nothing for a supplied file system."""
        return (self.size_gib or 0) * _PRICES[self.throughput] / _HOURS_A_MONTH


class EksStorageConfig(StorageConfig):
    shared: SharedConfig = SharedConfig()
    datasets: dict[fields.ShortName, S3Url] = setting(
        "harmless", "By name, an s3://BUCKET/PREFIX that jobs read at /datasets/NAME.", {}, max_length=20
    )

    @field_validator("shared")
    @classmethod
    def _made_or_supplied(cls, shared: SharedConfig) -> SharedConfig:
        if not shared.is_set:
            raise ValueError("Give sizeGib for a new file system, or the id of your own.")
        if shared.id and (shared.size_gib or shared.bucket or "throughput" in shared.model_fields_set):
            raise ValueError("A file system of your own is never changed. Give its id alone.")
        return shared

    @property
    def drivers(self) -> dict[str, str]:
        """The EKS add-ons that the storage needs, by the setting that needs each add-on."""
        shared = {"storage.shared": LUSTRE_DRIVER} if self.shared.is_set else {}
        return shared | ({"storage.datasets": MOUNTPOINT_DRIVER} if self.datasets else {})


class Taint(Section):
    key: fields.LabelKey
    value: Annotated[Text, matching(r"[\w.-]{0,63}", "Use up to 63 letters, digits and _.- characters.")] = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] = "NoSchedule"


def _taint(given: Any) -> Any:
    """eksctl's mapping, or kubectl's KEY=VALUE:EFFECT."""
    if isinstance(given, str) and (match := re.fullmatch(r"([^=:]+)(?:=([^:]*))?:(\w+)", given)):
        return {"key": match[1], "value": match[2] or "", "effect": match[3]}
    return given


class EksPoolConfig(PoolConfig):
    extra_security_group_ids: list[Annotated[Name, fields.aws_id("sg")]] = setting(
        "restarts",
        "More security groups for the nodes, such as the one that admits DNS on your own cluster.",
        [],
        max_length=3,
    )
    taints: list[Annotated[Taint, BeforeValidator(_taint)]] = setting(
        "restarts",
        "More node taints, each a key, value and effect. gpuyard's own pods tolerate them. "
        "An edit restarts nodes only with NoExecute, or where gpu-operator installs the driver.",
        [],
        max_length=40,
    )
    boot_script: Text | None = setting(
        "restarts",
        "A script, relative to the project, that each node runs as root before it joins.",
        None,
        min_length=1,
    )

    hold_untested: bool | None = setting(
        "harmless",
        "Keep jobs off each new node until it has passed. By default, on in a pool that is made while the watch is on.",
        None,
        if_blank="so jobs could start on untested nodes",
    )
    auto_repair: bool = setting(
        "harmless",
        "Have EKS itself reboot or replace a node that its monitoring agent finds faulty. Amazon Linux only.",
        False,
    )

    @field_validator("taints")
    @classmethod
    def _each_once(cls, taints: list[Taint]) -> list[Taint]:
        named = [(GPU_RESOURCE, "NoSchedule"), *((taint.key, taint.effect) for taint in taints)]
        if len(set(named)) < len(named):
            raise ValueError(f"Give each key and effect once. Every pool has {GPU_RESOURCE}:NoSchedule already.")
        return taints

    @property
    def extra_groups(self) -> list[str]:
        """In a fixed order, so that reordering `extraSecurityGroupIds` restarts nothing."""
        return sorted(set(self.extra_security_group_ids))

    @property
    def tolerations(self) -> list[dict[str, str]]:
        return [{"key": taint.key, "operator": "Exists", "effect": taint.effect} for taint in self.taints]


AddonVersion = Annotated[Text, matching(r"v\d+\.\d+\.\d+([-+][\w.+-]+)?", "Give one such as v1.2.3-eksbuild.1.")]


class AddonConfig(Section):
    version: AddonVersion | None = setting(
        "harmless", "The version of a further EKS add-on. By default, EKS's choice at the first `up`.", None
    )
    configuration: dict[str, Any] = setting("harmless", "The configuration values of an EKS add-on.", {})
    service_account: fields.KubernetesName | None = setting(
        "harmless", "An EKS add-on's service account, which gets its `roleArn` through Pod Identity.", None
    )
    role_arn: RoleArn | None = setting(
        "harmless", "Your IAM role for an EKS add-on's `serviceAccount`.", None, validate_default=True
    )

    @field_validator("role_arn")
    @classmethod
    def _both_or_neither(cls, arn: str | None, info: Any) -> str | None:
        if bool(arn) != bool(info.data.get("service_account", arn)):
            raise ValueError("Give both roleArn and serviceAccount, or neither.")
        return arn


AddonName = Annotated[Text, matching(r"[a-z0-9][\w-]{0,99}", "Give an EKS add-on's name, such as metrics-server.")]


class EksClusterConfig(ClusterConfig):
    admin_roles: list[RoleArn] = setting(
        "harmless", "IAM roles to make cluster admins. Leave out the cluster's creator, who is one.", []
    )
    instance_tags: Tags = setting("harmless", "Tags for CPU nodes and for volumes of the EBS driver.", {})
    api_cidrs: list[fields.Cidr] = setting(
        "harmless",
        "Address ranges outside the VPC that may reach the private Kubernetes API, such as a VPN's.",
        [],
        max_length=40,
    )
    audit_log_days: Whole = setting(
        "deletes", "How many days CloudWatch keeps the audit and authenticator logs. 0 turns them off.", 30
    )
    addons: dict[AddonName, Annotated[AddonConfig, BeforeValidator(lambda given: {} if given is None else given)]] = {}

    @field_validator("audit_log_days")
    @classmethod
    def _offered(cls, days: int) -> int:
        if days not in _LOG_DAYS:
            raise ValueError(f"Give one of {', '.join(map(str, _LOG_DAYS))}.")
        return days


class EksConfig(StackConfig):
    pools: dict[fields.ShortName, EksPoolConfig] = Field(min_length=1)  # pyright: ignore[reportIncompatibleVariableOverride]
    cluster: EksClusterConfig = EksClusterConfig()  # pyright: ignore[reportIncompatibleVariableOverride]
    storage: EksStorageConfig = EksStorageConfig()  # pyright: ignore[reportIncompatibleVariableOverride]

    @property
    def repairs_itself(self) -> bool:
        return any(pool.auto_repair for pool in self.pools.values())

    @property
    def needed_addons(self) -> dict[str, str]:
        """The add-ons that a supplied cluster must have, by the setting that needs each."""
        with_a_role = {"storage.checkpoints": self.storage.checkpoints, "watch.enabled": self.watch.enabled}
        return self.storage.drivers | {path: "eks-pod-identity-agent" for path, is_on in with_a_role.items() if is_on}

    @property
    def addons(self) -> dict[str, AddonConfig]:
        """The user's add-ons, and the add-ons that storage and autoRepair need."""
        addons = {driver: AddonConfig() for driver in self.storage.drivers.values()} | self.cluster.addons
        if not self.repairs_itself:
            return addons
        agent = self.cluster.addons.get(MONITORING_AGENT, AddonConfig())
        # Before v1.7.3 its DCGM server tolerates no taint, and every GPU node then reports an error.
        dcgm = {"tolerations": [{"operator": "Exists"}], **(agent.configuration.get("dcgmAgent") or {})}
        configuration = {**agent.configuration, "dcgmAgent": dcgm}
        return {**addons, MONITORING_AGENT: agent.model_copy(update={"configuration": configuration})}


def eks_config(config: StackConfig) -> EksConfig:
    """The config of a stack whose service is eks, under its own type."""
    assert isinstance(config, EksConfig)
    return config
