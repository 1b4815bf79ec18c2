import json

from ClusterShell.NodeSet import expand

from tests.support import gpuyard

CLIQUE = "nvidia.com/gpu.clique"


def node(name, *switches, instance="", **labels):
    layers = {f"topology.k8s.aws/network-node-layer-{depth}": switch for depth, switch in enumerate(switches, start=1)}
    return {"metadata": {"name": name, "labels": layers | labels}, "spec": {"providerID": f"aws:///zone/{instance}"}}


def racks(*sizes):
    return [
        node(f"r{rack}-{slot:02}", "core", f"leaf-{9 - rack}", **{CLIQUE: f"uuid.{rack}"})
        for rack, size in enumerate(sizes)
        for slot in range(size)
    ]


def topology(nodes, *flags):
    return gpuyard("topology", "-", *flags, input=json.dumps({"kind": "List", "items": nodes}))


def members(conf):
    """The nodes under each switch or in each block."""
    lines = [dict(word.split("=") for word in line.split()) for line in conf.splitlines() if "Name=" in line]
    named = {line.get("SwitchName") or line["BlockName"]: line for line in lines}
    assert len(named) == len(lines)

    def under(name):
        children = expand(named[name].get("Switches", ""))
        return frozenset(expand(named[name].get("Nodes", ""))).union(*map(under, children))

    return {name: under(name) for name in named}
