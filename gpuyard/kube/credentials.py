"""Connect as a kubeconfig says, without ever showing the contents of the kubeconfig or its token command's output.

The official client's errors quote paths, commands and their output, any of which may be a credential.
"""

import logging
import os
import re
from pathlib import Path
from typing import Any

import yaml

from gpuyard.errors import InputError
from gpuyard.support.files import read_text

SEE_WHY = "Run `kubectl get nodes` with it to see why"


def connect(kubeconfig: str) -> tuple[Any, Any]:
    """The official client's configuration, and its pool of connections."""
    from kubernetes import client, config  # A second of imports, which commands without a cluster never pay.

    logging.getLogger("urllib3").setLevel(logging.ERROR)
    logging.getLogger().addFilter(_without_command_output)
    configuration = client.Configuration()
    try:
        loaded = yaml.safe_load(kubeconfig)
        _prepare(loaded)
        config.load_kube_config_from_dict(loaded, client_configuration=configuration, persist_config=False)
        authorization(configuration)
        return configuration, client.ApiClient(configuration).rest_client.pool_manager
    except InputError as error:
        raise InputError(f"The kubeconfig cannot be used: {error}") from None
    except Exception:  # The client lets through whatever its parsers and sign-in libraries raise.
        raise InputError(f"The kubeconfig cannot be used: it is not valid, or gives no access. {SEE_WHY}.") from None


def authorization(configuration: Any) -> dict[str, str]:
    """The headers for one request. A token that has expired is renewed."""
    try:
        settings = configuration.auth_settings().values()
    except Exception:  # As above.
        raise InputError(f"its token could not be renewed. {SEE_WHY}.") from None
    headers = {auth["key"]: " ".join(part.strip() for part in auth["value"].split(" ", 1)) for auth in settings}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise InputError("its token has a line break or an unusual character inside it. Copy it again, as one line.")
    return headers


def _prepare(config: Any) -> None:
    """Refuse a missing certificate file by naming its setting, read `tokenFile` into `token`, and set the proxy."""
    context = _named(config, "context", config.get("current-context"))
    cluster, user = (_named(config, kind, context.get(kind)) for kind in ("cluster", "user"))
    if str(cluster.get("server")).startswith("https"):
        for settings, key in ((cluster, "certificate-authority"), (user, "client-certificate"), (user, "client-key")):
            if settings.get(key) and f"{key}-data" not in settings and not os.path.isfile(settings[key]):
                raise InputError(f"its {key} names no file. Give a file's path, or its content as {key}-data.")
    if cluster.get("proxy-url"):  # As in kubectl, the proxy resolves the server's name, which may be a private one.
        cluster["proxy-url"] = re.sub(r"(?i)^socks5://", "socks5h://", cluster["proxy-url"])
    if user.get("tokenFile") and not user.get("token"):
        user["token"] = read_text(Path(user["tokenFile"]), "its tokenFile")


def _named(config: Any, kind: str, name: Any) -> dict[str, Any]:
    return next((item.get(kind) or {} for item in config.get(f"{kind}s") or [] if item["name"] == name), {})


def _without_command_output(record: logging.LogRecord) -> bool:
    """A log filter. The client logs the output of a failed token command, which may contain credentials."""
    if record.module == "kube_config":
        cause = re.match(r"exec: (process returned -?\d+)|\[Errno \d+\] ([\w ]+)", record.getMessage())
        detail = f" ({cause[1] or cause[2]})" if cause else ""
        record.msg, record.args = f"The kubeconfig's token command gave no credentials{detail}. {SEE_WHY}.", ()
    return True
