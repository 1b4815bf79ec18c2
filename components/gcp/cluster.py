"""A GKE Standard cluster that is ready for charts and A4 nodes: node identity, a CPU pool and the Network objects."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

import pulumi
import pulumi_gcp as gcp
import pulumi_kubernetes as k8s

from gpuyard.components.arguments import check_arguments
from gpuyard.components.gcp.network import POD_RANGE, SERVICE_RANGE, Attachment
from gpuyard.kube.kubeconfig import token_command_kubeconfig

SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]

_NODE_ROLES = (
    "logging.logWriter",
    "monitoring.metricWriter",
    "monitoring.viewer",
    "stackdriver.resourceMetadata.writer",
    "artifactregistry.reader",
)
_GROUP = "networking.gke.io"


class ClusterArgs(TypedDict):
    project: str
    region: str
    zone: str
    version: str
    network: pulumi.Input[str]
    subnet: pulumi.Input[str]
    attachments: Sequence[Attachment]
    system_nodes: int
    system_machine_type: str
    public_cidrs: NotRequired[Sequence[str]]
    keep_cluster: NotRequired[bool]
    """Do not replace the cluster over a zone that was added by hand."""


class Cluster(pulumi.ComponentResource):
    """A GKE cluster with a CPU pool. Depend on this component to wait for all of its resources."""

    gke: gcp.container.Cluster
    node_account: pulumi.Output[str]
    kubeconfig: pulumi.Output[str]
    provider: k8s.Provider

    def __init__(self, name: str, args: ClusterArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check_arguments(self, name, args, ClusterArgs)
        super().__init__("gpuyard:gcp:Cluster", name, None, opts)
        child = pulumi.ResourceOptions(parent=self, depends_on=opts.depends_on if opts else None)
        account = gcp.serviceaccount.Account(f"{name}-node", display_name="GKE nodes", opts=child)
        grants = [
            gcp.projects.IAMMember(
                f"{name}-node-{role}", project=args["project"], role=f"roles/{role}", member=account.member, opts=child
            )
            for role in _NODE_ROLES
        ]
        self.node_account = account.email
        self.gke = _control_plane(name, args, account.email, child.merge(pulumi.ResourceOptions(depends_on=grants)))
        system = gcp.container.NodePool(
            f"{name}-system",
            cluster=self.gke.id,
            node_locations=[args["zone"]],
            node_count=args["system_nodes"],
            node_config={
                "machine_type": args["system_machine_type"],
                "service_account": account.email,
                "oauth_scopes": SCOPES,
            },
            opts=child,
        )
        parts = pulumi.Output.all(self.gke.name, self.gke.endpoint, self.gke.master_auth.cluster_ca_certificate)
        self.kubeconfig = pulumi.Output.secret(parts.apply(lambda known: gke_kubeconfig(*known)))
        # The provider tries the endpoint once, and GKE may be resizing the control plane until the pool is there.
        self.provider = k8s.Provider(
            name,
            kubeconfig=self.kubeconfig,
            cluster_identifier=self.gke.endpoint,
            opts=child.merge(pulumi.ResourceOptions(depends_on=[system])),
        )
        in_cluster = pulumi.ResourceOptions(
            parent=self, provider=self.provider, deleted_with=self.gke, depends_on=[system]
        )
        for attachment in args["attachments"]:
            _pod_network(f"{name}-{attachment.name}", attachment, in_cluster)
        self.register_outputs({"name": self.gke.name})


def gke_kubeconfig(name: str, endpoint: str, certificate: str) -> str:
    command = {"command": "gke-gcloud-auth-plugin", "provideClusterInfo": True}
    return token_command_kubeconfig(name, f"https://{endpoint}", certificate, command)


def _control_plane(
    name: str, args: ClusterArgs, node_account: pulumi.Input[str], opts: pulumi.ResourceOptions
) -> gcp.container.Cluster:
    return gcp.container.Cluster(
        name,
        # A zonal control plane stops answering while GKE resizes it, which a new pool can set off.
        location=args["region"],
        node_locations=[args["zone"]],
        min_master_version=args["version"],
        release_channel={"channel": "REGULAR"},
        network=args["network"],
        subnetwork=args["subnet"],
        networking_mode="VPC_NATIVE",
        datapath_provider="ADVANCED_DATAPATH",
        enable_multi_networking=True,
        ip_allocation_policy={
            "cluster_secondary_range_name": POD_RANGE,
            "services_secondary_range_name": SERVICE_RANGE,
        },
        private_cluster_config={"enable_private_nodes": True},
        master_authorized_networks_config={
            "cidr_blocks": [{"cidr_block": cidr} for cidr in args.get("public_cidrs", ["0.0.0.0/0"])]
        },
        workload_identity_config={"workload_pool": f"{args['project']}.svc.id.goog"},
        # Otherwise GKE would upgrade, and so restart, the nodes whenever it chose.
        maintenance_policy={
            "daily_maintenance_window": {"start_time": "09:00"},
            "maintenance_exclusions": [
                {
                    "exclusion_name": "no-node-upgrades",
                    "start_time": "2026-12-01T00:00:00Z",
                    "exclusion_options": {
                        "scope": "NO_MINOR_OR_NODE_UPGRADES",
                        "end_time_behavior": "UNTIL_END_OF_SUPPORT",
                    },
                }
            ],
        },
        remove_default_node_pool=True,
        initial_node_count=1,
        node_config={"service_account": node_account, "oauth_scopes": SCOPES},
        deletion_protection=False,
        opts=opts.merge(
            pulumi.ResourceOptions(
                # nodeConfig describes the removed default pool, but GKE reads it back from one of our pools.
                ignore_changes=["nodeConfig", *(["nodeLocations"] if args.get("keep_cluster") else [])],
                # Another zone means another RoCE VPC, and the objects that name a VPC cannot be edited.
                replace_on_changes=["nodeLocations"],
                delete_before_replace=True,
            )
        ),
    )


def _pod_network(name: str, attachment: Attachment, opts: pulumi.ResourceOptions) -> None:
    """Pods ask for a network by its name, so that must not be random."""
    parameters = k8s.apiextensions.CustomResource(
        name,
        api_version=f"{_GROUP}/v1",
        kind="GKENetworkParamSet",
        metadata={"name": attachment.name},
        spec={"vpc": attachment.vpc, "vpcSubnet": attachment.subnet, "deviceMode": attachment.device_mode},
        opts=opts,
    )
    k8s.apiextensions.CustomResource(
        name,
        api_version=f"{_GROUP}/v1",
        kind="Network",
        metadata={"name": attachment.name},
        spec={
            "type": "Device",
            "parametersRef": {"group": _GROUP, "kind": "GKENetworkParamSet", "name": attachment.name},
        },
        opts=opts.merge(pulumi.ResourceOptions(depends_on=[parameters])),
    )
