"""Choose a stack's checks, and ask the account about its cluster and pools."""

from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from gpuyard.aws_clients import AWS_ERRORS, Clients
from gpuyard.doctor.findings import Check, Finding, Result, run_check
from gpuyard.doctor.quota import check_cpu_quota, check_quota
from gpuyard.doctor.tools import TOOLS, check_tool
from gpuyard.stacks.eks.reservations import Reservation
from gpuyard.stacks.eks.settings import EksSettings, eks_settings
from gpuyard.stacks.eks.token_role import token_role_problems
from gpuyard.stacks.fields import rfc3339
from gpuyard.stacks.loading import Stack
from gpuyard.stacks.reference import given_under

_LEFT_TO_PREVIEW = ("network.subnetIds", "iam.roles", "pools.<name>.securityGroupId")


class Doctor:
    def __init__(self, stack: Stack, settings: EksSettings, clients: Clients) -> None:
        self._stack, self._settings, self._aws = stack, settings, clients
        self._pools = stack.config.pools
        self._sizes = {name: pool.nodes for name, pool in self._pools.items() if pool.nodes is not None}

    def examine(self) -> list[Finding]:
        local: dict[str, Check] = {name: partial(check_tool, name) for name in TOOLS}
        remote: dict[str, Check] = {"kubernetes version": self._version}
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
        if not (cluster := self._stack.config.cluster).name:
            cpu_pool = cluster.system_instance_type, cluster.system_nodes
            remote["Standard vCPU quota"] = partial(check_cpu_quota, self._aws, *cpu_pool)
        if self._settings.role_arn:
            remote["aws:assumeRoles"] = self._token_role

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
            yield "ok", f"{identity['Arn']} in {self._settings.region}", ""

    def _token_role(self) -> Iterator[Result]:
        for problem in token_role_problems(self._settings):
            message, _, remedy = problem.partition(": ")[2].rpartition(". ")
            yield "problem", f"{message}.", remedy

    def _supplied_cluster(self) -> Iterator[Result]:
        name = self._stack.config.cluster.name
        if found := self._aws.find("ResourceNotFound", "eks", "describe_cluster", name=name):
            self._settings = eks_settings(self._stack, found["cluster"]["version"])
            yield "ok", f"{name} exists. `pulumi preview` checks its network and add-ons.", ""
        else:
            yield "problem", f"There is no cluster {name}.", "Check cluster.name and aws:region."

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
            yield "problem", f"EKS does not offer {version}.", remedy

    def _zone(self, name: str) -> Iterator[Result]:
        instance_type, wanted = self._settings.instance_types[name].name, self._pools[name].zone
        offerings = self._aws.every(
            "ec2",
            "describe_instance_type_offerings",
            "InstanceTypeOfferings[].Location",
            LocationType="availability-zone-id",
            Filters=[{"Name": "instance-type", "Values": [instance_type]}],
        )
        zones = sorted(offerings)
        if not zones:
            yield "problem", f"No zone of {self._settings.region} offers {instance_type}.", "Change aws:region."
        elif wanted and wanted.startswith(self._settings.region):
            yield "problem", f"{wanted} is a zone name, not an id.", f"Use one of {', '.join(zones)}."
        elif wanted and wanted not in zones:
            yield "problem", f"{wanted} does not offer {instance_type}.", f"Use one of {', '.join(zones)}."
        else:
            yield "ok", f"{instance_type} is offered in {', '.join(zones)}. An offering does not promise stock.", ""

    def _reservation(self, name: str) -> Iterator[Result]:
        pool = self._pools[name]
        query = {"CapacityReservationIds": [pool.reservation]}
        found = self._aws.find("InvalidCapacityReservationId", "ec2", "describe_capacity_reservations", **query)
        if not (found and found.get("CapacityReservations")):
            yield "problem", f"{pool.reservation} is not in {self._settings.region}.", "Check the id and aws:region."
            return
        reservation = Reservation.from_api(found["CapacityReservations"][0])
        self._sizes.setdefault(name, reservation.count)
        sharing = [other for other in self._pools.values() if other.reservation == pool.reservation]
        wanted = sum(reservation.count if other.nodes is None else other.nodes for other in sharing)
        instance_type = self._settings.instance_types[name].name
        problems = list(reservation.mismatches(name, pool, instance_type, wanted, self._stack.now))
        for problem in problems:
            message, _, remedy = problem.partition(": ")[2].partition(". ")
            yield "problem", f"{message}.", remedy
        if problems:
            return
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
            found = self._aws.find("InvalidAMIID", "ec2", "describe_images", ImageIds=[pinned], IncludeDeprecated=True)
            if found and found["Images"]:
                yield "ok", f"{pinned} exists.", ""
            else:
                remedy = "Give an AMI of this region, or remove the setting."
                yield "problem", f"{pinned} is not in {settings.region}.", remedy
        elif found := self._aws.find("ParameterNotFound", "ssm", "get_parameter", Name=settings.image_parameter):
            newest = found["Parameter"]["Value"]
            caveat = f" The pinned {pinned} is checked only by EKS." if pinned and pinned != newest else ""
            yield "ok", f"The newest is {newest}.{caveat}", ""
        else:
            message = f"No {settings.os} GPU image is published for {settings.version}."
            yield "problem", message, "Change cluster.version."


def _not_checked() -> Iterator[Result]:
    yield "unknown", "Not checked.", "Fix the credentials first."


def _left_to_preview(paths: Iterable[str]) -> Iterator[Result]:
    yield "warning", f"Not checked here: {', '.join(paths)}.", "Run `pulumi preview`, which checks them."
