"""Two of gpuyard's components, without its config model or its recipes."""

import pulumi
import pulumi_aws as aws

from gpuyard import INSTANCE_TYPES, PROFILES, Gate, GateSpec, GpuPool, Threshold
from gpuyard.components.aws.kubeconfig import exec_kubeconfig
from gpuyard.stacks.conventions import is_simulated

NODES, B200 = 2, INSTANCE_TYPES["p6-b200.48xlarge"]

config = pulumi.Config()
name = config.require("cluster")
cluster = aws.eks.get_cluster(name=name)

pool = GpuPool(
    "research",
    {
        "cluster_name": name,
        "cluster_version": cluster.version,
        "cluster_security_group_id": cluster.vpc_config.cluster_security_group_id,
        "service_cidr": cluster.kubernetes_network_configs[0].service_ipv4_cidr,
        "vpc_id": cluster.vpc_config.vpc_id,
        "subnet_id": config.require("subnet"),
        "node_role_arn": config.require("nodeRole"),
        "instance_type": B200,
        "nodes": NODES,
        "tags": {"team": "research"},
    },
)
spec = GateSpec(
    pool="research",
    selector={"gpuyard/pool": "research"},
    nodes=NODES,
    gpus_per_node=B200.gpus,
    devices_per_node=B200.fabric_devices,
    fabric=PROFILES["efa"],
    threshold=Threshold(busbw=600, source="__main__.py"),
    simulated=is_simulated(),
)
region = pulumi.Config("aws").require("region")
kubeconfig = exec_kubeconfig(name, cluster.endpoint, cluster.certificate_authorities[0].data, region)
gate = Gate(
    "research",
    {"kubeconfig": kubeconfig, "spec": spec, "pool_identity": pool.identity},
    pulumi.ResourceOptions(depends_on=[pool]),
)
pulumi.export("validation", gate.verdict.apply(lambda verdict: verdict.model_dump(mode="json")))
