"""Tell people what a watch has found: in its own output, as a Kubernetes Event, and through a webhook."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Literal

import urllib3

from gpuyard.digest import digest
from gpuyard.kube.client import Kube
from gpuyard.labels import GATE_NAMESPACE
from gpuyard.support.timestamps import rfc3339
from gpuyard.validation.reports.text import printable
from gpuyard.validation.stages.context import Progress

NoticeKind = Literal["NodePassed", "NodeQuarantined", "NodeRebooted", "NodeReplaced", "RepairStopped", "PoolFailed"]
_GOOD_NEWS = ("NodePassed", "NodeRebooted", "NodeReplaced")
_RETRY = urllib3.Retry(3, redirect=False, allowed_methods=None, status_forcelist=(429, 502, 503, 504), backoff_factor=1)


@dataclass(frozen=True)
class Notice:
    kind: NoticeKind
    pool: str
    node: str | None
    message: str
    simulated: bool = False

    @property
    def is_bad_news(self) -> bool:
        return self.kind not in _GOOD_NEWS

    @property
    def text(self) -> str:
        label = "SIMULATED " if self.simulated else ""
        return printable(f"{label}{self.kind} {self.pool}{f'/{self.node}' if self.node else ''}: {self.message}")


def announce(kube: Kube, notice: Notice, webhook: str | None, say: Progress) -> bool:
    """Send a notice, or return False if any watch has already sent it. It is sent again once its Event expires."""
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
    if kube.create(f"/api/v1/namespaces/{namespace}/events", event) is None:
        return False
    if webhook and (trouble := _post(webhook, notice)):
        say(f"warning: the webhook {trouble}")
    return True


def _post(webhook: str, notice: Notice) -> str | None:
    """Returns what went wrong, or None. urllib3's own errors are hidden, because they quote the secret URL."""
    try:
        body = {"text": notice.text, **asdict(notice)}
        status = urllib3.request("POST", webhook, json=body, timeout=10, retries=_RETRY, redirect=False).status
    except urllib3.exceptions.HTTPError:
        return "did not take the message"
    return f"answered {status}" if status >= 300 else None
