"""What follows from an EKS stack's config alone. `pulumi up` and `gpuyard doctor` share it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from gpuyard.clouds.hardware import InstanceType
from gpuyard.components.aws.addons import MOUNTPOINT_DRIVER
from gpuyard.components.aws.cluster import ADDONS
from gpuyard.components.aws.gpu_pool_args import image_parameter
from gpuyard.components.aws.user_data import boot_script_problem
from gpuyard.errors import InputError, Problem
from gpuyard.recipes.preconditions import Fact
from gpuyard.stacks.config.instance_types import choose_instance_type
from gpuyard.stacks.config.loading import Problems, Stack
from gpuyard.stacks.config.paths import given_under
from gpuyard.stacks.eks.config.model import EksConfig, eks_config
from gpuyard.stacks.eks.hardware import efa_on_every_card
from gpuyard.stacks.eks.state import EksState
from gpuyard.support.files import read_text

if TYPE_CHECKING:
    from gpuyard.stacks.eks.clients import Clients

# List prices in us-east-1. Traffic and disks come on top.
_CONTROL_PLANE, _NAT = 0.10, 0.045
_DEFAULT_SYSTEM_NODE = {"m6i.xlarge": 0.192}
# Running stacks that give no version rely on these.
_DEFAULT_VERSION = {"amazonlinux": "1.36", "ubuntu": "1.35"}


@dataclass(frozen=True)
class EksSettings:
    region: str
    os: Literal["amazonlinux", "ubuntu"]
    version: str
    instance_types: dict[str, InstanceType]
    """By pool."""
    profile: str | None
    role_arn: str | None
    base_cost_per_hour: float
    system_cost_per_hour: float | None
    assume_role: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """The whole entry of aws:assumeRoles that `role_arn` comes from."""
    boot_scripts: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    """By pool, the text of the user's own boot script."""

    def clients(self, attempts: int) -> "Clients":
        """boto3 clients with the provider's identity."""
        from gpuyard.stacks.eks.clients import Clients  # Most previews need no boto3.

        return Clients(self.region, self.profile, self.assume_role, attempts)

    @property
    def account(self) -> dict[str, str]:
        """The settings by which another process reaches the same account. They contain no secret."""
        given = {"region": self.region, "profile": self.profile, "role_arn": self.role_arn}
        return {key: value for key, value in given.items() if value}

    @property
    def account_flags(self) -> list[str]:
        """For the `aws` commands that gpuyard prints."""
        return ["--region", self.region, *self.aws_flags]

    @property
    def image_parameter(self) -> str:
        """The SSM parameter that names today's image."""
        return image_parameter(self.os, self.version)

    @property
    def aws_flags(self) -> list[str]:
        return ["--profile", self.profile] if self.profile else []

    @property
    def token_flags(self) -> list[str]:
        return [*self.aws_flags, *(["--role-arn", self.role_arn] if self.role_arn else [])]

    def facts(self) -> dict[str, Fact]:
        release, number = ("ubuntu", "24.04") if self.os == "ubuntu" else ("amzn", "2023")
        return {
            "K8s.server.version": Fact(self.version, "cluster.version"),
            "OS.release.ID": Fact(release, "recipe.os"),
            "OS.release.VERSION_ID": Fact(number, "recipe.os"),
        }


