"""Kubeconfigs for a single cluster: extracted from the user's kubeconfig, or written for a cluster that we create."""

import json
import os
import re
from pathlib import Path
from typing import Any

import yaml

from gpuyard.errors import InputError, suggest
from gpuyard.support.files import read_text
from gpuyard.support.yaml_limits import LOADER, limited_events
from gpuyard.support.yaml_reader import pasting_slip

_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
NO_SUCH_FILE = (
    "It names no file, and is not shown in case it contains credentials. A kubeconfig's text needs its line breaks."
)


def load_kubeconfig(source: Path | str, context: str | None = None) -> str:
    """Reduce a kubeconfig (a `Path` or text) to one context, as JSON, so that no other credentials reach state."""
    text, folder = (_read(source), source.absolute().parent) if isinstance(source, Path) else (source, Path.cwd())
    try:
        for _ in limited_events(text, "kubeconfig"):
            pass
        # YAML 1.1, as kubectl reads it: `insecure-skip-tls-verify: no` is false.
        config = yaml.load(text, LOADER)
        named = {
            section: {item["name"]: item for item in config.get(section) or []}
            for section in ("contexts", "clusters", "users")
        }
        name = context or config.get("current-context")
        if name not in named["contexts"]:
            wanted = f"context {context!r}" if context else "current context"
            raise InputError(f"the kubeconfig has no {wanted}. {suggest(str(name), named['contexts'])}")
        chosen = named["contexts"][name]
        cluster = named["clusters"][chosen["context"]["cluster"]]
        users = [user for key, user in named["users"].items() if key == chosen["context"].get("user")]
        for settings in (cluster["cluster"], *(user.get("user") or {} for user in users)):
            settings.update({key: str(folder / settings[key]) for key in _FILE_KEYS if settings.get(key)})
            # As in kubectl, a token command with a slash is found from the kubeconfig's folder.
            if isinstance(source, Path) and "/" in (settings.get("exec") or {}).get("command", ""):
                settings["exec"]["command"] = str(folder / settings["exec"]["command"])
            if isinstance(settings.get("token"), str):
                settings["token"] = settings["token"].strip()  # `token: |` ends in a newline, which breaks a header.
        own: dict[str, Any] = {"current-context": name, "contexts": [chosen], "clusters": [cluster], "users": users}
        result = json.dumps({"apiVersion": "v1", "kind": "Config", **own}, default=str)
        # The server's address is shown in errors and in the stack's outputs, so it must contain no credentials.
        if re.search(r"\s\S|^(\w+://)?[^/]*@", server_of(result)):
            raise InputError("its server contains more than an address. Credentials belong under `users`.")
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError) as error:
        # The parser's own message would quote the file, credentials and all.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else "" if text.strip() else ": it is empty"
        remedy = pasting_slip(text) or " Check it with `kubectl config view`."
        raise InputError(f"it is not a valid kubeconfig{place}.{remedy}") from None
    return result


def _read(path: Path) -> str:
    looks_like_text = len(str(path)) > 200 or re.search(r"[\n{]|: ", str(path))
    if looks_like_text and not os.path.exists(path):
        raise InputError(NO_SUCH_FILE)
    return read_text(path, str(path))


def server_of(kubeconfig: str) -> str:
    return json.loads(kubeconfig)["clusters"][0]["cluster"]["server"]


def token_command_kubeconfig(name: str, server: str, certificate: str, command: dict[str, Any]) -> str:
    """A kubeconfig that runs a command to get each token, since a stored token would expire during an update."""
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
