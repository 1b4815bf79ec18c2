"""boto3 clients that act as the stack's own provider does."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import boto3
import botocore.session
import durationpy
from botocore import credentials
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from gpuyard.errors import GpuyardError, InputError

AWS_ERRORS = (BotoCoreError, ClientError)


def error_code(error: Exception) -> str:
    return error.response.get("Error", {}).get("Code", "") if isinstance(error, ClientError) else type(error).__name__


@contextmanager
def calling_aws(what: str) -> Iterator[None]:
    try:
        yield
    except AWS_ERRORS as error:
        raise GpuyardError(f"AWS failed while {what}: {error}") from None


class Clients:
    """Nothing is contacted until a client is asked for."""

    def __init__(
        self, region: str, profile: str | None = None, assume_role: Mapping[str, Any] | None = None, attempts: int = 10
    ) -> None:
        """`assume_role` is an entry of aws:assumeRoles."""
        self.region, self._profile, self._role = region, profile, assume_role or {}
        # The standard mode backs off on throttling.
        self._config = Config(retries={"mode": "standard", "total_max_attempts": attempts}, connect_timeout=5)
        self._session: boto3.Session | None = None
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()

    def __call__(self, service: str) -> Any:
        with self._lock:
            if service not in self._clients:
                self._session = self._session or self._sign_in()
                self._clients[service] = self._session.client(service, config=self._config)
            return self._clients[service]

    def every(self, service: str, operation: str, expression: str, **parameters: Any) -> Iterator[Any]:
        """The items that a JMESPath expression finds, on every page."""
        client = self(service)
        if client.can_paginate(operation):
            return filter(None, client.get_paginator(operation).paginate(**parameters).search(expression))
        return iter(getattr(client, operation)(**parameters).get(expression, []))

    def find(self, absent: str, service: str, operation: str, **parameters: Any) -> Any:
        """The answer, or None if the error's code starts with `absent`."""
        try:
            return getattr(self(service), operation)(**parameters)
        except ClientError as error:
            if not error_code(error).startswith(absent):
                raise
            return None

    def _sign_in(self) -> boto3.Session:
        session = boto3.Session(profile_name=self._profile, region_name=self.region)
        if not self._role.get("roleArn"):
            return session
        role = _AssumedRole(session.client("sts", config=self._config), _assume_role_request(self._role))
        assumed = botocore.session.Session(profile=self._profile)
        assumed.register_component("credential_provider", credentials.CredentialResolver([role]))
        return boto3.Session(botocore_session=assumed, region_name=self.region)


class _AssumedRole(credentials.CredentialProvider):
    """Credentials that botocore renews, since a sweep can outlast a role's session."""

    def __init__(self, sts: Any, request: Mapping[str, Any]) -> None:
        self._sts, self._request = sts, request

    def load(self) -> Any:
        refresh = credentials.create_assume_role_refresher(self._sts, self._request)
        return credentials.DeferredRefreshableCredentials(refresh, "assume-role")


def _assume_role_request(role: Mapping[str, Any]) -> dict[str, Any]:
    tags = role.get("tags") or {}
    if not isinstance(tags, Mapping):
        raise InputError("aws:assumeRoles[0].tags: give a mapping.")
    request = {
        "RoleArn": role["roleArn"],
        # YAML reads an id made of digits as a number.
        "RoleSessionName": str(role.get("sessionName") or "gpuyard"),
        "ExternalId": str(role.get("externalId") or ""),
        "SourceIdentity": str(role.get("sourceIdentity") or ""),
        "DurationSeconds": role.get("duration") and _seconds(role["duration"]),
        "Tags": [{"Key": key, "Value": str(value)} for key, value in tags.items()],
        "TransitiveTagKeys": role.get("transitiveTagKeys"),
        "Policy": role.get("policy"),
        "PolicyArns": [{"arn": arn} for arn in role.get("policyArns") or []],
    }
    return {key: value for key, value in request.items() if value}


def _seconds(duration: object) -> int:
    """The provider takes a duration as Go writes it."""
    with suppress(durationpy.DurationError):
        if (seconds := round(durationpy.from_str(str(duration)).total_seconds())) > 0:
            return seconds
    raise InputError(f"aws:assumeRoles[0].duration: {duration!r} is refused. Give one such as 1h30m.")
