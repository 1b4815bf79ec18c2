"""The stand-in for pulumi-aws."""

import fnmatch
import json
import secrets
from collections.abc import Callable, Iterator
from datetime import datetime

from pulumi.runtime.rpc import UNKNOWN

from gpuyard.rehearsal.aws.api_model import model_problems
from gpuyard.rehearsal.aws.auto_scaling import AutoScaling
from gpuyard.rehearsal.aws.descriptions import describe
from gpuyard.rehearsal.aws.fleet import Fleet
from gpuyard.rehearsal.aws.kinds import KINDS, kind_of, replacing_inputs
from gpuyard.rehearsal.aws.lookups import look_up
from gpuyard.rehearsal.aws.lustre import lustre_outputs
from gpuyard.rehearsal.aws.region import ACCOUNT, Region
from gpuyard.rehearsal.aws.rules import rule_problems
from gpuyard.rehearsal.aws.store import Resource, Store
from gpuyard.rehearsal.cluster.control_plane import ControlPlane
from gpuyard.rehearsal.cluster.kubelet import Kubelet
from gpuyard.rehearsal.faults import Fault
from gpuyard.rehearsal.provider import Props, Rejected, Unhealthy, has_unknown

_SET_BY_EKS = ("clusterSecurityGroupId", "vpcId")


