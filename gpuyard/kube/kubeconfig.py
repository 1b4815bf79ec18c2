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


def kubectls_files() -> list[Path]:
    """The files of $KUBECONFIG that exist, or else ~/.kube/config."""
    listed = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    return [Path(name) for name in listed.split(os.pathsep) if os.path.isfile(name)]


def load_kubeconfig(source: Path | list[Path] | str, context: str | None = None) -> str:
    """Reduce a kubeconfig (its files or its text) to one context, as JSON, so that no other credentials reach state."""
    paths = [source] if isinstance(source, Path) else [] if isinstance(source, str) else source
    parts = [(_read(path), path.absolute().parent) for path in paths] or [(str(source), Path.cwd())]
    named: dict[str, dict[str, Any]] = {"contexts": {}, "clusters": {}, "users": {}}
    name, text = context, ""
    try:
        # As in kubectl, the first file that defines a name wins, and an empty file among others is passed over.
        for text, folder in [part for part in parts if part[0].strip()] or parts:
            for _ in limited_events(text, "kubeconfig"):
                pass
            # YAML 1.1, as kubectl reads it: `insecure-skip-tls-verify: no` is false.
            config = yaml.load(text, LOADER)
            for section, known in named.items():
                named[section] = {item["name"]: (item, folder) for item in config.get(section) or []} | known
            name = name or config.get("current-context")
        if name not in named["contexts"]:
            wanted = f"context {context!r}" if context else "current context"
            raise InputError(f"the kubeconfig has no {wanted}. {suggest(str(name), named['contexts'])}")
        chosen, _ = named["contexts"][name]
        cluster, home = named["clusters"][chosen["context"]["cluster"]]
        found = [user for key, user in named["users"].items() if key == chosen["context"].get("user")]
        users = [user for user, _ in found]
        for settings, folder in ((cluster["cluster"], home), *((user.get("user") or {}, at) for user, at in found)):
            settings.update({key: str(folder / settings[key]) for key in _FILE_KEYS if settings.get(key)})
            # As in kubectl, a token command with a slash is found from the kubeconfig's folder.
            if paths and "/" in (settings.get("exec") or {}).get("command", ""):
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


def namespace_of(kubeconfig: str) -> str | None:
    return json.loads(kubeconfig)["contexts"][0]["context"].get("namespace")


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
