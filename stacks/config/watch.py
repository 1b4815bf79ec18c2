"""The settings under `gpuyard:watch`."""

from typing import Annotated

from pydantic import field_validator

from gpuyard.stacks.config import fields
from gpuyard.stacks.config.fields import Duration, ImageName, Text, Whole, matching
from gpuyard.stacks.config.section import Section, setting


class WatchConfig(Section):
    enabled: bool = setting(
        "harmless", "Run the watch in the cluster, to test new nodes and quarantine bad ones.", False
    )
    repair: Whole = setting(
        "harmless",
        "How many idle, faulty nodes of each pool the watch may reboot or replace in a day. Not with `autoRepair`.",
        0,
        ge=0,
        le=100,
    )
    image: ImageName | None = setting(
        "harmless",
        "An image with Python and the watch's dependencies. By default, they are installed each time its pod starts.",
        None,
    )
    webhook: Annotated[Text, matching(r"https?://\S+", "Give an address that starts with https://.")] | None = setting(
        "harmless", "A URL to post the watch's findings and the alerts to. Set it with `--secret`.", None
    )
    interval: Duration = setting("harmless", "The time between two of the watch's looks.", "30s")

    @field_validator("interval")
    @classmethod
    def _often_enough(cls, interval: str) -> str:
        if fields.seconds(interval) > 300:
            raise ValueError("Give 5m or less. A watch that is silent for ten minutes raises an alert.")
        return interval
