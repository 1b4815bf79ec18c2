"""The EKS program on Pulumi's mocks. Lookups are answered as in a rehearsal."""

from types import SimpleNamespace

from gpuyard import INSTANCE_TYPES, GpuPool
from gpuyard.rehearsal.aws.account import Account
from gpuyard.rehearsal.aws.supplied import supply_aws
from gpuyard.stacks.eks.clients import Clients
from gpuyard.testing import declare, declare_stack
from tests.support import edited

DEFAULT = {
    "aws:region": "us-east-2",
    "gpuyard:recipe": {"service": "eks", "accelerator": "b200", "intent": "training"},
    "gpuyard:pools": {"gpu": {"nodes": 2}},
}
SUBNETS, GROUP = ["subnet-0000000a", "subnet-0000000b"], "sg-0000000a"
NETWORK = {"network.subnetIds": SUBNETS}
FILE_SYSTEM = "fs-0000000a"


def config_with(edits=None):
    return edited(DEFAULT, edits)


def computed(type, name, inputs):
    kind = type.rpartition(":")[2]
    if kind == "Cluster":
        return {
            "name": name,
            "arn": f"arn:aws:eks:us-east-2:123456789012:cluster/{name}",
            "endpoint": "https://127.0.0.1:1",
            "certificateAuthority": {"data": "Q0E="},
            "vpcConfig": {**inputs.get("vpcConfig", {}), "clusterSecurityGroupId": "sg-cluster"},
            "kubernetesNetworkConfig": {"serviceIpv4Cidr": "172.20.0.0/16"},
        }
    if kind == "LustreFileSystem":
        return {"id": "fs-0123456789abcdef0", "dnsName": "fs.example.com", "mountName": "abcd1234"}
    if kind == "NodeGroup":
        return {"arn": name, "resources": [{"autoscalingGroups": [{"name": name}]}]}
    return {
        "bucket": name,
        "name": inputs.get("name", name),
        "arn": f"arn:aws:iam::123456789012:role/{name}",
        "latestVersion": 1,
    }


def mock_account():
    plane = SimpleNamespace(endpoint="https://127.0.0.1:1", certificate_data="Q0E=")
    return Account(plane, SimpleNamespace(join=id, remove=id), [])


def eks_stack(edits=None, *, region=None, spoil=lambda _: None, **options):
    """The account holds whatever the config supplies, which `spoil` may then damage."""
    config, account = config_with(edits), mock_account()
    supply_aws(account, config)
    account.store.region = region or account.store.region
    spoil(account.store.resources)
    return declare_stack(config, computed, account.invoke, **options)


def answer_fsx(monkeypatch, **changes):
    """What boto3 is told of a supplied file system."""
    found = {"FileSystemType": "LUSTRE", "Lifecycle": "AVAILABLE", "VpcId": "vpc-supplied", "DNSName": "theirs"}
    found |= {"FileSystemTypeVersion": "2.15", "LustreConfiguration": {"MountName": "abc"}, **changes}
    fsx = SimpleNamespace(describe_file_systems=lambda FileSystemIds: {"FileSystems": [found]})
    real = Clients.__call__
    monkeypatch.setattr(Clients, "__call__", lambda self, service: fsx if service == "fsx" else real(self, service))


def alone(function):
    return declare(function, computed)


def pool(**more):
    args = {
        "cluster_name": "c",
        "cluster_version": "1.36",
        "cluster_security_group_id": "sg-cluster",
        "service_cidr": "172.20.0.0/16",
        "node_role_arn": "role",
        "vpc_id": "vpc",
        "subnet_id": "subnet",
        "instance_type": INSTANCE_TYPES["p6-b200.48xlarge"],
        "nodes": 2,
        "os": "amazonlinux",
        "image": "1.36.1-20261201",
        "root_device": "/dev/xvda",
        "disk_gib": 300,
        "tags": {},
    }
    program = alone(lambda: GpuPool("gpu", args | more).identity)
    return program, program.one("LaunchTemplate").inputs, program.one("NodeGroup")
