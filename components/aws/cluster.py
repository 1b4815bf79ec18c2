"""An EKS cluster that is ready for charts: roles, access, add-ons, a CPU pool and a default StorageClass."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import pulumi
import pulumi_aws as aws
import pulumi_kubernetes as k8s

from gpuyard.components.arguments import check_arguments
from gpuyard.components.aws.addons import MONITORING_AGENT
from gpuyard.components.aws.kubeconfig import exec_kubeconfig
from gpuyard.components.aws.launch_template import launch_template, pinned_version, tag_auto_scaling_group
from gpuyard.components.aws.node_group_retry import Attempt
from gpuyard.components.aws.roles import KMS_ACTIONS, RoleRules, role_arn
from gpuyard.components.remembered import Choice, Remembered

# Nodes stay NotReady without the first three. The last two stay degraded without a node.
ADDONS_BEFORE_NODES = ("vpc-cni", "kube-proxy", "eks-pod-identity-agent")
ADDONS = (*ADDONS_BEFORE_NODES, "coredns", "aws-ebs-csi-driver")

# EFA-only interfaces need CNI 1.20, which EKS's default for an older cluster may not reach.
# An agent before 1.7 takes P6's idle bridges for a fault.
NEWEST_ADDONS = ("vpc-cni", MONITORING_AGENT)
_ADMIN_POLICY = "arn:aws:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy"


class Addon(NamedTuple):
    version: str | None = None
    configuration: Mapping[str, Any] | None = None
    """With None, EKS keeps the add-on's last configuration. An empty mapping clears the configuration."""
    identity: tuple[str, pulumi.Input[str]] | None = None
    """The add-on's service account, and the role that Pod Identity gives to that account."""


class ClusterArgs(TypedDict):
    region: str
    version: pulumi.Input[str]
    subnet_ids: pulumi.Input[Sequence[str]]
    addon_versions: NotRequired[Mapping[str, str]]
    """Each add-on's current version, or else it is looked up. Versions are remembered until `version` changes."""
    addons: NotRequired[Mapping[str, Addon]]
    """Further EKS add-ons, by name."""
    system_nodes: int
    system_instance_type: pulumi.Input[str]
    tags: Mapping[str, pulumi.Input[str]]
    instance_tags: NotRequired[Mapping[str, str]]
    admin_roles: NotRequired[Sequence[str]]
    groups_by_role: NotRequired[Mapping[str, Sequence[str]]]
    """By an IAM role's ARN, the Kubernetes groups that the role gets."""
    cluster_name: NotRequired[str]
    audit_log_days: NotRequired[int]
    """How long to keep the audit and authenticator logs. It needs `cluster_name`."""
    enforces_network_policies: NotRequired[bool]
    public_cidrs: NotRequired[Sequence[str]]
    """Who may reach the public endpoint. An empty list turns it off."""
    api_cidrs: NotRequired[Sequence[str]]
    """Who may reach the private endpoint, besides the nodes."""
    system_attempt: NotRequired[Attempt]
    keep_cluster: NotRequired[bool]
    """Do not replace the cluster over a key or a role that was changed by hand."""
    adopts_objects: NotRequired[bool]
    """Let the Kubernetes provider take over an object that exists already."""
    roles: NotRequired[RoleRules]
    kms_key_arn: NotRequired[pulumi.Input[str] | None]
    aws_flags: NotRequired[Sequence[str]]
    """For `aws eks get-token`, such as --profile."""


def addon_version(addon: str, cluster_version: pulumi.Input[str], parent: pulumi.Resource) -> pulumi.Output[str]:
    return aws.eks.get_addon_version_output(
        addon_name=addon,
        kubernetes_version=cluster_version,
        most_recent=addon in NEWEST_ADDONS,
        opts=pulumi.InvokeOptions(parent=parent),
    ).version


def log_group_name(cluster: str) -> str:
    return f"/aws/eks/{cluster}/cluster"


