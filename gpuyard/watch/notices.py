"""Tell people what a watch has found: in its own output, as a Kubernetes Event, and through a webhook."""

import html
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, Self

import urllib3

from gpuyard.digest import digest
from gpuyard.kube.client import Kube, KubeError, Object, name_of
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.support.timestamps import rfc3339
from gpuyard.validation.model.spec import GateSpec
from gpuyard.validation.reports.text import printable

NoticeKind = Literal[
    "NodePassed",
    "NodeQuarantined",
    "NodeRebooted",
    "NodeReplaced",
    "RepairStopped",
    "PoolFailed",
    "MaintenanceScheduled",
]
_GOOD_NEWS = ("NodePassed", "NodeRebooted", "NodeReplaced")
_UNSENT, _NOTICE, _KEPT_AT = "gpuyard/unsent", "gpuyard/notice", "gpuyard/kept-at"
_TRIED_FOR, _KEPT_EVERY = timedelta(days=1), timedelta(minutes=20)
_ONLY_THIS_NOTICE = (400, 413, 422)


@dataclass(frozen=True)
class Notice:
    kind: NoticeKind
    pool: str
    node: str | None
    message: str
    simulated: bool = False
    stack: str = ""
    """A testbed has the pools' names and the webhook of the stack that it copies."""

    @classmethod
    def about(cls, spec: GateSpec, kind: NoticeKind, node: str | None, message: str) -> Self:
        return cls(kind, spec.pool, node, message, spec.simulated, spec.stack)

    @property
    def is_bad_news(self) -> bool:
        return self.kind not in _GOOD_NEWS

    @property
    def text(self) -> str:
        label = ("SIMULATED " if self.simulated else "") + (f"[{self.stack}] " if self.stack else "")
        return printable(f"{label}{self.kind} {self.pool}{f'/{self.node}' if self.node else ''}: {self.message}")


@dataclass(frozen=True)
class Teller:
    """A notice is new unless its Event exists, whichever watch made that. A label marks the unposted Events."""

    webhook: str | None
    show: Callable[[Notice], None]
    """Called with each new notice."""
    warn: Callable[[str, str], None]
    note: Callable[[Notice], None] = lambda _: None
    """Called with every notice."""

    def tell(self, kube: Kube, notice: Notice) -> None:
        self.note(notice)
        namespace, event = _event(notice)
        if self.webhook:
            event["metadata"] |= {"labels": {_UNSENT: "true"}, "annotations": {_NOTICE: json.dumps(asdict(notice))}}
        if made := kube.create(f"/api/v1/namespaces/{namespace}/events", event):
            self.show(notice)
            self._post(kube, made)

    def post_unsent(self, kube: Kube) -> None:
        """The oldest first, until the webhook fails. A notice is given up after a day."""
        paths = [f"/api/v1/namespaces/{name}/events" for name in ("default", GATE_NAMESPACE) if self.webhook]
        events = [event for path in paths for event in kube.items(path, labelSelector=_UNSENT)]
        is_up, now = True, datetime.now(UTC)
        for event in sorted(events, key=lambda event: event["firstTimestamp"]):
            kept_at = event["metadata"]["annotations"].get(_KEPT_AT, event["firstTimestamp"])
            if now - datetime.fromisoformat(event["firstTimestamp"]) > _TRIED_FOR:
                _mark(kube, event, None)
            elif is_up:
                is_up = self._post(kube, event)
            elif now - datetime.fromisoformat(kept_at) > _KEPT_EVERY:
                _mark(kube, event, "true", kept_at=rfc3339(now))

    def _post(self, kube: Kube, event: Object) -> bool:
        """Returns whether later notices are worth posting."""
        if not (self.webhook and (taken := _mark(kube, event, None))):
            return True
        status = _send(self.webhook, Notice(**json.loads(event["metadata"]["annotations"][_NOTICE])))
        if status and status < 300:
            return True
        trouble = f"answered {status}" if status else "did not take the message"
        self.warn("warning", f"the webhook {trouble}. That is tried again at the next look.")
        _mark(kube, taken, "true")
        return status in _ONLY_THIS_NOTICE


def _mark(kube: Kube, event: Object, unsent: str | None, kept_at: str | None = None) -> Object | None:
    """None if another watch has changed the Event first. Any change also keeps the Event from expiring."""
    own = event["metadata"]
    metadata = {
        "resourceVersion": own["resourceVersion"],
        "labels": {_UNSENT: unsent},
        "annotations": {_KEPT_AT: kept_at},
    }
    try:
        return kube.send(
            "PATCH", f"/api/v1/namespaces/{own['namespace']}/events/{name_of(event)}", {"metadata": metadata}
        )
    except KubeError as error:
        if error.status not in (404, 409):
            raise
        return None


def _event(notice: Notice) -> tuple[str, Object]:
    now, namespace = rfc3339(datetime.now(UTC)), "default"
    # `kubectl describe node` looks for the name as the uid, which is how the kubelet writes it.
    subject = {"kind": "Node", "name": notice.node, "uid": notice.node}
    if notice.node is None:
        namespace, subject = (
            GATE_NAMESPACE,
            {"kind": "ConfigMap", "name": f"verdict-{notice.pool}", "namespace": GATE_NAMESPACE},
        )
    event = {
        "metadata": {"name": f"gpuyard.{digest(asdict(notice))}"},
        "involvedObject": subject,
        "type": "Warning" if notice.is_bad_news else "Normal",
        "reason": notice.kind,
        "message": notice.message[:1000],
        "source": {"component": "gpuyard"},
        **{"firstTimestamp": now, "lastTimestamp": now, "count": 1},
    }
    return namespace, event


def _send(webhook: str, notice: Notice) -> int | None:
    """Returns the HTTP status, if there is one. urllib3's own errors are hidden, because they quote the secret URL."""
    # A node chooses some of the text, and Slack would read <!channel> as markup.
    quoted = {key: html.escape(text, quote=False) for key, text in (("text", notice.text), ("message", notice.message))}
    try:
        body = {**asdict(notice), **quoted, "mrkdwn": False}
        return urllib3.request("POST", webhook, json=body, timeout=5, retries=False, redirect=False).status
    except urllib3.exceptions.HTTPError:
        return None