class Account:
    """Types outside KINDS, such as a user's own additions, are stored unchecked."""

    def __init__(self, plane: ControlPlane, kubelet: Kubelet, faults: list[Fault]) -> None:
        self._plane = plane
        self.store = Store(Region("us-east-2"))
        self.fleet = Fleet(self.store, kubelet, faults)
        self.auto_scaling = AutoScaling(self.store, self.fleet, kubelet)
        self.observers: list[Callable[[str, Resource], None]] = []
        """Called after each create, update and delete."""
        self.refused_updates: set[str] = set()
        """The kinds that the deployer may not update."""

    def use_region(self, name: str) -> None:
        if name != self.store.region.name and name.count("-") == 2:
            self.store.region = Region(name)

    def configure(self, settings: Props) -> None:
        self.use_region(settings.get("region", ""))

    def invoke(self, token: str, args: Props) -> Props:
        found = describe(self.store, self.fleet, kind_of(token), args)
        return look_up(self.store.region, kind_of(token), args, self.fleet.in_reservation) if found is None else found

    def check(self, kind: str, name: str, olds: Props, news: Props) -> tuple[Props, list[str]]:
        known = KINDS.get(kind_of(kind))
        if known and known.auto_name:
            prefix = news.get(f"{known.auto_name}Prefix")
            fresh = f"{prefix}{secrets.token_hex(13)}" if prefix else f"{name}-{secrets.token_hex(4)[:7]}"
            kept = olds.get(known.auto_name) if prefix == olds.get(f"{known.auto_name}Prefix") else None
            news = {known.auto_name: kept or fresh, **news}
        return news, model_problems(known, news) if known else []

    def compared(self, kind: str, inputs: Props, outputs: Props) -> Props:
        seen = {key: outputs[key] for key in {*inputs, "encryptionConfig"} if key in outputs}
        if "vpcConfig" in seen:
            seen["vpcConfig"] = {key: item for key, item in seen["vpcConfig"].items() if key not in _SET_BY_EKS}
        return seen

    def replaces(self, kind: str, olds: Props, news: Props) -> list[str]:
        return replacing_inputs(kind_of(kind), olds, news)

    def preview(self, kind: str, id: str | None, inputs: Props) -> Props:
        if id in self.store.resources:
            old = self.store.get(id)
            # Any edit to a template, even to its tags, hides its next version from the plan.
            unsettled = {"latestVersion": UNKNOWN} if old.kind == "LaunchTemplate" else {}
            return {**inputs, **old.computed, **unsettled}
        return {key: UNKNOWN if key == "vpcConfig" else value for key, value in inputs.items()}

    def create(self, kind: str, inputs: Props) -> tuple[str, Props]:
        assert not has_unknown(inputs)
        kind, known = kind_of(kind), KINDS.get(kind_of(kind))
        id = f"{known.id_prefix if known else kind.lower()}-0{secrets.token_hex(8)}"
        if known and not known.id_prefix:
            id = (
                f"{inputs['clusterName']}:{inputs['nodeGroupName']}" if kind == "NodeGroup" else inputs[known.auto_name]
            )
        resource = Resource(kind, id, inputs, is_part=bool(known and known.is_part))
        with self.store.lock:
            if id in self.store.resources:
                raise Rejected("ResourceInUseException", f"{kind} {id} exists already")
            self._save(resource, None)
        self._tell("create", resource)
        if kind == "NodeGroup":
            try:
                self._launch(resource, lambda: self.fleet.scale(resource))
            except Rejected as error:
                resource.computed["status"] = "CREATE_FAILED"
                # The provider keeps the id but reads nothing back, so a plain update sees every input as new.
                raise Unhealthy(id, {}, f"EKS node group {id}: unexpected state 'CREATE_FAILED': {error}") from None
        return id, resource.outputs

    def read(self, kind: str, id: str, outputs: Props) -> Props | None:
        return self.store.get(id).outputs if id in self.store.resources else None

    def update(self, kind: str, id: str, inputs: Props) -> Props:
        with self.store.lock:
            old = self.store.get(id)
            # The provider has no call that changes a cluster's key.
            kept = {key: old.inputs[key] for key in ("encryptionConfig",) if key in old.inputs}
            # An add-on that is given no configuration keeps its previous configuration.
            kept |= {key: old.inputs[key] for key in {"configurationValues"} & old.inputs.keys() - inputs.keys()}
            resource = Resource(old.kind, id, inputs | kept, old.computed, old.is_part)
            try:
                if old.kind in self.refused_updates:
                    raise Rejected("AccessDeniedException", f"not authorized to update {id}")
                if old.computed.get("status", "ACTIVE") != "ACTIVE":
                    raise Rejected("ResourceInUseException", "only an ACTIVE node group accepts updates")
                self._save(resource, old)
            except Rejected as error:
                # Pulumi's state takes the new values even though the update failed.
                asked = {"vpcConfig": old.computed["vpcConfig"] | inputs["vpcConfig"]} if "vpcConfig" in inputs else {}
                raise Unhealthy(id, {**inputs, **old.computed, **asked}, str(error)) from None
        self._tell("update", resource)
        if resource.kind == "NodeGroup":
            try:
                self._launch(resource, lambda: self.fleet.update(resource, old.inputs))
            except Rejected as error:
                raise Unhealthy(id, resource.outputs, f"EKS node group {id}: {error}") from None
        return resource.outputs

    def delete(self, kind: str, id: str, outputs: Props) -> None:
        with self.store.lock:
            resource = self.store.resources.get(id)
            if kind_of(kind) == "Route" and outputs["routeTableId"] not in self.store.resources:
                raise Rejected("InvalidRouteTableID.NotFound", "the provider forgives a missing route, but not this")
            if resource is None:
                return
            if resource.kind == "NodeGroup":
                self.fleet.disband(resource)
            self.store.remove(id)
        self._tell("delete", resource)

    def fire_timers(self, now: datetime) -> None:
        """Run what is due by `now` in Auto Scaling, and in EventBridge Scheduler as far as its role allows."""
        self.fleet.catch_up(now)
        for group in list(self.expiring(now)):
            self.delete(group.kind, group.id, {})

    def expiring(self, now: datetime) -> Iterator[Resource]:
        """The node groups that a timer would delete by `now`."""
        for schedule in self.store.find("Schedule"):
            target = schedule.inputs["target"]
            request = json.loads(target["input"])
            group = self.store.resources.get(f"{request['ClusterName']}:{request['NodegroupName']}")
            policies = self.store.find("RolePolicy", role=target["roleArn"].rpartition("/")[2])
            allowed = group and any(
                "eks:DeleteNodegroup" in statement["Action"]
                and any(fnmatch.fnmatch(group.computed["arn"], pattern) for pattern in statement["Resource"])
                and all(
                    group.inputs.get("tags", {}).get(key.removeprefix("aws:ResourceTag/")) == value
                    for key, value in statement.get("Condition", {}).get("StringEquals", {}).items()
                )
                for policy in policies
                for statement in json.loads(policy.inputs["policy"])["Statement"]
            )
            due = datetime.fromisoformat(schedule.inputs["startDate"]) <= now
            if group and allowed and due and target["arn"].endswith(":eks:deleteNodegroup"):
                yield group

    def _save(self, resource: Resource, old: Resource | None) -> None:
        if problems := rule_problems(self.store, resource):
            raise Rejected("InvalidParameterValue", f"{resource.kind}: {'; '.join(problems)}")
        resource.computed = {**resource.computed, **self._computed(resource, old)}
        self.store.resources[resource.id] = resource

    def _computed(self, resource: Resource, old: Resource | None) -> Props:
        id, inputs, scope = resource.id, resource.inputs, f"{self.store.region.name}:{ACCOUNT}"
        match resource.kind:
            case "Role":
                return {"arn": f"arn:aws:iam::{ACCOUNT}:role{inputs.get('path', '/')}{id}"}
            case "LaunchTemplate":
                versions = old.computed["versions"] if old else []
                data = {key: value for key, value in inputs.items() if key != "tags"}
                versions = versions if versions[-1:] == [data] else [*versions, data]
                return {"versions": versions, "latestVersion": len(versions)}
            case "NodeGroup" if not old:
                arn = f"arn:aws:eks:{scope}:nodegroup/{id.replace(':', '/')}/{secrets.token_hex(8)}"
                return {"arn": arn, "resources": [{"autoscalingGroups": [{"name": id}]}]}
            case "Bucket":
                return {"arn": f"arn:aws:s3:::{id}"}
            case "LustreFileSystem":
                return lustre_outputs(self.store, resource)
            case "Cluster":
                group = old.computed["vpcConfig"]["clusterSecurityGroupId"] if old else f"sg-0{secrets.token_hex(8)}"
                self.store.resources[group] = Resource("ClusterSecurityGroup", group, {"clusterName": id}, is_part=True)
                if inputs.get("enabledClusterLogTypes"):  # EKS makes a missing log group, and never deletes it.
                    logs = f"/aws/eks/{id}/cluster"
                    self.store.resources.setdefault(logs, Resource("LogGroup", logs, {"name": logs}))
                vpc = self.store.get(inputs["vpcConfig"]["subnetIds"][0]).inputs["vpcId"]
                return {
                    "arn": f"arn:aws:eks:{scope}:cluster/{id}",
                    "endpoint": self._plane.endpoint,
                    "identities": [
                        {"oidcs": [{"issuer": f"https://oidc.eks.{self.store.region.name}.amazonaws.com/id/{id}"}]}
                    ],
                    "certificateAuthority": {"data": self._plane.certificate_data},
                    "vpcConfig": {**inputs["vpcConfig"], "clusterSecurityGroupId": group, "vpcId": vpc},
                    "kubernetesNetworkConfig": {"serviceIpv4Cidr": "172.20.0.0/16", "ipFamily": "ipv4"},
                }
        return {}

    def _launch(self, group: Resource, launch: Callable[[], None]) -> None:
        with self.store.lock:
            group.computed["status"] = "ACTIVE"
            launch()

    def _tell(self, action: str, resource: Resource) -> None:
        for observer in self.observers:
            observer(action, resource)
