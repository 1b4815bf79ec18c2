"""The EKS program on Pulumi's mocks. Lookups are answered as in a rehearsal."""

import copy
from functools import reduce

from gpuyard.rehearsal.aws.lookups import look_up
from gpuyard.rehearsal.aws.region import Region
from gpuyard.testing import declare, declare_stack

DEFAULT = {
    "aws:region": "us-east-2",
    "gpuyard:recipe": {"service": "eks", "accelerator": "b200", "intent": "training"},
    "gpuyard:pools": {"gpu": {"nodes": 2}},
}
REMOVE = object()


def config_with(edits=None):
    """Edits are by dotted path."""
    config = copy.deepcopy(DEFAULT)
    for path, value in (edits or {}).items():
        first, *rest = path.split(".")
        *parents, last = [first if ":" in first else f"gpuyard:{first}", *rest]
        holder = reduce(lambda tree, key: tree.setdefault(key, {}), parents, config)
        if value is REMOVE:
            holder.pop(last, None)
        else:
            holder[last] = copy.deepcopy(value)
    return config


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
    return {"name": inputs.get("name", name), "arn": f"arn:aws:iam::123456789012:role/{name}", "latestVersion": 1}


def eks_stack(edits=None, *, region=None, **options):
    config = config_with(edits)

    def lookup(token, args):
        return look_up(region or Region(config["aws:region"]), token.rpartition(":")[2], args)

    return declare_stack(config, computed, lookup, **options)


def alone(function):
    return declare(function, computed)
