"""Which kinds are cluster-scoped. A manifest's URN depends on the scope, and a preview has no cluster to ask."""

from collections.abc import Iterable, Mapping
from typing import Any

# The cluster-scoped kinds that 0.1.0 knew, in any API group. It also counted every kind that starts with "Cluster".
_FIRST_KNOWN = [
    "Namespace",
    "CustomResourceDefinition",
    "PriorityClass",
    "RuntimeClass",
    "StorageClass",
    "PersistentVolume",
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
    "NodeFeatureRule",
    "NicClusterPolicy",
    "Topology",
    "ResourceFlavor",
]
_BY_GROUP = {
    "": "Node ComponentStatus",
    "admissionregistration.k8s.io": """ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
        MutatingAdmissionPolicy MutatingAdmissionPolicyBinding""",
    "apiregistration.k8s.io": "APIService",
    "certificates.k8s.io": "CertificateSigningRequest",
    "flowcontrol.apiserver.k8s.io": "FlowSchema PriorityLevelConfiguration",
    "networking.k8s.io": "IngressClass IPAddress ServiceCIDR",
    "resource.k8s.io": "DeviceClass DeviceTaintRule ResourceSlice",
    "storage.k8s.io": "CSIDriver CSINode VolumeAttachment VolumeAttributesClass",
    "snapshot.storage.k8s.io": "VolumeSnapshotClass VolumeSnapshotContent",
    "gateway.networking.k8s.io": "GatewayClass",
    "karpenter.sh": "NodePool NodeClaim",
    "karpenter.k8s.aws": "EC2NodeClass",
    "networking.gke.io": "Network GKENetworkParamSet",
    "nvidia.com": "NVIDIADriver",
    "kueue.x-k8s.io": """AdmissionCheck Cohort MultiKueueCluster MultiKueueConfig ProvisioningRequestConfig
        WorkloadPriorityClass""",
    "mellanox.com": "HostDeviceNetwork IPoIBNetwork MacvlanNetwork NicNodePolicy",
    "scheduling.run.ai": "Queue",
    "kai.scheduler": "Config SchedulingShard",
    "skyhook.nvidia.com": "Skyhook",
}


def is_cluster_scoped(item: Mapping[str, Any], definitions: Iterable[Mapping[str, Any]] = ()) -> bool:
    """`definitions` are the CRDs that are installed together with `item`."""
    group, kind = item["apiVersion"].rpartition("/")[0], item["kind"]
    defined = [
        (spec.get("group"), spec.get("names", {}).get("kind"), spec.get("scope"))
        for spec in (definition.get("spec", {}) for definition in definitions)
    ]
    listed = kind in _BY_GROUP.get(group, "").split()
    return not was_given_a_namespace(kind) or listed or (group, kind, "Cluster") in defined


def was_given_a_namespace(kind: str) -> bool:
    """Whether 0.1.0 gave this kind a namespace. If so, a cluster-scoped object needs its old name as an alias."""
    return not (kind in _FIRST_KNOWN or kind.startswith("Cluster"))
