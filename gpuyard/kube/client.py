"""A thin layer over the official client's authenticated connection. Objects stay plain JSON."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import urllib3

from gpuyard.errors import GpuyardError, InputError
from gpuyard.kube.credentials import authorization, connect

Object = dict[str, Any]

_TIMEOUT = urllib3.Timeout(connect=10, read=60)
# Every write here is safe to repeat: names are unique, and a conflict on create counts as done.
# An API server in trouble gets about 40 seconds.
_RETRY = urllib3.Retry(
    8,
    connect=4,
    allowed_methods=None,
    status_forcelist=(429, 500, 502, 503, 504),
    backoff_factor=0.3,
    backoff_max=10,
    raise_on_status=False,
)
_PAGE = 500
_MAX_ANSWER_BYTES = 128 * 2**20


class KubeError(GpuyardError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Kube:
    """A client for the cluster in the given kubeconfig text. KUBECONFIG and ~/.kube/config are never read."""

    def __init__(self, kubeconfig: str, *, patient: bool = True) -> None:
        self.kubeconfig = kubeconfig
        self._patient = patient
        self._configuration, self._pool = connect(kubeconfig)
        self.server = re.sub(r"[^/]*@", "", self._configuration.host)

    def open(self, method: str, path: str, body: Object | None = None, **query: object) -> urllib3.BaseHTTPResponse:
        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        try:
            credentials = authorization(self._configuration)
        except InputError as error:
            raise KubeError(f"The kubeconfig cannot be used: {error}") from None
        host = self._configuration.host
        timeout = urllib3.Timeout(connect=10, read=120) if query.get("watch") else _TIMEOUT
        try:
            response = self._pool.request(
                method,
                f"{host}{path}?{urlencode({key: value for key, value in query.items() if value})}",
                body=None if body is None else json.dumps(body),
                headers=headers | credentials,
                preload_content=False,
                timeout=timeout if self._patient else 5,
                retries=_RETRY if self._patient else False,
            )
        except urllib3.exceptions.LocationValueError:
            raise KubeError("The kubeconfig's server is not a valid address.") from None
        except urllib3.exceptions.HTTPError as error:
            reason = getattr(error, "reason", error)
            raise KubeError(f"The cluster at {self.server} did not answer: {reason}") from None
        if response.status >= 400:
            detail = _read(response)
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                detail = str(json.loads(detail)["message"])
            for value in credentials.values():  # A proxy's error page may repeat the request.
                detail = detail.replace(value.partition(" ")[2] or value, "[secret]")
            detail = detail[:2000]
            if response.status == 401:
                detail += ". Check that the kubeconfig's token command is installed and has credentials"
            raise KubeError(f"{method} {path}: {detail}.", response.status)
        return response

    def text(self, path: str, **query: object) -> str:
        return _read(self.open("GET", path, None, **query))

    def send(self, method: str, path: str, body: Object | None = None, **query: object) -> Object:
        text = _read(self.open(method, path, body, **query))
        with suppress(ValueError, RecursionError):
            answer = json.loads(text)
            if isinstance(answer, dict) and ("gitVersion" if path == "/version" else "kind") in answer:
                return answer
        raise KubeError(
            f"{method} {path}: the answer from {self.server} is not Kubernetes'. It may be a sign-in page: "
            "check the kubeconfig's server, and any VPN or proxy on the way."
        )

    def get(self, path: str) -> Object | None:
        return self._unless(404, "GET", path)

    def create(self, collection: str, body: Object) -> Object | None:
        """Return the new object, or None if an object of that name exists already."""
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
    data = bytearray()
    try:
        for chunk in response.stream(2**16):
            data += chunk
            if len(data) > _MAX_ANSWER_BYTES:
                response.close()
                raise KubeError(f"The cluster's answer is larger than the limit of {_MAX_ANSWER_BYTES // 2**20} MiB.")
        return data.decode(errors="replace")
    except urllib3.exceptions.HTTPError as error:
        raise KubeError(f"The cluster's answer broke off: {error}") from None


def name_of(item: Object) -> str:
    return item["metadata"]["name"]


def qualified_name(pod: Object) -> str:
    return f"{pod['metadata']['namespace']}/{name_of(pod)}"


def labels_of(item: Object) -> dict[str, str]:
    return item["metadata"].get("labels", {})


def condition(item: Object, kind: str) -> Object:
    return next((entry for entry in item.get("status", {}).get("conditions", []) if entry["type"] == kind), {})


def is_ready(item: Object) -> bool:
    return condition(item, "Ready").get("status") == "True"


def has_finished(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
