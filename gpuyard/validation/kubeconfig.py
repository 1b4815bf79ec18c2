"""Kubeconfigs that hold one cluster: read from the user's, or written for ours."""

import json
from pathlib import Path
from typing import Any

import yaml

from gpuyard.errors import InputError, suggest
from gpuyard.recipes.yaml_reader import read_text

_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


def load_kubeconfig(source: Path | str, context: str | None = None) -> str:
    """From a file or its text. The other contexts' credentials are dropped, so that they never reach state."""
    text, folder = (
        (read_text(source, str(source)), source.resolve().parent) if isinstance(source, Path) else (source, Path.cwd())
    )
    try:
        config = yaml.safe_load(text)
        named = {
            section: {item["name"]: item for item in config.get(section) or []}
            for section in ("contexts", "clusters", "users")
        }
        name = context or config.get("current-context")
        if name not in named["contexts"]:
            raise InputError(f"the kubeconfig has no context {name!r}. {suggest(str(name), named['contexts'])}")
        chosen = named["contexts"][name]
        cluster = named["clusters"][chosen["context"]["cluster"]]
        users = [user for key, user in named["users"].items() if key == chosen["context"].get("user")]
        for settings in (cluster["cluster"], *(user.get("user") or {} for user in users)):
            settings.update({key: str(folder / settings[key]) for key in _FILE_KEYS if key in settings})
        own: dict[str, Any] = {"current-context": name, "contexts": [chosen], "clusters": [cluster], "users": users}
        result = json.dumps({"apiVersion": "v1", "kind": "Config", **own}, default=str)
        server_of(result)
    except (yaml.YAMLError, AttributeError, KeyError, TypeError):
        # The parser's own message would quote the file, credentials and all.
        raise InputError("it is not a valid kubeconfig. Check it with `kubectl config view`.") from None
    return result


def server_of(kubeconfig: str) -> str:
    return json.loads(kubeconfig)["clusters"][0]["cluster"]["server"]


def token_command_kubeconfig(name: str, server: str, certificate: str, command: dict[str, Any]) -> str:
    """It asks a command for each token, since a stored one would expire during an update."""
    user = {"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", **command}}
    return json.dumps(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": certificate}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "users": [{"name": name, "user": user}],
        }
    )
