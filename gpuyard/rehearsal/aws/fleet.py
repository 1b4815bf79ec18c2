"""Launch the machines of a node group, as its declaration implies."""

import base64
import itertools
import re
from datetime import UTC, datetime, timedelta

from gpuyard.rehearsal.aws.rules import template_of
from gpuyard.rehearsal.aws.store import Resource, Store
from gpuyard.rehearsal.cluster.kubelet import Kubelet
from gpuyard.rehearsal.cluster.machine import Machine
from gpuyard.rehearsal.faults import Fault, boot, is_out_of_stock
from gpuyard.rehearsal.provider import Props, Rejected

_EFFECTS = {"NO_SCHEDULE": "NoSchedule", "NO_EXECUTE": "NoExecute", "PREFER_NO_SCHEDULE": "PreferNoSchedule"}
_NO_JOIN = "NodeCreationFailure"


class Fleet:
    def __init__(self, store: Store, kubelet: Kubelet, faults: list[Fault]) -> None:
        self._store, self._kubelet, self.faults = store, kubelet, faults
        self.machines: dict[str, list[Machine]] = {}
        """By node group id."""
        self.suspended: set[str] = set()
        """The groups for which Auto Scaling has given up launching."""
        self.desired: dict[str, int] = {}
        """Auto Scaling's desired capacity, by node group id. EKS's own figure follows it only later."""
        self.leaving: set[str] = set()
        """The instances that are shutting down, and will not be replaced."""
        self.scale_downs: dict[str, datetime] = {}
        """When EKS empties each Capacity Block's group. Extending the block does not move that time."""
        self.faults_of_image: dict[str, set[str]] = {}
        """By release version or AMI id, the faults of every machine that starts from that image."""
        self._failing_since: dict[str, datetime] = {}
        self._serial, self._slot = itertools.count(1), itertools.count()

    @property
    def gpu_machines(self) -> list[Machine]:
        return [machine for machines in list(self.machines.values()) for machine in machines if machine.gpus]

    def in_reservation(self, reservation_id: str) -> int:
        groups = [
            group for group in self._store.find("NodeGroup") if self._reservation_id(group.inputs) == reservation_id
        ]
        return sum(len(self.machines.get(group.id, [])) for group in groups)

    def members(self, group_id: str) -> list[Machine]:
        """The group's machines, oldest first, without the machines that are shutting down."""
        return [machine for machine in self.machines.get(group_id, []) if instance_of(machine) not in self.leaving]

    def update(self, group: Resource, old: Props) -> None:
        size = self.desired.get(group.id)
        if any(old.get(key) != group.inputs.get(key) for key in ("launchTemplate", "releaseVersion", "version")):
            if group.inputs.get("capacityType") == "CAPACITY_BLOCK" and self.machines.get(group.id):
                raise Rejected("InvalidRequestException", "scale a Capacity Block group to zero before updating it")
            # The default strategy launches new nodes first. The provider changes the strategy only afterwards.
            if old.get("updateConfig", {}).get("updateStrategy") != "MINIMAL":
                self._require_capacity(group, 2)
            self.scale(group, 0)
        for machine in self.members(group.id):
            labels = dict.fromkeys(old.get("labels", {})) | group.inputs.get("labels", {})
            patch: Props = {"metadata": {"labels": labels}}
            if old.get("taints") != group.inputs.get("taints"):
                node = self._kubelet.kube.get(f"/api/v1/nodes/{machine.name}") or {"spec": {}}
                before, after = _taints(old), _taints(group.inputs)
                kept = [taint for taint in node["spec"].get("taints", []) if taint in after or taint not in before]
                patch["spec"] = {"taints": [*kept, *(taint for taint in after if taint not in before)]}
            self._kubelet.kube.send("PATCH", f"/api/v1/nodes/{machine.name}", patch)
        is_resized = old.get("scalingConfig") != group.inputs["scalingConfig"]
        self.scale(group, None if is_resized else size)

    def scale(self, group: Resource, size: int | None = None) -> None:
        """Launch or remove machines to reach `size`, as Auto Scaling would. The default is the desired size."""
        size = int(group.inputs["scalingConfig"]["desiredSize"]) if size is None else size
        machines, self.desired[group.id] = self.machines.setdefault(group.id, []), size
        # Auto Scaling removes the oldest machines, even if they are busy and others are cordoned.
        for machine in self.members(group.id)[: -size or None]:
            machines.remove(machine)
            self._kubelet.remove(machine.name)
        reservation = self._store.region.reservations.get(self._reservation_id(group.inputs))
        if reservation and reservation.kind == "capacity-block" and reservation.end:
            self.scale_downs.setdefault(group.id, reservation.end - timedelta(minutes=40))
        failing_since = self._failing_since.pop(group.id, datetime.now(UTC))
        if (missing := size - len(self.members(group.id))) == 0 or group.id in self.suspended:
            return
        # A Capacity Block group turns ACTIVE whether or not it has nodes.
        if reservation and reservation.kind == "capacity-block" and reservation.state != "active":
            self._failing_since[group.id] = failing_since
            return
        self._require_capacity(group, missing)
        self._require_join(group)
        for _ in range(missing):
            machines.append(self._machine(group))
            boot(self._kubelet, self.faults, machines[-1], group.inputs["nodeGroupName"], len(machines) - 1, size)

    def disband(self, group: Resource) -> None:
        self.scale(group, 0)
        for machine in list(self.machines[group.id]):
            self.terminate(instance_of(machine))
        self.suspended.discard(group.id)
        self.scale_downs.pop(group.id, None)

    def catch_up(self, now: datetime) -> None:
        """Suspend the groups that have failed every launch for a day, and run the scheduled actions that are due."""
        self.suspended |= {id for id, since in self._failing_since.items() if now - since > timedelta(days=1)}
        for id in [id for id, at in self.scale_downs.items() if at <= now]:
            self.scale(self._store.get(id), 0)
        for action in self._store.find("ScheduledAction"):
            if datetime.fromisoformat(action.inputs["startTime"]) <= now:
                group = self._store.get(action.inputs["autoscalingGroupName"])
                # The provider sends 0 for a size that is left out.
                sizes = {"minSize": "minSize", "maxSize": "maxSize", "desiredSize": "desiredCapacity"}
                group.inputs["scalingConfig"] = {key: action.inputs.get(name, 0) for key, name in sizes.items()}
                self._store.remove(action.id)
                self.scale(group)

    def find(self, instance_id: str) -> tuple[str, Machine] | None:
        """The id of the instance's node group, and the instance's machine."""
        everyone = ((id, machine) for id, machines in list(self.machines.items()) for machine in machines)
        return next((pair for pair in everyone if pair[1].provider_id.endswith(f"/{instance_id}")), None)

    def terminate(self, instance_id: str) -> None:
        """Replace the instance at once, unless it is in `leaving`. Only a same-host replacement keeps the faults."""
        with self._store.lock:
            if found := self.find(instance_id):
                id, old = found
                self._kubelet.remove(old.name)
                if instance_id in self.leaving:
                    self.machines[id].remove(old)
                    return
                new = self.machines[id][self.machines[id].index(old)] = self._machine(self._store.get(id))
                if "same-host" in old.faults:
                    new.host, new.faults = old.host, set(old.faults)
                self._kubelet.join(new)

    def _reservation_id(self, group: Props) -> str:
        specification = template_of(self._store, group).get("capacityReservationSpecification", {})
        return specification.get("capacityReservationTarget", {}).get("capacityReservationId", "")

    def _zone(self, group: Resource) -> str:
        return self._store.get(group.inputs["subnetIds"][0]).inputs["availabilityZoneId"]

    def _require_capacity(self, group: Resource, more: int) -> None:
        instance_type = template_of(self._store, group.inputs).get("instanceType", "")
        if instance_type not in self._store.region.gpu_types:
            return
        if self._zone(group) not in self._store.region.zones_offering(instance_type):
            raise Rejected("Unsupported", f"{instance_type} is not offered in {self._zone(group)}")
        if is_out_of_stock(self.faults):
            raise Rejected(
                "AsgInstanceLaunchFailures", f"InsufficientInstanceCapacity: no {instance_type} is available"
            )
        reservation = self._store.region.reservations.get(self._reservation_id(group.inputs))
        if reservation and self.in_reservation(reservation.id) + more > reservation.count:
            raise Rejected("AsgInstanceLaunchFailures", f"ReservationCapacityExceeded: {reservation.id} is full")

    def _require_join(self, group: Resource) -> None:
        store, template = self._store, template_of(self._store, group.inputs)
        cluster = store.get(group.inputs["clusterName"])
        if cluster.inputs.get("bootstrapSelfManagedAddons") is False:
            for addon in ("vpc-cni", "kube-proxy"):
                if not store.find("Addon", addonName=addon):
                    raise Rejected(_NO_JOIN, f"nodes stay NotReady without the {addon} add-on")
        for subnet in group.inputs["subnetIds"]:
            nat = store.default_route(subnet).get("natGatewayId")
            if not (nat and "gatewayId" in store.default_route(store.get(nat).inputs["subnetId"])):
                raise Rejected(_NO_JOIN, f"{subnet} has no route out through a NAT gateway")
        policies = store.policies(group.inputs["nodeRoleArn"])
        if not (
            {"AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy"} <= policies
            and any("Registry" in item for item in policies)
        ):
            raise Rejected(_NO_JOIN, "the node role lacks a worker, CNI or registry policy")
        primary = template.get("networkInterfaces", [{}])[0].get("securityGroups")
        if primary and cluster.computed["vpcConfig"]["clusterSecurityGroupId"] not in primary:
            raise Rejected(_NO_JOIN, "the template names security groups but not the cluster's")
        script = _user_data(template)
        if "imageId" in template and not ("/etc/eks/bootstrap.sh" in script and cluster.id in script):
            raise Rejected(_NO_JOIN, "EKS adds no user data to a custom image, and this one never joins the cluster")

    def _machine(self, group: Resource) -> Machine:
        inputs, template, serial = group.inputs, template_of(self._store, group.inputs), next(self._serial)
        instance_type = template.get("instanceType") or inputs["instanceTypes"][0]
        hardware, region = self._store.region.gpu_types.get(instance_type), self._store.region
        zone = next(name for name, id in region.zones.items() if id == self._zone(group))
        efa = [
            item for item in template.get("networkInterfaces", []) if item.get("interfaceType", "").startswith("efa")
        ]
        ubuntu, script = "imageId" in template, _user_data(template)
        labels = {"node.kubernetes.io/instance-type": instance_type, "topology.k8s.aws/zone-id": self._zone(group)}
        image = template.get("imageId") or inputs.get("releaseVersion", "")
        machine = Machine(
            name=f"ip-10-0-{serial // 200}-{serial % 200 + 10}.{region.name}.compute.internal",
            provider_id=f"aws:///{zone}/i-{serial:017x}",
            labels={**labels, "eks.amazonaws.com/nodegroup": inputs["nodeGroupName"], **inputs.get("labels", {})},
            taints=_taints(inputs),
            faults=set(self.faults_of_image.get(image, ())),
            gpus=hardware.gpus if hardware else 0,
            fabric_devices=len(efa) if not ubuntu or "efa_installer.sh" in script else 0,
            full_fabric_devices=len(hardware.efa_cards) if hardware else 1,
            link_speed=hardware.link_speed if hardware else 1,
            has_driver=inputs.get("amiType", "").endswith("_NVIDIA"),
            has_nvswitch_modules=not ubuntu or bool(re.search(r"mlx5_ib.*ib_umad.*modprobe", script, re.DOTALL)),
            os_image=f"Ubuntu 24.04 {template['imageId']}"
            if ubuntu
            else f"Amazon Linux 2023 {inputs.get('releaseVersion')}",
            fabric_is_open=lambda: all(any(map(self._is_open, item.get("securityGroups", []))) for item in efa),
        )
        if hardware:
            machine.gpu_memory_gib, machine.gpudirect = hardware.memory_gib, hardware.gpudirect
            machine.reports_nvswitch = hardware.reports_nvswitch
            layers = range(1, hardware.network_layers + 1)
            machine.place([f"topology.k8s.aws/network-node-layer-{layer}" for layer in layers], next(self._slot))
        return machine

    def _is_open(self, group: str) -> bool:
        """Whether the security group allows all traffic to and from itself."""
        # The cluster's own group never counts: EKS may change its rules, and older clusters lack self-egress.
        rule = {"securityGroupId": group, "referencedSecurityGroupId": group, "ipProtocol": "-1"}
        return all(self._store.find(f"SecurityGroup{direction}Rule", **rule) for direction in ("Ingress", "Egress"))


def instance_of(machine: Machine) -> str:
    return machine.provider_id.rpartition("/")[2]


def _taints(group: Props) -> list[Props]:
    return [{**taint, "effect": _EFFECTS[taint["effect"]]} for taint in group.get("taints", [])]


def _user_data(template: Props) -> str:
    return base64.b64decode(template.get("userData", "")).decode()
