"""boto3 clients that act as the stack's own provider does."""

import threading
from collections.abc import Iterator
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

AWS_ERRORS = (BotoCoreError, ClientError)


def error_code(error: Exception) -> str:
    return error.response.get("Error", {}).get("Code", "") if isinstance(error, ClientError) else type(error).__name__


class Clients:
    """Nothing is contacted until a client is asked for."""

    def __init__(
        self, region: str, profile: str | None = None, role_arn: str | None = None, attempts: int = 10
    ) -> None:
        self.region, self._profile, self._role_arn = region, profile, role_arn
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
        if not self._role_arn:
            return session
        sts: Any = session.client("sts", config=self._config)
        keys = sts.assume_role(RoleArn=self._role_arn, RoleSessionName="gpuyard")["Credentials"]
        return boto3.Session(keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"], self.region)
