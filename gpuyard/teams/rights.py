"""What a team's members may read and change."""

from collections.abc import Sequence

from gpuyard.fabric.racks import DOMAIN_GROUP
from gpuyard.kube.client import Object
from gpuyard.kube.rbac import RBAC, role_and_binding, rule
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.topology.kueue import GROUP as KUEUE

_READ = "get list watch"
_OWN = f"{_READ} create update patch delete deletecollection"
_TRAINER = "trainer.kubeflow.org"
_IN_OWN_NAMESPACE = [
    # Whoever may update a pod can remove the scheduling gate by which Kueue holds it.
    rule("", "pods", f"{_READ} create delete deletecollection"),
    rule("", "pods/exec pods/attach pods/portforward", "get create"),
    rule("", "pods/ephemeralcontainers", "patch"),
    rule("", "pods/log events persistentvolumeclaims resourcequotas", _READ),
    rule("", "services configmaps secrets", _OWN),
    rule("batch", "jobs", _OWN),
    rule("jobset.x-k8s.io", "jobsets", _OWN),
    rule(_TRAINER, "trainjobs trainingruntimes", _OWN),
    rule(DOMAIN_GROUP, "computedomains", _OWN),
    rule(KUEUE, "workloads localqueues", _READ),
]
_TO_SERVE = [rule("nvidia.com", "dynamographdeployments", _OWN), rule("apps", "deployments", _READ)]
_IN_THE_CLUSTER = [
    rule("", "nodes", _READ),
    rule(KUEUE, "clusterqueues resourceflavors workloadpriorityclasses", _READ),
    rule(_TRAINER, "clustertrainingruntimes", _READ),
]


def team_group(team: str) -> str:
    """The Kubernetes group that a team's IAM roles are put in. Its roles and bindings have this name too."""
    return f"gpuyard-team-{team}"


def team_rights(team: str, groups: Sequence[str], *, serves: bool) -> list[Object]:
    name, members = team_group(team), _subjects(groups)
    # A load balancer would be public and billed, and would outlive the cluster.
    closed = {"hard": {"services.loadbalancers": "0", "services.nodeports": "0"}}
    return [
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name, "namespace": team}, "spec": closed},
        *role_and_binding(name, team, [*_IN_OWN_NAMESPACE, *(_TO_SERVE if serves else [])], members),
        *role_and_binding(name, None, _IN_THE_CLUSTER, members),
    ]


def rights_to_verdicts(groups: Sequence[str]) -> list[Object]:
    return role_and_binding("gpuyard-teams", GATE_NAMESPACE, [rule("", "configmaps", _READ)], _subjects(groups))


def closed_to(teams: Sequence[str]) -> Object:
    """Dynamo's etcd and NATS ask for no password, so these teams' pods must not reach them."""
    others = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": list(teams)}
    servers = {"key": "app.kubernetes.io/name", "operator": "In", "values": ["etcd", "nats"]}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": "gpuyard-teams"},
        "spec": {
            "podSelector": {"matchExpressions": [servers]},
            "policyTypes": ["Ingress"],
            "ingress": [{"from": [{"namespaceSelector": {"matchExpressions": [others]}}]}],
        },
    }


def _subjects(groups: Sequence[str]) -> list[Object]:
    return [{"apiGroup": RBAC, "kind": "Group", "name": group} for group in dict.fromkeys(groups)]
