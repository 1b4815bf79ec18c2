"""Choose a stack's checks, and ask the account about its cluster and pools."""

from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from gpuyard.errors import InputError, Problem
from gpuyard.stacks.config.loading import Problems, Stack
from gpuyard.stacks.config.paths import given_under
from gpuyard.stacks.contract.doctor import DoctorCheck, Finding, Result, results
from gpuyard.stacks.eks.account import lookups, problems as rules
from gpuyard.stacks.eks.account.through_boto3 import Boto3Account
from gpuyard.stacks.eks.account.token_role import token_role_problems
from gpuyard.stacks.eks.clients import AWS_ERRORS
from gpuyard.stacks.eks.config.model import eks_config
from gpuyard.stacks.eks.config.resolved import eks_settings
from gpuyard.stacks.eks.doctor.quota import check_cpu_quota, check_quota
from gpuyard.stacks.eks.doctor.storage import check_file_system, price_file_system
from gpuyard.stacks.eks.state import EksState
from gpuyard.support.timestamps import rfc3339

_LEFT_TO_PREVIEW = (
    *("network.subnetIds", "iam.roles", "pools.<name>.securityGroupId"),
    *("storage.shared.bucket", "storage.datasets"),
)


class AccountChecks:
    def __init__(self, stack: Stack) -> None:
        if "[secret]" in str(stack.raw.get("aws:assumeRoles")):
            raise InputError("aws:assumeRoles: doctor cannot read a secret. Make it plain text, or use aws:profile.")
        self._stack, self._settings = stack, eks_settings(stack)
        self._aws = self._settings.clients(attempts=2)
        self._account, self._config, self._pools = Boto3Account(self._aws), eks_config(stack.config), stack.config.pools
        self._sizes = {name: pool.nodes for name, pool in self._pools.items() if pool.nodes is not None}

    def examine(self) -> list[Finding]:
        local: dict[str, DoctorCheck] = {}
        remote: dict[str, DoctorCheck] = {"kubernetes version": self._version}
        vcpus: Counter[str] = Counter()
        for name, pool in self._pools.items():
            if pool.reservation:
                remote[f"pools.{name}.reservation"] = partial(self._reservation, name)
            else:
                remote[f"pools.{name}.zone"] = partial(self._zone, name)
                market = "spot" if pool.spot else "on-demand"
                vcpus[market] += self._sizes[name] * self._settings.instance_types[name].vcpus
            remote[f"pools.{name}.image"] = partial(self._image, name)
        for market, needed in sorted(vcpus.items()):
            # The pools share an accelerator, and so a family.
            instance_type = next(iter(self._settings.instance_types.values())).name
            remote[f"{market} vCPU quota"] = partial(check_quota, self._aws, market, needed, instance_type)
        config = self._config
        if not config.cluster.name:
            remote["Standard vCPU quota"] = self._cpu_pool
            remote["cluster"] = self._own_cluster
            remote |= {f"cluster.addons.{name}": partial(self._addon, name) for name in config.cluster.addons}
            remote |= {f"{path} add-on": partial(self._addon, name) for path, name in config.storage.drivers.items()}
        if config.storage.shared.size_gib:
            local["storage.shared"] = partial(price_file_system, config)
        elif config.storage.shared.id:
            remote["storage.shared"] = partial(check_file_system, self._aws, config, self._settings)
        if self._settings.role_arn:
            remote["aws:assumeRoles"] = lambda: results(token_role_problems(self._settings))

        findings = run_check("credentials", self._credentials)
        if findings[0].status != "ok":
            remote = dict.fromkeys(remote, _not_checked)
        elif self._stack.config.cluster.name:
            # The other checks need its version.
            findings += run_check("cluster.name", self._supplied_cluster)
        if supplied := given_under(self._stack.config, _LEFT_TO_PREVIEW):
            local["supplied parts"] = partial(_left_to_preview, supplied)
        checks = local | remote
        with ThreadPoolExecutor(8) as pool:
            return findings + [finding for found in pool.map(run_check, checks, checks.values()) for finding in found]

    def cost_per_hour(self) -> float | None:
        """At on-demand list prices. Unknown while a pool takes its size from a reservation that could not be read."""
        if self._sizes.keys() != self._pools.keys():
            return None
        gpus = sum(self._settings.instance_types[name].cost_per_hour(nodes) or 0 for name, nodes in self._sizes.items())
        return round(round(gpus, 2) + round(self._settings.base_cost_per_hour, 2), 2)

    def _credentials(self) -> Iterator[Result]:
        try:
            identity = self._aws("sts").get_caller_identity()
        except AWS_ERRORS as error:
            yield "problem", str(error), "Sign in, for instance with `aws sso login`, or set AWS_PROFILE."
        else:
            self._caller = identity["Arn"]
            yield "ok", f"{identity['Arn']} in {self._settings.region}", ""

    def _cpu_pool(self) -> Iterator[Result]:
        cluster = self._stack.config.cluster
        name = cluster.system_instance_type
        lookups.require_x86(self._account, name, self._settings.region)
        vcpus = self._account.instance_type(name)["VCpuInfo"]["DefaultVCpus"]
        return check_cpu_quota(self._aws, name, cluster.system_nodes * vcpus)

    def _addon(self, name: str) -> Iterator[Result]:
        version, pinned = self._settings.version, self._config.addons[name].version
        offered = self._account.addon_versions(name, version)
        return results(rules.addon_problems(name, pinned, version, offered), f"EKS offers {name} for {version}.")

    def _supplied_cluster(self) -> Iterator[Result]:
        name = self._stack.config.cluster.name
        if found := self._aws.find("ResourceNotFound", "eks", "describe_cluster", name=name):
            self._settings = eks_settings(self._stack, found["cluster"]["version"])
            live = found["cluster"]["version"]
            problems = [*rules.node_version_problems(self._settings.version, live), *self._new_groups(name or "", live)]
            return results(problems, f"{name} exists. `pulumi preview` checks its network and add-ons.")
        return results([rules.absent_cluster(name or "")])

    def _own_cluster(self) -> Iterator[Result]:
        made = EksState(self._stack.deployed).cluster
        if made and (found := self._aws.find("ResourceNotFound", "eks", "describe_cluster", name=made.name)):
            return results(self._new_groups(made.name, found["cluster"]["version"]))
        return results(rules.creator_problems(self._config.cluster.admin_roles, self._caller))

    def _new_groups(self, cluster: str, live_version: str) -> list[Problem]:
        """The problems of pools that have no node group yet. Only the preview knows which edits remake a group."""
        settings = self._settings
        problems = {
            pool: problem
            for pool in self._pools
            for problem in rules.new_group_problems(pool, settings.os, settings.version, live_version)
        }
        existing = (
            list(self._aws.every("eks", "list_nodegroups", "nodegroups", clusterName=cluster)) if problems else []
        )
        return [
            problem for pool, problem in problems.items() if pool not in {name.partition("_")[0] for name in existing}
        ]

    def _version(self) -> Iterator[Result]:
        version = self._settings.version
        listed = self._aws.every("eks", "describe_cluster_versions", "clusterVersions")
        support = {item["clusterVersion"]: item.get("versionStatus") for item in listed}
        standard = ", ".join(sorted(key for key, kind in support.items() if kind == "STANDARD_SUPPORT"))
        remedy = f"Set cluster.version to one of {standard}."
        if support.get(version) == "STANDARD_SUPPORT":
            yield "ok", f"{version} is in standard support.", ""
        elif support.get(version) == "EXTENDED_SUPPORT":
            yield "warning", f"{version} is in extended support, which costs about $0.50 an hour more.", remedy
        else:
            yield "problem", rules.absent_version(version).message, remedy

    def _zone(self, name: str) -> Iterator[Result]:
        instance_type, wanted = self._settings.instance_types[name].name, self._pools[name].zone
        offered = lookups.offered_zones(
            self._account, lookups.ordinary_zones(self._account), name, wanted, instance_type
        )
        yield "ok", f"{instance_type} is offered in {', '.join(offered)}. An offering does not promise stock.", ""

    def _reservation(self, name: str) -> Iterator[Result]:
        pool = self._pools[name]
        reservation = lookups.reservation_of(self._account, name, pool.reservation or "", self._settings.region)
        self._sizes.setdefault(name, reservation.count)
        sharing = [other for other in self._pools.values() if other.reservation == pool.reservation]
        wanted = sum(reservation.count if other.nodes is None else other.nodes for other in sharing)
        instance_type = self._settings.instance_types[name].name
        Problems([*reservation.mismatches(name, pool, instance_type, wanted, self._stack.now)]).raise_any()
        until = f", usable until {rfc3339(reservation.usable_until)}" if reservation.usable_until else ""
        start = f", from {rfc3339(reservation.start)}" if reservation.is_waiting and reservation.start else ""
        yield "ok", f"{reservation.count} nodes in {reservation.zone_id}{start}{until}.", ""
        if wanted < reservation.count:
            remedy = f"The rest bill all the same. Raise or remove pools.{name}.nodes."
            yield "warning", f"The stack uses {wanted} of its {reservation.count} nodes.", remedy
        if reservation.state == "active" and reservation.available < wanted:
            remedy = "Unless they are this stack's own nodes, free them first."
            yield "warning", f"Only {reservation.available} of its {reservation.count} slots are free.", remedy

    def _image(self, name: str) -> Iterator[Result]:
        pinned, settings = self._pools[name].image, self._settings
        if pinned and settings.os == "ubuntu":
            lookups.root_device_of(self._account, name, pinned, settings.region)
            yield "ok", f"{pinned} exists.", ""
        else:
            newest = lookups.newest_image(self._account, settings)
            caveat = f" The pinned {pinned} is checked only by EKS." if pinned and pinned != newest else ""
            yield "ok", f"The newest is {newest}.{caveat}", ""


def run_check(name: str, check: DoctorCheck) -> list[Finding]:
    try:
        return [Finding(name, *result) for result in check()]
    except InputError as error:
        if not (refused := [item for item in error.problems if isinstance(item, Problem)]):
            raise  # The stack file itself is at fault, and not the account.
        return [Finding(name, *result) for result in results(refused)]
    except AWS_ERRORS as error:
        return [Finding(name, "unknown", str(error), "Allow that call, or check this by hand.")]


def _not_checked() -> Iterator[Result]:
    yield "unknown", "Not checked.", "Fix the credentials first."


def _left_to_preview(paths: Iterable[str]) -> Iterator[Result]:
    yield "warning", f"Not checked here: {', '.join(paths)}.", "Run `pulumi preview`, which checks them."
