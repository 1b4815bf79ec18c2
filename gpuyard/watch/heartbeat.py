"""When a watch last looked at a pool, so that `gpuyard status` can say whether one is running."""

from datetime import datetime, timedelta

from pydantic import AwareDatetime, BaseModel

from gpuyard.kube.client import Kube
from gpuyard.validation.records.config_maps import read_document, write_document


class Heartbeat(BaseModel):
    looked_at: AwareDatetime | None = None
    interval_seconds: int = 0

    def is_fresh(self, now: datetime) -> bool:
        """The extra minute allows for clocks that differ."""
        allowed = timedelta(seconds=3 * self.interval_seconds + 60)
        return self.looked_at is not None and now - self.looked_at <= allowed


def beat(kube: Kube, key: str, now: datetime, interval: int) -> None:
    write_document(kube, "watch", key, Heartbeat(looked_at=now, interval_seconds=interval))


def read_heartbeat(kube: Kube, key: str) -> Heartbeat:
    return read_document(kube, "watch", key, Heartbeat)
