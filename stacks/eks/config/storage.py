"""The `storage` settings that only EKS has: a shared file system, and buckets to read."""

from typing import Annotated

from pydantic import AfterValidator, field_validator

from gpuyard.components.aws.addons import LUSTRE_DRIVER, MOUNTPOINT_DRIVER
from gpuyard.components.aws.s3_location import S3Location
from gpuyard.stacks.config import fields
from gpuyard.stacks.config.fields import Name, Text, Whole
from gpuyard.stacks.config.model import Section, StorageConfig, setting

# List prices in us-east-1 for a GiB-month of PERSISTENT_2, by its MB/s for each TiB.
_PRICES = {125: 0.145, 250: 0.21, 500: 0.34, 1000: 0.60}
_HOURS_A_MONTH = 730

S3Url = Annotated[Text, AfterValidator(lambda text: S3Location.parse(text).url)]


class SharedConfig(Section):
    size_gib: Whole | None = setting(
        "harmless",
        "Make an FSx for Lustre file system at /shared: 1200, or a multiple of 2400. It can only grow.",
        None,
    )
    throughput: Whole = setting("harmless", "The MB/s that /shared gives for each TiB: 125, 250, 500 or 1000.", 1000)
    bucket: S3Url | None = setting("harmless", "Keep /shared in step with this s3://BUCKET/PREFIX of yours.", None)
    id: Annotated[Name, fields.aws_id("fs")] | None = setting(
        "harmless", "Mount your own FSx for Lustre file system, in a supplied network.", None
    )

    @field_validator("size_gib")
    @classmethod
    def _on_sale(cls, size: int | None) -> int | None:
        if size is not None and size != 1200 and (size <= 0 or size % 2400):
            raise ValueError("Give 1200, or a multiple of 2400.")
        return size

    @field_validator("throughput")
    @classmethod
    def _a_tier(cls, throughput: int) -> int:
        if throughput not in _PRICES:
            raise ValueError("Give 125, 250, 500 or 1000.")
        return throughput

    @property
    def is_set(self) -> bool:
        return bool(self.size_gib or self.id)

    @property
    def cost_per_hour(self) -> float:
        """What the stack adds to the bill, so nothing for a supplied file system."""
        return (self.size_gib or 0) * _PRICES[self.throughput] / _HOURS_A_MONTH


class EksStorageConfig(StorageConfig):
    shared: SharedConfig = SharedConfig()
    datasets: dict[fields.ShortName, S3Url] = setting(
        "harmless", "By name, an s3://BUCKET/PREFIX that jobs read at /datasets/NAME.", {}, max_length=20
    )

    @field_validator("shared")
    @classmethod
    def _made_or_supplied(cls, shared: SharedConfig) -> SharedConfig:
        if not shared.is_set:
            raise ValueError("Give sizeGib for a new file system, or the id of your own.")
        if shared.id and (shared.size_gib or shared.bucket or "throughput" in shared.model_fields_set):
            raise ValueError("A file system of your own is never changed. Give its id alone.")
        return shared

    @property
    def drivers(self) -> dict[str, str]:
        """The EKS add-ons that the storage needs, by the setting that needs each add-on."""
        shared = {"storage.shared": LUSTRE_DRIVER} if self.shared.is_set else {}
        return shared | ({"storage.datasets": MOUNTPOINT_DRIVER} if self.datasets else {})