def eks_settings(stack: Stack, supplied_version: str | None = None) -> EksSettings:
    """`supplied_version` is that of an existing cluster, once it has been looked up."""
    config, problems = eks_config(stack.config), Problems(list(_without_effect(eks_config(stack.config))))
    region = str(stack.raw.get("aws:region") or "")
    if re.fullmatch(r"[a-z]{2}-[a-z]+-\d[a-z]", region):
        problems.found.append(f"aws:region: {region} is a zone. Give its region, {region[:-1]}.")
    elif not re.fullmatch(r"(?!cn-)[a-z]{2}-[a-z]+-\d", region):
        problems.found.append(
            f"aws:region: {repr(region) + ' is refused' if region else 'missing'}. Give a commercial region, "
            "such as us-east-2: the EFA plugin's image is not in the other partitions."
        )
    named_os = stack.recipe.criteria.get("os", "amazonlinux")
    if named_os not in _DEFAULT_VERSION:
        problems.found.append(f"recipe.os: {named_os!r} has no EKS node image here. Use amazonlinux or ubuntu.")
    os = "ubuntu" if named_os == "ubuntu" else "amazonlinux"
    version = config.cluster.version or supplied_version or _DEFAULT_VERSION[os]
    roles = [role for role in stack.raw.get("aws:assumeRoles") or [] if isinstance(role, dict)]
    if len(roles) > 1:
        problems.found.append("aws:assumeRoles: a kubeconfig can assume one role. Put the chain in an AWS profile.")

    for addon in sorted(config.cluster.addons.keys() & set(ADDONS)):
        problems.found.append(f"cluster.addons.{addon}: it is always installed. Remove it.")
    if config.storage.shared.is_set and os == "ubuntu":
        problems.found.append(
            "storage.shared: Ubuntu's kernel has no Lustre client, and AWS builds one only for some of its versions. "
            "Use recipe.os amazonlinux, or storage.datasets."
        )
    if config.storage.shared.id and not (config.cluster.name or config.network.subnet_ids):
        problems.found.append(
            f"storage.shared.id: a new VPC cannot reach {config.storage.shared.id}. "
            "Give subnets of its VPC in network.subnetIds."
        )
    if config.storage.datasets and config.addons[MOUNTPOINT_DRIVER].role_arn:
        problems.found.append(
            f"cluster.addons.{MOUNTPOINT_DRIVER}.roleArn: storage.datasets gives this add-on its role. "
            "Move yours to iam.roles.datasets."
        )
    types, scripts = {}, {}
    image_pattern, example = (r"ami-[0-9a-f]{8,17}", "an AMI id")
    if os == "amazonlinux":
        minor = r"1\.\d+" if config.cluster.name and not supplied_version else re.escape(version)
        image_pattern, example = rf"{minor}\.\d+-\d{{8}}", f"a release such as {version}.0-20261201"
    for name, pool in config.pools.items():
        with problems.gathering():
            types[name] = choose_instance_type(config, name, efa_on_every_card)
        with problems.gathering():
            scripts[name] = _boot_script(stack, f"pools.{name}.bootScript", pool.boot_script)
        if pool.auto_repair and os == "ubuntu":
            problems.found.append(
                f"pools.{name}.autoRepair: on Ubuntu the driver starts after EKS's agent, whose false alarm then "
                "stays. Use `gpuyard watch --repair`."
            )
        if pool.auto_repair and config.validation.repair and not _has_both_repairs(stack, name):
            problems.found.append(
                f"pools.{name}.autoRepair: with validation.repair too, EKS and gpuyard could each take a node for one "
                "fault. Remove one of the two."
            )
        if pool.auto_repair and config.watch.enabled and config.watch.repair:
            problems.found.append(
                f"pools.{name}.autoRepair: with watch.repair too, EKS and the watch could each take a node for one "
                "fault. Remove one of the two."
            )
        if pool.hold_untested and not config.validation.enabled:
            problems.found.append(
                f"pools.{name}.holdUntested: with validation.enabled false, no node would ever take a job. Change one "
                "of the two."
            )
        if pool.reservation and not re.fullmatch(r"cr-[0-9a-f]{8,32}", pool.reservation):
            problems.found.append(
                f"pools.{name}.reservation: {pool.reservation!r} is refused. Give an id such as cr-0123456789abcdef0."
            )
        if pool.image and not re.fullmatch(image_pattern, pool.image):
            problems.found.append(f"pools.{name}.image: {pool.image!r} is refused. On {os}, give {example}.")
    problems.raise_any()
    system_node = _DEFAULT_SYSTEM_NODE.get(config.cluster.system_instance_type, 0)
    cost = 0 if config.network.subnet_ids else _NAT
    cost = 0 if config.cluster.name else cost + _CONTROL_PLANE + config.cluster.system_nodes * system_node
    role = roles[0] if roles else {}
    return EksSettings(
        region,
        os,
        version,
        types,
        stack.raw.get("aws:profile"),
        role.get("roleArn"),
        cost + config.storage.shared.cost_per_hour,
        config.cluster.system_nodes * system_node or None,
        role,
        scripts,
    )


def _has_both_repairs(stack: Stack, pool: str) -> bool:
    """A stack that was deployed with both must still update. gpuyard's own repair then stands down."""
    state = EksState(stack.deployed)
    group = state.groups.get(f"{state.current_group(pool)}-nodes")
    spec = stack.deployed.specs.get(pool)
    return bool(group and group.auto_repair and spec and spec.repair_budget)


def _boot_script(stack: Stack, path: str, file: str | None) -> str | None:
    text = read_text(stack.path(file), f"{path}: {file}") if file else None
    if text is not None and (problem := boot_script_problem(text)):
        raise InputError(Problem(path, *problem))
    return text


def _without_effect(config: EksConfig) -> Iterator[str]:
    for_new_cluster = (
        "auditLogDays",
        "adminRoles",
        "publicCidrs",
        "apiCidrs",
        "systemNodes",
        "systemInstanceType",
        "instanceTags",
        "addons",
    )
    has_network = bool(config.cluster.name or config.network.subnet_ids)
    storage, no_bucket = config.storage, "there is no bucket. Set storage.checkpoints to true, or remove this."
    for is_used, key in (
        (False, "serviceAccount"),
        (storage.drivers, "namespace"),
        (storage.shared.size_gib, "deleteOnDestroy"),
    ):
        if not (storage.checkpoints or is_used):
            yield from (f"{path}: {no_bucket}" for path in given_under(config, [f"storage.{key}"]))
    for applies, paths, why in (
        (not storage.datasets, ["iam.roles.datasets"], "there are no storage.datasets"),
        (
            config.cluster.name,
            ["iam.roles.datasets"],
            "the cluster is supplied, and its Mountpoint driver keeps the role that it has",
        ),
        (
            config.cluster.name,
            [*(f"cluster.{key}" for key in for_new_cluster), "iam.roles.cluster", "iam.roles.ebs"],
            "the cluster is supplied, and is never changed",
        ),
        (has_network, ["network.cidr"], "the network is supplied, and is never changed"),
        (
            not has_network,
            ["pools.<name>.securityGroupId", "pools.<name>.extraSecurityGroupIds"],
            "a new VPC cannot contain an existing security group",
        ),
    ):
        if applies:
            yield from (f"{path}: {why}. Remove this setting." for path in given_under(config, paths))
