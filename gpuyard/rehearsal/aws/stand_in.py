"""AWS in a rehearsal: the provider, the API that boto3 calls, and the `aws` command."""

import shlex
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from gpuyard.components.aws.data_guard import CONSENT_VARIABLE
from gpuyard.kube.client import Object
from gpuyard.labels import GPU_TOLERATION
from gpuyard.rehearsal.aws.account import Account
from gpuyard.rehearsal.aws.api import Api
from gpuyard.rehearsal.aws.store import Resource
from gpuyard.rehearsal.aws.supplied import supply_aws
from gpuyard.rehearsal.aws.wire import serving_api
from gpuyard.rehearsal.cluster.charts import Release
from gpuyard.rehearsal.stand_in import Remains, Rig, StandIn
from gpuyard.support.trees import lookup

_AWS_COMMAND = """\
#!/bin/sh
case "$*" in
--version) echo "aws-cli/2 (rehearsal stand-in)" ;;
"eks get-token --cluster-name "*)
  [ -f {tokens}/"$4" ] || {{ echo "No cluster found for name: $4." >&2; exit 254; }}
  cat {tokens}/"$4" ;;
"eks update-kubeconfig "*)
  (umask 077; cp {admin} "${{KUBECONFIG:?}}") ;;
"autoscaling terminate-instance-in-auto-scaling-group "* | "ec2 reboot-instances "* | "eks update-nodegroup-config "*)
  exec {python} -m gpuyard.rehearsal.aws.node_commands "$@" ;;
*) echo "This stand-in only gives tokens and kubeconfigs, reboots and replaces nodes, and resizes pools." >&2; exit 2 ;;
esac
"""


class Aws(StandIn):
    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        self.account = Account(rig.plane, rig.kubelet, rig.faults)
        self.account.observers.append(self._follow_clusters)
        self.api = Api(self.account)
        self.providers = {"aws": self.account}
        endpoint = rig.exits.enter_context(serving_api(self.api.answer))
        self.variables = {"AWS_ENDPOINT_URL": endpoint}
        rig.kubelet.cloud_variables.append(self._pod_identity)
        # A simulated file system contains no files.
        self.final_destroy_variables = {CONSENT_VARIABLE: "any"}
        admin = shlex.quote(str(rig.plane.certificate.with_name("admin.conf")))
        self.commands = {
            "aws": _AWS_COMMAND.format(
                admin=admin, tokens=rig.presence.quoted_folder, python=shlex.quote(sys.executable)
            )
        }

    def supply(self, config: Mapping[str, Any]) -> Iterable[str]:
        supply_aws(self.account, dict(config))
        is_theirs = lookup(config, "gpuyard:cluster.name") or config.get("gpuyard:attach")
        if is_theirs and lookup(config, "gpuyard:recipe.overrides.aws-efa.enabled") is False:
            values = {"tolerations": [GPU_TOLERATION]}
            self.rig.kubernetes.install(
                Release("theirs", "kube-system", "aws-efa-k8s-device-plugin", "v0.5.30", values)
            )
        return ()

    def remains(self) -> Remains:
        store = self.account.store
        return Remains(
            [f"{item.kind} {item.id}" for item in store.added()],
            [f"{item.kind} {item.id}" for item in store.added() if item.kind.startswith("Bucket")],
            store.damaged(),
            [
                group.inputs["nodeGroupName"]
                for group in store.find("NodeGroup")
                if group.computed.get("status") != "ACTIVE"
            ],
        )

    def _pod_identity(self, pod: Object) -> dict[str, str]:
        """Keys stand in for the agent's address, which is never called."""
        account = {"namespace": pod["metadata"]["namespace"], "serviceAccount": pod["spec"]["serviceAccountName"]}
        variables = {**self.variables, "AWS_EC2_METADATA_DISABLED": "true"}
        for found in self.account.store.find("PodIdentityAssociation", **account):
            variables |= {
                "AWS_ACCESS_KEY_ID": found.inputs["roleArn"].rpartition("/")[2],
                "AWS_SECRET_ACCESS_KEY": "pod",
            }
            variables |= {"AWS_CONTAINER_CREDENTIALS_FULL_URI": self.variables["AWS_ENDPOINT_URL"]}
        return variables

    def _follow_clusters(self, action: str, resource: Resource) -> None:
        if (resource.kind, action) == ("Cluster", "delete"):
            # The EBS volume behind a claim outlives the cluster.
            for claim in self.rig.kubelet.kube.items("/api/v1/persistentvolumeclaims"):
                if claim["spec"].get("storageClassName") == "gp3":
                    id = f"vol-{claim['metadata']['uid'][:8]}"
                    self.account.store.resources[id] = Resource("Volume", id, {})
        if resource.kind == "Cluster" and action != "update":
            (self.rig.presence.created if action == "create" else self.rig.presence.deleted)(resource.id)
