"""Check, read-only, that an account can run a stack."""

import shutil
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Literal

from gpuyard.account.session import AWS_ERRORS, Clients, error_code
from gpuyard.stacks.eks.reservations import Reservation
from gpuyard.stacks.eks.settings import EksSettings, eks_settings
from gpuyard.stacks.fields import rfc3339
from gpuyard.stacks.loading import Stack

Status = Literal["ok", "warning", "problem", "unknown"]
Result = tuple[Status, str, str]
"""With a message and a remedy."""

_QUOTAS = {False: ("on-demand", "L-417A185B"), True: ("spot", "L-7212CCBC")}
_TOOLS = {
    "pulumi": ("version", "Install the Pulumi CLI: https://www.pulumi.com/docs/install/"),
    "aws": ("--version", "Install the AWS CLI. The kubeconfig runs it for each token."),
}


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    message: str
    remedy: str = ""


class Doctor:
    def __init__(self, stack: Stack, settings: EksSettings, clients: Clients) -> None:
        self._stack, self._settings, self._aws = stack, settings, clients
        self._pools = stack.config.pools
        self._sizes = {name: pool.nodes for name, pool in self._pools.items() if pool.nodes is not None}

    def examine(self) -> list[Finding]:
        local: dict[str, Callable[[], Iterator[Result]]] = {name: partial(_tool, name) for name in _TOOLS}
        remote: dict[str, Callable[[], Iterator[Result]]] = {"kubernetes version": self._version}
        for name, pool in self._pools.items():
            where = (
                (f"pools.{name}.reservation", self._reservation)
                if pool.reservation
                else (f"pools.{name}.zone", self._zone)
            )
            remote |= {where[0]: partial(where[1], name), f"pools.{name}.image": partial(self._image, name)}
        for spot in sorted({pool.spot for pool in self._pools.values() if not pool.reservation}):
            remote[f"{_QUOTAS[spot][0]} vCPU quota"] = partial(self._quota, spot)

        findings = _run("credentials", self._credentials)
        if findings[0].status != "ok":
            remote = dict.fromkeys(remote, _not_checked)
        elif self._stack.config.cluster.name:
            # The other checks need its version.
            findings += _run("cluster.name", self._supplied_cluster)
        checks = local | remote
        with ThreadPoolExecutor(8) as pool:
            return findings + [finding for found in pool.map(_run, checks, checks.values()) for finding in found]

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

    def _supplied_cluster(self) -> Iterator[Result]:
        name = self._stack.config.cluster.name
        if found := self._ask_or_none("ResourceNotFound", "eks", "describe_cluster", name=name):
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
        elif wanted and wanted not in zones:
            yield "problem", f"{wanted} does not offer {instance_type}.", f"Use one of {', '.join(zones)}."
        else:
            yield "ok", f"{instance_type} is offered in {', '.join(zones)}. An offering does not promise stock.", ""

    def _reservation(self, name: str) -> Iterator[Result]:
        pool = self._pools[name]
        try:
            found = self._aws("ec2").describe_capacity_reservations(CapacityReservationIds=[pool.reservation])
        except AWS_ERRORS as error:
            if not error_code(error).startswith("InvalidCapacityReservationId"):
                raise
            found = {}
        if not found.get("CapacityReservations"):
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
        if reservation.state == "active" and reservation.available < wanted:
            remedy = "Unless they are this stack's own nodes, free them first."
            yield "warning", f"Only {reservation.available} of its {reservation.count} slots are free.", remedy

    def _image(self, name: str) -> Iterator[Result]:
        pinned, settings = self._pools[name].image, self._settings
        if pinned and settings.os == "ubuntu":
            found = self._ask_or_none(
                "InvalidAMIID", "ec2", "describe_images", ImageIds=[pinned], IncludeDeprecated=True
            )
            if found and found["Images"]:
                yield "ok", f"{pinned} exists.", ""
            else:
                yield (
                    "problem",
                    f"{pinned} is not in {settings.region}.",
                    "Give an AMI of this region, or remove the setting.",
                )
        elif found := self._ask_or_none("ParameterNotFound", "ssm", "get_parameter", Name=settings.image_parameter):
            newest = found["Parameter"]["Value"]
            yield (
                "ok",
                f"The newest is {newest}."
                + (f" The pinned {pinned} is checked only by EKS." if pinned and pinned != newest else ""),
                "",
            )
        else:
            yield (
                "problem",
                f"No {settings.os} GPU image is published for {settings.version}.",
                "Change cluster.version.",
            )

    def _quota(self, spot: bool) -> Iterator[Result]:
        kind, code = _QUOTAS[spot]
        pools = [name for name, pool in self._pools.items() if pool.spot == spot and not pool.reservation]
        needed = sum(self._sizes[name] * self._settings.instance_types[name].vcpus for name in pools)
        # An account that never had the quota changed may have no value of its own.
        quota = {"ServiceCode": "ec2", "QuotaCode": code}
        found = self._ask_or_none("NoSuchResource", "service-quotas", "get_service_quota", **quota)
        limit = int((found or self._aws("service-quotas").get_aws_default_service_quota(**quota))["Quota"]["Value"])
        request = (
            f"aws service-quotas request-service-quota-increase --region {self._settings.region} --service-code ec2"
        )
        if limit < needed:
            yield (
                "problem",
                f"{needed} {kind} P vCPUs are needed, and the quota is {limit}.",
                f"{request} --quota-code {code} --desired-value {needed}",
            )
            return
        used = self._running_vcpus()[spot]
        if used + needed > limit:
            remedy = f"Unless those are this stack's own: {request} --quota-code {code} --desired-value {used + needed}"
            yield "warning", f"{needed} vCPUs are needed, and {used} of {limit} are in use.", remedy
        else:
            yield "ok", f"{needed} vCPUs are needed, and {limit - used} of {limit} are free.", ""

    def _running_vcpus(self) -> Counter[bool]:
        """Of P instances, by whether they are spot. Capacity Blocks have a quota of their own."""
        filters = [
            {"Name": "instance-type", "Values": ["p*"]},
            {"Name": "instance-state-name", "Values": ["pending", "running"]},
        ]
        used: Counter[bool] = Counter()
        for instance in self._aws.every("ec2", "describe_instances", "Reservations[].Instances[]", Filters=filters):
            if (lifecycle := instance.get("InstanceLifecycle")) != "capacity-block":
                used[lifecycle == "spot"] += (
                    instance["CpuOptions"]["CoreCount"] * instance["CpuOptions"]["ThreadsPerCore"]
                )
        return used

    def _ask_or_none(self, absent: str, service: str, operation: str, **parameters: object) -> dict | None:
        try:
            return getattr(self._aws(service), operation)(**parameters)
        except AWS_ERRORS as error:
            if not error_code(error).startswith(absent):
                raise
            return None


def _run(name: str, check: Callable[[], Iterator[Result]]) -> list[Finding]:
    try:
        return [Finding(name, *result) for result in check()]
    except AWS_ERRORS as error:
        return [Finding(name, "unknown", str(error), "Allow that call, or check this by hand.")]


def _not_checked() -> Iterator[Result]:
    yield "unknown", "Not checked.", "Fix the credentials first."


def _tool(name: str) -> Iterator[Result]:
    flag, remedy = _TOOLS[name]
    if not shutil.which(name):
        yield "problem", f"{name} is not on PATH.", remedy
        return
    done = subprocess.run([name, flag], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    said = next(iter((done.stdout or done.stderr).splitlines()), "")
    yield ("problem", f"{name} {flag} failed: {said}", remedy) if done.returncode else ("ok", said, "")
