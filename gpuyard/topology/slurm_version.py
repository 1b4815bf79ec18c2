"""Slurm's versions, and the first to accept each thing that we write."""

import re
from typing import NamedTuple

from gpuyard.errors import InputError


class SlurmVersion(NamedTuple):
    year: int
    month: int

    def __str__(self) -> str:
        return f"{self.year}.{self.month:02}"


BLOCK_SIZES = SlurmVersion(24, 5)
SHORT_BLOCKS = SlurmVersion(25, 5)
TOPOLOGY_YAML = SlurmVersion(25, 5)


def parse_version(text: str) -> SlurmVersion:
    """From 24.11, or from all that `sinfo --version` prints."""
    found = re.fullmatch(r"(?:slurm\S* )?(\d\d)\.(0?[1-9]|1[0-2])(?:\.\d\S*)?", text.strip(), re.ASCII)
    if not found:
        raise InputError(f"--slurm-version: {text!r} is refused. Give what `sinfo --version` prints, such as 24.11.")
    return SlurmVersion(int(found[1]), int(found[2]))