def access_entry(
    prefix: str,
    cluster: pulumi.Input[str],
    arn: str,
    groups: Sequence[str] | None,
    tags: Mapping[str, pulumi.Input[str]],
    opts: pulumi.ResourceOptions,
) -> aws.eks.AccessEntry:
    """With no user name, the audit log names the person behind the role."""
    return aws.eks.AccessEntry(
        _entry_name(prefix, arn),
        cluster_name=cluster,
        principal_arn=arn,
        kubernetes_groups=groups,
        tags=tags,
        opts=opts,
    )


def _entry_name(prefix: str, arn: str) -> str:
    """A team's entry is named as an admin's is, so that a role can become an admin and keep its one entry."""
    return f"{prefix}-admin-{arn.split(':')[4]}-{arn.split(':')[5]}"


def oidc_issuer_of(identities: Any) -> str | None:
    return next((oidc.issuer for identity in identities or [] for oidc in identity.oidcs or []), None)


def _inconsistencies(args: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    if args.get("system_nodes", 1) < 1:
        yield "system_nodes", f"{args['system_nodes']} is refused.", "Give 1 or more: CoreDNS needs a node."
    if args.get("audit_log_days") and "cluster_name" not in args:
        yield "cluster_name", "missing, and the log group is named after the cluster.", "Give it."
    for addon in sorted(args.get("addons", {}).keys() & set(ADDONS)):
        yield "addons", f"{addon} is always installed.", "Leave it out."
    for addon in sorted(args.get("addon_versions", {}).keys() - {*ADDONS, *args.get("addons", {})}):
        yield "addon_versions", f"{addon} is not installed.", "Add it to addons, or leave it out."


class Cluster(pulumi.ComponentResource):
    """An EKS cluster with a CPU pool, ready for charts and GPU pools. Depend on it to wait for all of it."""

    eks: aws.eks.Cluster
    system_pool: aws.eks.NodeGroup
    node_role_arn: pulumi.Output[str]
    security_group_id: pulumi.Output[str]
    service_cidr: pulumi.Output[str]
    oidc_issuer: pulumi.Output[str | None]
    kubeconfig: pulumi.Output[str]
    provider: k8s.Provider
    outputs: Mapping[str, Any]
    """The cluster's ids, under the same names as in a stack's `cluster` output."""

    def __init__(self, name: str, args: ClusterArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check_arguments(self, name, args, ClusterArgs, _inconsistencies)
        super().__init__("gpuyard:aws:Cluster", name, None, opts)
        self._prefix, self._args, tags = name, args, args["tags"]
        self._after = opts.depends_on if opts else None
        key, rules = args.get("kms_key_arn"), args.get("roles", RoleRules())
        uses_key = [{"Action": [*KMS_ACTIONS, "kms:CreateGrant", "kms:ListGrants"], "Resource": key}] if key else []
        self.node_role_arn = role_arn(self, name, "node", rules, tags, after=self._after)
        storage_role = role_arn(self, name, "ebs", rules, tags, uses_key, self._after)

        public_cidrs = args.get("public_cidrs", ["0.0.0.0/0"])
        by_hand = ["roleArn", *([] if key else ["encryptionConfig"])]
        logs = [self._log_group(args.get("cluster_name", ""), days)] if (days := args.get("audit_log_days")) else []
        self.eks = aws.eks.Cluster(
            name,
            name=args.get("cluster_name"),
            enabled_cluster_log_types=["audit", "authenticator"] if logs else None,
            version=args["version"],
            role_arn=role_arn(self, name, "cluster", rules, tags, uses_key, self._after),
            encryption_config={"provider": {"key_arn": key}, "resources": ["secrets"]} if key else None,
            vpc_config={
                "subnet_ids": args["subnet_ids"],
                # Without private access, narrowing the public endpoint would lock the nodes out.
                "endpoint_private_access": True,
                "endpoint_public_access": bool(public_cidrs),
                "public_access_cidrs": public_cidrs or None,
            },
            access_config={"authentication_mode": "API", "bootstrap_cluster_creator_admin_permissions": True},
            bootstrap_self_managed_addons=False,
            tags=tags,
            opts=self._child(*logs).merge(
                pulumi.ResourceOptions(
                    ignore_changes=by_hand if args.get("keep_cluster") else None,
                    delete_before_replace="cluster_name" in args,
                )
            ),
        )
        self.security_group_id = self.eks.vpc_config.apply(lambda vpc: vpc.cluster_security_group_id or "")
        self.service_cidr = self.eks.kubernetes_network_config.apply(lambda network: network.service_ipv4_cidr or "")
        self.oidc_issuer = self.eks.identities.apply(oidc_issuer_of)
        admins, groups = args.get("admin_roles", []), args.get("groups_by_role", {})
        entries = {
            arn: access_entry(name, self.eks.name, arn, groups.get(arn), tags, self._child())
            for arn in dict.fromkeys([*admins, *groups])
        }
        access = [self._admin(arn, entries[arn]) for arn in admins]
        access += [self._admit(cidr) for cidr in args.get("api_cidrs", [])]
        configured = {"vpc-cni": '{"enableNetworkPolicy": "true"}'} if args.get("enforces_network_policies") else {}
        networking = [
            self._addon(addon, [], configuration_values=configured.get(addon)) for addon in ADDONS_BEFORE_NODES
        ]
        self.system_pool = system = self._system_pool(networking)
        self._addon("coredns", [system])
        identity = {"service_account": "ebs-csi-controller-sa", "role_arn": storage_role}
        # A volume outlives its cluster, and only its tags can then say whose it was.
        volume_tags = json.dumps(
            {"controller": {"extraVolumeTags": dict(args.get("instance_tags", {}))}}, sort_keys=True
        )
        self._addon(
            "aws-ebs-csi-driver", [system], pod_identity_associations=[identity], configuration_values=volume_tags
        )

        for addon, given in args.get("addons", {}).items():
            account, role = given.identity or (None, None)
            values = None if given.configuration is None else json.dumps(given.configuration, sort_keys=True)
            self._addon(
                addon,
                [system],
                given.version,
                configuration_values=values,
                pod_identity_associations=[{"service_account": account, "role_arn": role}] if account else None,
            )

        parts = pulumi.Output.all(self.eks.name, self.eks.endpoint, self.eks.certificate_authority.data)
        self.kubeconfig = pulumi.Output.secret(
            parts.apply(
                lambda known: exec_kubeconfig(*known[:3], region=args["region"], aws_flags=args.get("aws_flags", ()))
            )
        )
        # With an identifier, an edited kubeconfig no longer replaces everything that the provider manages.
        # The provider tries the endpoint once, and a cluster that has just turned ACTIVE may not answer yet.
        self.provider = k8s.Provider(
            name,
            kubeconfig=self.kubeconfig,
            cluster_identifier=self.eks.endpoint,
            upsert_existing_objects=args.get("adopts_objects") or None,
            opts=self._child(system, *access),
        )
        k8s.storage.v1.StorageClass(
            f"{name}-gp3",
            metadata={"name": "gp3", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
            provisioner="ebs.csi.aws.com",
            parameters={"type": "gp3", "encrypted": "true", **({"kmsKeyId": key} if key else {})},
            volume_binding_mode="WaitForFirstConsumer",
            allow_volume_expansion=True,
            # Its parameters cannot be edited. Volumes outlive their class.
            opts=pulumi.ResourceOptions(
                parent=self, provider=self.provider, deleted_with=self.eks, delete_before_replace=True
            ),
        )
        self.outputs = {
            "name": self.eks.name,
            "arn": self.eks.arn,
            "version": self.eks.version,
            "vpc_id": self.eks.vpc_config.apply(lambda vpc: vpc.vpc_id or ""),
            "subnet_ids": args["subnet_ids"],
            "security_group_id": self.security_group_id,
            "service_cidr": self.service_cidr,
            "node_role_arn": self.node_role_arn,
            "oidc_issuer": self.oidc_issuer,
        }
        self.register_outputs({"name": self.eks.name})

    def _child(self, *after: pulumi.Resource) -> pulumi.ResourceOptions:
        inherited = pulumi.ResourceOptions(parent=self, depends_on=self._after)
        return inherited.merge(pulumi.ResourceOptions(depends_on=list(after)))

    def _log_group(self, cluster: str, days: int) -> pulumi.Resource:
        return aws.cloudwatch.LogGroup(
            f"{self._prefix}-audit",
            name=log_group_name(cluster),
            retention_in_days=days,
            tags=self._args["tags"],
            opts=self._child(),
        )

    def _admin(self, arn: str, entry: aws.eks.AccessEntry) -> pulumi.Resource:
        return aws.eks.AccessPolicyAssociation(
            _entry_name(self._prefix, arn),
            cluster_name=self.eks.name,
            principal_arn=entry.principal_arn,
            policy_arn=_ADMIN_POLICY,
            access_scope={"type": "cluster"},
            opts=self._child(),
        )

    def _admit(self, cidr: str) -> pulumi.Resource:
        """Open the private endpoint to an address range. EKS's own security group admits only its members."""
        return aws.vpc.SecurityGroupIngressRule(
            f"{self._prefix}-api-{cidr}",
            security_group_id=self.security_group_id,
            description="The private Kubernetes endpoint",
            ip_protocol="tcp",
            from_port=443,
            to_port=443,
            cidr_ipv4=cidr,
            tags=self._args["tags"],
            opts=self._child().merge(pulumi.ResourceOptions(deleted_with=self.eks)),
        )

    def _addon(
        self, addon: str, after: Sequence[pulumi.Resource], pinned: str | None = None, **settings: Any
    ) -> pulumi.Resource:
        name, version = f"{self._prefix}-{addon}", self._args["version"]
        today = pinned or self._args.get("addon_versions", {}).get(addon) or addon_version(addon, version, self)
        choice = Choice(pinned or version, [today])  # pyright: ignore[reportArgumentType]
        return aws.eks.Addon(
            name,
            cluster_name=self.eks.name,
            addon_name=addon,
            addon_version=Remembered(name, choice, self._child()).value,
            resolve_conflicts_on_create="OVERWRITE",
            resolve_conflicts_on_update="PRESERVE",
            tags=self._args["tags"],
            opts=self._child(*after),
            **settings,
        )

    def _system_pool(self, after: Sequence[pulumi.Resource]) -> aws.eks.NodeGroup:
        """Untainted nodes for CoreDNS, the operators and their Helm hooks."""
        args, name = self._args, f"{self._prefix}-system"
        template = launch_template(
            name,
            root_device="/dev/xvda",
            disk_gib=100,
            tags=args["tags"],
            instance_tags=args.get("instance_tags", {}),
            kms_key_arn=args.get("kms_key_arn"),
            opts=self._child(),
        )
        nodes, attempt = args["system_nodes"], args.get("system_attempt", Attempt())
        group = aws.eks.NodeGroup(
            name,
            cluster_name=self.eks.name,
            version=self.eks.version,
            node_role_arn=self.node_role_arn,
            subnet_ids=args["subnet_ids"],
            ami_type="AL2023_x86_64_STANDARD",
            instance_types=[args["system_instance_type"]],
            launch_template=pinned_version(template),
            scaling_config={"min_size": 1, "desired_size": nodes, "max_size": nodes},
            tags={**args["tags"], **attempt.tags},
            opts=self._child(*after).merge(attempt.options),
        )
        tag_auto_scaling_group(name, group, args["tags"], self)
        return group
