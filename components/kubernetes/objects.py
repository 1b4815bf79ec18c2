"""Declare a plain Kubernetes object."""

from collections.abc import Mapping
from typing import Any

import pulumi


def kubernetes_object(name: str, item: Mapping[str, Any], opts: pulumi.ResourceOptions) -> pulumi.CustomResource:
    version = item["apiVersion"] if "/" in item["apiVersion"] else f"core/{item['apiVersion']}"
    secrets = [key for key in ("data", "stringData") if key in item and item["kind"] == "Secret"]
    props = {**item, **{key: pulumi.Output.secret(item[key]) for key in secrets}}
    return pulumi.CustomResource(f"kubernetes:{version}:{item['kind']}", name, props, opts)


def path_of(item: Mapping[str, Any]) -> str:
    """The object's namespace, if it has one, and its name."""
    return "/".join(filter(None, [item["metadata"].get("namespace"), item["metadata"]["name"]]))
