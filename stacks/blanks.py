"""Settings that may not be left blank, as an unset variable in a template leaves them.

Elsewhere a blank means the default. Here the default costs money, opens access, or drops a safeguard.
"""

from collections.abc import Iterator, Mapping
from typing import Any

_NO_TIMER = "so no timer would stop the GPUs"
_NEW_CLUSTER = "so the stack would build a cluster of its own"
_EFFECTS = {
    "expiry": _NO_TIMER,
    "expiry.at": _NO_TIMER,
    "testbed.id": "so no sweep would find the stack",
    "testbed.owner": "so another owner's sweep could delete the stack",
    "attach": _NEW_CLUSTER,
    "attach.kubeconfig": _NEW_CLUSTER,
    "attach.name": _NEW_CLUSTER,
    "attach.resourceGroup": _NEW_CLUSTER,
    "attach.context": "so the kubeconfig's current cluster would be used, whichever that is",
    "cluster.name": _NEW_CLUSTER,
    "cluster.publicCidrs": "so the endpoint would be open to all ([] turns it off)",
    "network.subnetIds": "so the stack would build a VPC of its own",
    "pools.*.reservation": "so the nodes would be paid for on demand",
    "pools.*.securityGroupId": "so the stack would make a security group of its own",
    "iam.permissionsBoundary": "so the roles would have no boundary",
    "iam.roles.*": "so the stack would make a role of its own",
    "kmsKeyArn": "so no key of yours would encrypt the data",
    "mirror": "so charts and images would come from public registries",
    "recipe.data": "so no overlay of yours would apply",
    "validation.required": "so a verdict short of `passed` could let the update succeed",
    "validation.minBusbw": "so the overlay's threshold would apply",
}


def unsafe_blanks(config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """The path of each, and what its blank would do. `config` is by key, without the namespace."""
    for pattern, effect in _EFFECTS.items():
        for path, value in _matches(config, pattern.split(".")):
            if value is None or (isinstance(value, str) and not value.strip()):
                yield path, effect
    for path, value in _matches(config, ["tags", "*"]):
        if value is None:
            yield path, 'so the tag would be left out ("" is a tag with no value)'


def _matches(tree: Any, pattern: list[str], path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    if not pattern:
        yield ".".join(path), tree
    elif isinstance(tree, Mapping):
        for key, value in tree.items():
            if pattern[0] in (key, "*"):
                yield from _matches(value, pattern[1:], (*path, str(key)))
