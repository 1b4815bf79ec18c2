"""A thin layer over the official client's authenticated connection. Objects stay plain JSON."""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import urllib3
import yaml

from gpuyard.errors import GpuyardError, InputError

Object = dict[str, Any]

_TIMEOUT = urllib3.Timeout(connect=10, read=60)
# Every write here is safe to repeat: names are unique, and a conflict on create counts as done.
_RETRY = urllib3.Retry(3, allowed_methods=None, status_forcelist=(429, 502, 503, 504), backoff_factor=0.3)
_PAGE = 500


class KubeError(GpuyardError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Kube:
    """One cluster, from the kubeconfig given. The ambient one is never read."""

    def __init__(self, kubeconfig: str, *, patient: bool = True) -> None:
        from kubernetes import client, config  # A second of imports, which commands without a cluster never pay.

        logging.getLogger("urllib3").setLevel(logging.ERROR)
        self.kubeconfig = kubeconfig
        self._patient = patient
        self._configuration: Any = client.Configuration()
        try:
            loaded = yaml.safe_load(kubeconfig)
            config.load_kube_config_from_dict(loaded, client_configuration=self._configuration, persist_config=False)
        except config.ConfigException as error:
            raise InputError(f"The kubeconfig cannot be used: {error}") from None
        except (yaml.YAMLError, TypeError, ValueError, AttributeError):
            # The parser's own message would quote the file, credentials and all.
            raise InputError("The kubeconfig cannot be used: it is not a valid kubeconfig file.") from None
        self._pool = client.ApiClient(self._configuration).rest_client.pool_manager

    def open(self, method: str, path: str, body: Object | None = None, **query: object) -> urllib3.BaseHTTPResponse:
        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        headers |= {auth["key"]: auth["value"] for auth in self._configuration.auth_settings().values()}
        host = self._configuration.host
        timeout = urllib3.Timeout(connect=10, read=120) if query.get("watch") else _TIMEOUT
        try:
            response = self._pool.request(
                method,
                f"{host}{path}?{urlencode({key: value for key, value in query.items() if value})}",
                body=None if body is None else json.dumps(body),
                headers=headers,
                preload_content=False,
                timeout=timeout if self._patient else 5,
                retries=_RETRY if self._patient else False,
            )
        except urllib3.exceptions.HTTPError as error:
            raise KubeError(f"The cluster at {host} did not answer: {getattr(error, 'reason', error)}") from None
        if response.status >= 400:
            detail = _read(response)
            with suppress(ValueError, KeyError, TypeError):
                detail = json.loads(detail)["message"]
            if response.status == 401:
                detail += ". Check that the kubeconfig's token command is installed and has credentials"
            raise KubeError(f"{method} {path}: {detail}.", response.status)
        return response

    def text(self, path: str, **query: object) -> str:
        return _read(self.open("GET", path, None, **query))

    def send(self, method: str, path: str, body: Object | None = None, **query: object) -> Object:
        return json.loads(_read(self.open(method, path, body, **query)))

    def get(self, path: str) -> Object | None:
        return self._unless(404, "GET", path)

    def create(self, collection: str, body: Object) -> Object | None:
        """None if it exists already."""
        return self._unless(409, "POST", collection, body)

    def delete(self, path: str, **query: object) -> None:
        self._unless(404, "DELETE", path, None, propagationPolicy="Background", **query)

    def pages(self, collection: str, **query: object) -> Iterator[Object]:
        token = None
        while token != "":
            page = self.send("GET", collection, None, limit=_PAGE, **{"continue": token}, **query)
            token = page["metadata"].get("continue", "")
            yield page

    def items(self, collection: str, **query: object) -> list[Object]:
        return [item for page in self.pages(collection, **query) for item in page["items"]]

    def _unless(
        self, status: int, method: str, path: str, body: Object | None = None, **query: object
    ) -> Object | None:
        try:
            return self.send(method, path, body, **query)
        except KubeError as error:
            if error.status != status:
                raise
            return None


def _read(response: urllib3.BaseHTTPResponse) -> str:
    try:
        return response.read().decode(errors="replace")
    except urllib3.exceptions.HTTPError as error:
        raise KubeError(f"The cluster's answer broke off: {error}") from None


def name_of(item: Object) -> str:
    return item["metadata"]["name"]


def labels_of(item: Object) -> dict[str, str]:
    return item["metadata"].get("labels", {})


def condition(item: Object, kind: str) -> Object:
    return next((entry for entry in item.get("status", {}).get("conditions", []) if entry["type"] == kind), {})


def is_ready(item: Object) -> bool:
    return condition(item, "Ready").get("status") == "True"


def has_finished(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
