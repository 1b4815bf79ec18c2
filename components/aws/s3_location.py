"""A bucket, or a folder in one."""

import re
from typing import NamedTuple

# IAM reads * and ? in a prefix as wildcards, and a mount option ends at a comma or a space.
_URL = re.compile(r"s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])((?:/[A-Za-z0-9_.=+@-]+)*)/?")


class S3Location(NamedTuple):
    bucket: str
    prefix: str
    """Empty, or ending in a slash."""

    @classmethod
    def parse(cls, url: str) -> "S3Location":
        match = _URL.fullmatch(url)
        if not match or len(url) > 900 or {".", ".."} & set(match[2].split("/")):
            raise ValueError("Give s3://BUCKET or s3://BUCKET/PREFIX, with letters, digits and _.=+@- in the prefix.")
        return cls(match[1], f"{match[2]}/".removeprefix("/"))

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}"
