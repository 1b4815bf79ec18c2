"""A kubeconfig that asks the AWS CLI for a token. A stored token would expire 15 minutes into an update."""

import json
from collections.abc import Sequence


def exec_kubeconfig(name: str, endpoint: str, certificate: str, region: str, aws_flags: Sequence[str] = ()) -> str:
    command = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": "aws",
        "args": ["eks", "get-token", "--cluster-name", name, "--region", region, "--output", "json", *aws_flags],
    }
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": {"server": endpoint, "certificate-authority-data": certificate}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "users": [{"name": name, "user": {"exec": command}}],
        }
    )
